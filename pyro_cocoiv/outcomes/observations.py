"""What an outcome model is given."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.schema import Schema, require_columns
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.absorbing import recoded
from pyro_cocoiv.regression.linalg import Array, independent_columns, standardized
from pyro_cocoiv.regression.span import Span

_MAX_CONTROLS = 300


@dataclass(frozen=True)
class Observations:
    """A study's rows, as tensors of doubles.

    Attributes
    ----------
    treatment, outcome
        In the user's units, or 0 and 1 if binary. None leaves the site to be drawn.
    instruments, controls
        (rows, any), each net of those before it and of variance one. Absorbed effects are among
        the controls, and the instruments are net of them all.
    weights
        With mean one.
    treatment_center, treatment_scale, outcome_center, outcome_scale
        Means and standard deviations, for setting priors in any units.
    effect_prior
        The mean and standard deviation that ``Priors`` gives the effect, if any.
    levels
        For rows that need not be the fit's, the values that each binary or categorical column had.
    """

    treatment: Tensor | None
    outcome: Tensor | None
    instruments: Tensor
    controls: Tensor
    weights: Tensor
    binary_treatment: bool
    treatment_center: float
    treatment_scale: float
    outcome_center: float
    outcome_scale: float
    covariates: pd.DataFrame
    effect_prior: tuple[float, float] | None = None
    levels: Mapping[Hashable, tuple[float, ...]] | None = None

    @classmethod
    def of(cls, study: Study, instruments: Array, controls: Array) -> "Observations":
        """The study's rows, with these instruments and controls, each (n, any)."""
        schema, design = study.schema, study.design
        groups = [] if design.absorbed is None else list(map(recoded, design.absorbed.T))
        require_few_controls(study, controls.shape[1])
        controls = np.hstack([controls, *(np.eye(g.max() + 1)[g] for g in groups)])
        span = Span.of(replace(design, absorbed=None), controls)
        within = span.design.within(standardized(controls))
        bases = _in_turn(span.partial(standardized(instruments))), _in_turn(within)
        x, y = in_own_units(schema.treatment, study.x), in_own_units(schema.outcome, study.y)
        return cls(
            on_host(x),
            on_host(y),
            on_host(bases[0] / design.root[:, None]),
            on_host(bases[1] / design.root[:, None]),
            on_host(design.root**2),
            schema.treatment.kind == "binary",
            float(design.mean(x)),
            float(x.std()),
            float(design.mean(y)),
            float(y.std()),
            decoded(schema, study.d, schema.positions),
            study.priors.effect,
        )

    def __len__(self) -> int:
        return len(self.weights)

    def mean(self, values: Tensor) -> Tensor:
        """The weighted mean over the last axis, which is the rows."""
        return (values * self.weights).mean(-1)

    def column(self, name: Hashable) -> Tensor:
        """A covariate in the user's units. Labels are their positions, and gaps are NaN."""
        require_columns(self.covariates, [name])
        return on_host(self.covariates[name].to_numpy())

    def groups(self, name: Hashable) -> tuple[Tensor, int]:
        """Each row's position among a covariate's sorted values, and how many there are."""
        column = self.column(name).numpy()
        if self.levels is not None and name not in self.levels:
            raise InputError(f"To find the groups of {name!r} in new rows, make it a category.")
        values = np.unique(column if self.levels is None else self.levels[name])
        return on_host(np.searchsorted(values, column)), len(values)


def decoded(schema: Schema, d: Array, columns: Iterable[int]) -> pd.DataFrame:
    """Some of the covariates in the user's units, from their features."""
    chosen = {j: schema.covariates[j] for j in sorted(columns)}
    values = {own.name: own.decode(d[:, schema.features([j])]) for j, own in chosen.items()}
    return pd.DataFrame(values, pd.RangeIndex(len(d)))


def on_host(values: ArrayLike) -> Tensor:
    """A copy on the CPU, where outcome models run whatever torch's default device is."""
    return torch.tensor(values, device="cpu")


def _in_turn(matrix: Array) -> Array:
    """Each column less those before it, with variance one. Saved coefficients rely on this basis.

    Eigenvectors would do as well, but their signs differ from one machine to another.
    """
    kept = matrix[:, independent_columns(matrix)]
    return np.linalg.solve(np.linalg.cholesky(kept.T @ kept / len(kept)), kept.T).T


def in_own_units(column: Column, values: Array) -> Array:
    """A target as the user gave it. Rounding undoes the encoding's error, so counts are whole."""
    if column.kind == "binary":
        return values
    given = column.decode(values[:, None])
    return given.round(12 - int(np.ceil(np.log10(np.abs(given).max()))))


def require_few_controls(study: Study, controls: int) -> None:
    """Refuse more controls and absorbed groups than can each have a latent."""
    absorbed = study.design.absorbed
    count = controls + (0 if absorbed is None else sum(len(np.unique(own)) for own in absorbed.T))
    if count > _MAX_CONTROLS:
        raise InputError(
            f"An outcome model takes up to {_MAX_CONTROLS} control features and absorbed groups, "
            f"and this table has {count:,}."
        )
