"""What an outcome model is given."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.schema import Schema, require_columns
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.outcomes.special import NODES
from pyro_cocoiv.regression.linalg import Array, Indices

T = TypeVar("T")


class AbsentColumnError(InputError):
    """A model asked for a column that the rows do not have, though the user's table may."""

    name: Hashable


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
    effect_prior, direct
        From ``Priors``, if it has them: the effect's mean and standard deviation, and the mean
        (rows,) and a root (rows, any) of what the instruments add to the outcome.
    levels
        For rows that need not be the fit's, the values that each binary or categorical column had.
    own_columns
        Those that the model handles itself, each with whether it is an instrument.
    given
        The values that the model has put in with :meth:`with_columns`.
    grouped
        The values of each column that :meth:`groups` was asked for, by which an export labels them.
    reported
        Whether a run must work out ``effect``, which a gradient seldom needs.
    nodes
        Over how many values the hidden cause is summed, under a binary treatment. A fit chooses it.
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
    direct: tuple[Tensor, Tensor] | None = None
    own_columns: Mapping[Hashable, bool] = field(default_factory=dict)
    given: Mapping[Hashable, Tensor] = field(default_factory=dict)
    grouped: dict[Hashable, Array] = field(default_factory=dict)
    reported: bool = True
    nodes: int = NODES
    _summaries: dict = field(default_factory=dict, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def exogenous(self) -> Tensor:
        """The instruments and then the controls (rows, any)."""
        return _joined(self.instruments, self.controls)

    def mean(self, values: Tensor) -> Tensor:
        """The weighted mean over the last axis, which is the rows."""
        return (values * self.weights).mean(-1)

    def column(self, name: Hashable) -> Tensor:
        """Any column of the table in the user's units. Labels are positions, and gaps are NaN."""
        return self.given[name] if name in self.given else on_host(self._recorded(name))

    def moments(self, name: Hashable) -> tuple[float, float]:
        """The mean and the standard deviation of a column's recorded values."""
        return self._summary(name, _moments)

    def groups(self, name: Hashable) -> tuple[Tensor, int]:
        """Each row's position among a column's sorted values, and how many there are."""
        values, positions = self._summary(name, _groups)
        if self.levels is not None:
            if name not in self.levels:
                raise InputError(f"To find the groups of {name!r} in new rows, make it a category.")
            known = np.unique(self.levels[name])
            values, positions = known, np.searchsorted(known, values)[positions]
        self.grouped[name] = values
        return on_host(positions), len(values)

    def with_columns(self, values: Mapping[Any, Tensor]) -> "Observations":
        """The rows with these values (rows,), which may be latent, for :meth:`column` to give.

        One under the name of a column that the model handles itself takes that column's place
        among the controls or the instruments. It must be in that column's units.
        """
        rows = replace(self, given={**self.given, **values})
        for name in (name for name in values if name in self.own_columns):
            center, scale = self.moments(name)
            added = ((values[name] - center) / scale).unsqueeze(-1)
            if self.own_columns[name]:
                rows = replace(rows, instruments=_joined(rows.instruments, added))
            else:
                rows = replace(rows, controls=_joined(rows.controls, added))
        return rows

    def _summary(self, name: Hashable, of: Callable[[Array], T]) -> T:
        """A function of a column. A fit asks for it at each of thousands of runs, so it is kept."""
        table, summary = self._summaries.get((name, of), (None, None))
        if table is not self.covariates:
            summary = of(self._recorded(name))
            self._summaries[name, of] = self.covariates, summary
        return summary

    def _recorded(self, name: Hashable) -> Array:
        if name not in self.covariates.columns:
            try:
                require_columns(self.covariates, [name])
            except InputError as error:
                absent = AbsentColumnError(*error.args)
                absent.name = name
                raise absent from None
        return self.covariates[name].to_numpy()


def decoded(schema: Schema, d: Array, columns: Iterable[int]) -> pd.DataFrame:
    """Some of the covariates in the user's units, from their features."""
    chosen = {j: schema.covariates[j] for j in sorted(columns)}
    values = {own.name: own.decode(d[:, schema.features([j])]) for j, own in chosen.items()}
    return pd.DataFrame(values, pd.RangeIndex(len(d)))


def on_host(values: ArrayLike) -> Tensor:
    """A copy on the CPU, where outcome models run whatever torch's default device is."""
    return torch.tensor(values, device="cpu")


def in_own_units(column: Column, values: Array) -> Array:
    """A target as the user gave it. Rounding undoes the encoding's error, so counts are whole."""
    if column.kind == "binary":
        return values
    given = column.decode(values[:, None])
    return given.round(12 - int(np.ceil(np.log10(np.abs(given).max()))))


def _moments(column: Array) -> tuple[float, float]:
    return float(np.nanmean(column)), float(np.nanstd(column))


def _groups(column: Array) -> tuple[Array, Indices]:
    return np.unique(column, return_inverse=True)


def _joined(left: Tensor, right: Tensor) -> Tensor:
    """Two sets of columns side by side, either of which may have a draw's axes before its own."""
    shape = torch.broadcast_shapes(left.shape[:-1], right.shape[:-1])
    # Whole columns are much quicker to copy than short rows are.
    return torch.cat([part.expand(*shape, -1).mT for part in (left, right)], -2).mT
