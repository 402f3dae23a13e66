"""Fit the response to a study, with the instruments that the moments stage chose."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.headline import effect_of, moment_effect
from pyro_cocoiv.outcomes.families import Normal
from pyro_cocoiv.outcomes.observations import decoded, in_own_units, on_host
from pyro_cocoiv.outcomes.process.check import checked
from pyro_cocoiv.outcomes.process.controls import (
    MAX_CONTROLS,
    ControlMap,
    absorbing_rare,
    shortlist,
)
from pyro_cocoiv.outcomes.process.first_stage import ALL_WAVES, first_stage
from pyro_cocoiv.outcomes.process.fitted import FittedSurface
from pyro_cocoiv.outcomes.process.outcome_stage import outcome_stage
from pyro_cocoiv.outcomes.process.program import GaussianProcess, ProcessRows
from pyro_cocoiv.outcomes.process.surface import Surface
from pyro_cocoiv.outcomes.tracing import in_double
from pyro_cocoiv.regression.linalg import Array, side_by_side, standardized

# The shape is learned from as many rows as fit these cells. The slope and the level use them all.
_MAX_CELLS, _FEATURES, _PER_COLUMN = 50_000_000, 800, 40
# An estimate with under this share of the slope's prior variance is taken to be normal.
_STRONG = 0.01
_FEW_INSTRUMENTS = 8


def with_surface(
    estimation: Estimation, model: GaussianProcess, device: torch.device
) -> Estimation:
    """The stages' values with the response. It needs one treatment, and columns as instruments.

    Raises
    ------
    InputError
        If a subclass has changed the family, or a function in a way that cannot be fitted.
    """
    if estimation.specifications.model is None or estimation.others:
        return estimation
    if type(model).family is not Normal.family:
        raise InputError(f"{type(model).__name__} changes family. For that, extend Outcome.")
    # NumPy and torch take quick turns here, and each one's idle threads would slow the other's.
    with in_double(estimation.seed), threadpool_limits(1, "blas"):
        surface = _fitted(estimation, model, device)
    fitted = _anchored(FittedSurface.of(surface, estimation))
    surface = replace(fitted.surface, margins=fitted.margins(effect_of(estimation, "2sls")))
    return replace(estimation, surface=replace(fitted, surface=surface))


def _fitted(estimation: Estimation, model: GaussianProcess, device: torch.device) -> Surface:
    whole, split = estimation.study, estimation.roles.split
    default, flexible = estimation.specifications["both"], estimation.specifications.model
    assert default.index is not None
    assert flexible is not None
    width = whole.schema.width
    limit = _MAX_CELLS // (_FEATURES + width + 2 * min(_PER_COLUMN * width, ALL_WAVES))
    chosen = np.arange(whole.rows) if whole.rows <= limit else whole.sampled(limit)
    study, treatment = whole.subset(chosen), whole.schema.treatment
    # C's prediction of the outcome, where the moments stage found that it adds to the columns.
    learned = estimation.representation.controls.filter({"outcome"} & set(flexible.learned))
    moved = (default.index.values[:, 0] / whole.design.root)[chosen] * treatment.scale
    baseline = default.moments.baseline[chosen, 0] * treatment.scale + treatment.center

    inputs = ControlMap.of(study, split, learned := learned.iloc[chosen])
    rows, design = _observed(study, inputs, learned, moved), absorbing_rare(study, split)
    x, y = np.asarray(rows.treatment), np.asarray(rows.outcome)
    groups = shortlist(inputs.groups(study.schema), rows.controls.numpy(), x, y)
    first = first_stage(model, rows, groups, design, device)
    fit = outcome_stage(model, first, groups, device)
    posterior, response = checked(fit, first, design, baseline, moved), fit.parts[0]

    root = posterior.root
    if study.rows < whole.rows:
        # The confidence set has seen all the rows, so the slope's error is left to it.
        root = root - np.outer(posterior.tilt, posterior.slope @ root)
    return Surface(
        model=model,
        inputs=inputs,
        sites=response.lines.means,
        basis=response.process.kernel.basis.trimmed(),
        center=np.concatenate([np.zeros(0), *map(design.mean, response.features)]),
        mean=posterior.mean,
        # Single precision is ample for a band, and halves a saved fit.
        root=cast(Array, root.astype(np.float32)),
        tilt=posterior.tilt,
        tilt_error=float(np.linalg.norm(posterior.slope @ root)) * (study.rows == whole.rows),
        doubt=posterior.doubt,
    )


def _observed(study: Study, inputs: ControlMap, learned: pd.DataFrame, moved: Array) -> ProcessRows:
    """The rows with everything that the program reads.

    Its instruments are the columns if they are few, and the moments stage's index unless they are
    so few that it could only repeat them. The index has any judges in it, and what Z adds.
    """
    schema = study.schema
    columns = study.d[:, schema.values(schema.positions - inputs.columns - {schema.coded})]
    # A column may be valid only given controls that a very wide table's response does not read.
    if columns.shape[1] > _FEW_INSTRUMENTS or len(schema.features(inputs.columns)) > MAX_CONTROLS:
        columns = columns[:, :0]
    alone = columns.shape[1] in (1, 2) and schema.coded is None
    instruments = columns if alone else side_by_side([moved, columns], study.rows)
    direct = study.direct_effects[0] * schema.outcome.scale
    return replace(
        inputs.rows(schema, study.d, learned),
        treatment=on_host(in_own_units(schema.treatment, study.x)),
        outcome=on_host(in_own_units(schema.outcome, study.y) - direct + study.design.mean(direct)),
        instruments=on_host(standardized(instruments)),
        weights=on_host(study.design.root**2),
        covariates=decoded(schema, study.d, schema.positions),
    )


def _anchored(fitted: FittedSurface) -> FittedSurface:
    """The surface with its slope and its level set on all the rows."""
    study, surface, turn = fitted.estimation.study, fitted.surface, _turn(fitted)
    design, outcome = study.design, study.schema.outcome
    values = fitted.values + turn / outcome.scale * fitted.tilted
    left = study.y - values
    level = design.mean(left)
    influence = (left - level) * design.root**2 / study.rows
    variance = design.squares([(slice(None), influence[:, None])])[0]
    surface = replace(
        surface,
        mean=surface.mean + turn * surface.tilt,
        level=float(level * outcome.scale),
        level_error=float(np.sqrt(variance * design.small_sample(study.rows - 1)) * outcome.scale),
    )
    return replace(fitted, surface=surface, values=values + level)


def _turn(fitted: FittedSurface) -> float:
    """The slope to add, in the user's units, for the headline's moment to hold.

    The first stage's fitted noise leans h towards OLS, which that moment is free of. Where the
    model knows the slope better than the moment does, a gap that chance explains is left alone.
    """
    estimation, study = fitted.estimation, fitted.estimation.study
    moments, unit = estimation.specifications["both"].moments, study.schema.effect_unit
    error = float(fitted.score.std_errors[0])
    # A weak instrument's estimate is drawn in, by a prior as wide as the outcome's whole spread.
    natural = moments.partial(study.y).var() / max(moments.x.var(), 1e-300)
    wanted = fitted.slope_of(study.y - study.direct_effects[0]) * natural
    gap = wanted / (natural + error**2 or 1.0) - fitted.slope_of(fitted.values)
    known = (fitted.surface.tilt_error / unit) ** 2
    chance = error**2 - known if 0 < known < error**2 < natural * _STRONG else 0.0
    believed, plain = effect_of(estimation, "2sls").estimate, moment_effect(estimation).estimate
    return gap * max(0.0, 1 - chance / (gap**2 or 1.0)) * unit + (believed or 0.0) - (plain or 0.0)
