"""The answer without each cluster or row, and the one that it hangs on, if there is one."""

import numpy as np
import pandas as pd

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.findings import Hinge
from pyro_cocoiv.moments.diagnostics import WEAK_F, effective_f
from pyro_cocoiv.moments.first_stage import ROUNDING, FirstStage
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.specification import Specification
from pyro_cocoiv.regression.linalg import Array, Indices

# The most clusters that are fitted again, and the most cells that those fits may read in all.
_REFITS, _REFIT_CELLS = 500, 5e7
# A fit costs as much as this many columns before it has any.
_OVERHEAD = 20
# Only a cluster with this share of a jackknife variance is looked at, since that takes a refit.
_PROMINENT = 0.25
# A first stage hangs on a cluster without which it keeps under this share of its F.
_KEPT_F = 1 / 3


def leave_one_out(study: Study, specification: Specification) -> pd.DataFrame:
    """The ``estimate`` and ``first_stage_f`` without each cluster, or else without each row.

    The most influential are ``refitted``, with the curves' scales held. The others come from the
    jackknife's closed form, which also holds the first stage's weights on the instruments.
    """
    estimates, strengths, prominence = _closed_form(specification)
    stage = specification.stage
    cells = specification.study.rows * (_OVERHEAD + sum(u.shape[1] for u in stage.layer.bases))
    refitted = np.argsort(-prominence)[: int(np.clip(_REFIT_CELLS / cells, 1, _REFITS))]
    for unit in refitted:
        estimates[unit], strengths[unit], _ = _without(specification, unit, with_error=False)
    table = pd.DataFrame(
        {
            "estimate": (estimates + specification.shift) * study.schema.effect_unit,
            "first_stage_f": strengths,
            "rows": np.bincount(_units(specification)),
            "refitted": np.isin(np.arange(len(estimates)), refitted),
        },
        _labels(study, specification),
    )
    # A row with a frequency stands for several alike, of which one is left out.
    return table if study.grouping.frequency is None else table[~table.index.duplicated()]


def hinge(study: Study, specification: Specification) -> Hinge | None:
    """The cluster or row without which the estimate moves by a standard error, or F collapses."""
    prominence = _closed_form(specification)[2]
    if prominence[unit := int(prominence.argmax())] < _PROMINENT:
        return None
    estimate, strength, error = _without(specification, unit, with_error=True)
    collapses = strength < min(_KEPT_F * specification.first_stage_f, WEAK_F)
    if not collapses and abs(estimate - specification.slope.value) <= error:
        return None
    rows, labels = int(np.sum(_units(specification) == unit)), _labels(study, specification)
    estimate = (estimate + specification.shift) * study.schema.effect_unit
    return Hinge(f"{labels.name or 'row'} {labels[unit]}", rows, estimate, strength)


def _closed_form(specification: Specification) -> tuple[Array, Array, Array]:
    """By unit: the slope and F without it, and its larger share of their jackknife variances."""
    score = specification.score
    inverse, without = np.linalg.pinv(score.cross[:, 1:])[0], score.cross - score.influence
    slopes = (
        (np.linalg.pinv(without[:, :, 1:]) @ without[:, :, :1])[:, 0, 0]
        if len(inverse) > 1
        else without[:, 0, 0] / without[:, 0, 1]
    )
    on_slope = inverse @ score.influence @ np.append(1, -score.estimates)
    on_strength = inverse @ score.influence[:, :, 1:] @ inverse
    shares = [part**2 / max(part @ part, 1e-300) for part in (on_slope, on_strength)]
    kept = (1 - on_strength / inverse[0]) ** 2 / (1 - shares[1]).clip(min=1e-300)
    slopes += specification.slope.value - score.estimates[0]
    return slopes, specification.first_stage_f * kept, np.maximum(*shares)


def _without(
    specification: Specification, unit: int, with_error: bool
) -> tuple[float, float, float]:
    """The slope, the F and the standard error, or NaN for it, from a fit to all the other units."""
    study, split, whole = specification.study, specification.split, specification.stage
    rows = np.flatnonzero(_units(specification) != unit)
    # Where the default's instrument is more than the columns give, it is held as it is.
    by_columns = Moments.solve(whole.index.values.T @ whole.moments.targets)
    plain = np.allclose(by_columns, specification.score.estimates)
    try:
        stage = whole.subset(rows)
        if stage.moments.design.units < 2:
            return np.nan, 0.0, np.inf
        used, textbook = stage, specification.textbook
        if not (textbook or plain):
            used = FirstStage(
                stage.moments.with_instruments(specification.moments.instruments[rows])
            )
        # The score is costly, and moves the slope only of an index that leaves units out.
        if not with_error and (textbook or used.spare < ROUNDING):
            return float(used.explicit(used.fitted).slopes[0]), effective_f(stage), np.nan
        refit = (
            Specification.stated(study, split, used)
            if textbook
            else Specification.indexed(study, split, used, used.index)
        )
        return float(refit.moments.slopes[0]), effective_f(stage), float(refit.score.std_errors[0])
    except InputError:  # The instruments vary in this unit alone.
        return np.nan, 0.0, np.inf


def _units(specification: Specification) -> Indices:
    design = specification.study.design
    return np.arange(design.rows) if design.clusters is None else design.clusters


def _labels(study: Study, specification: Specification) -> pd.Index:
    """The user's label for each unit. Clusters are numbered where the fit has not kept theirs."""
    used = specification.study
    if used.design.clusters is None:
        return used.index
    if used.cluster_labels is not None:
        return used.cluster_labels
    if study.cluster_labels is not None and study.design.clusters is not None:
        codes = np.unique(study.design.clusters[study.complete_positions()])
        if len(codes) == used.design.units:
            return study.cluster_labels[codes]
    return pd.RangeIndex(used.design.units, name="cluster")
