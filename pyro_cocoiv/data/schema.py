"""The encodings of all the columns in an analysis."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices

Table: TypeAlias = pd.DataFrame | np.ndarray


@dataclass(frozen=True)
class Schema:
    """The covariates, in the order of their features in ``d``, with the treatment and outcome."""

    covariates: tuple[Column, ...]
    treatment: Column
    outcome: Column

    @property
    def names(self) -> list[Hashable]:
        """The covariates' names."""
        return [column.name for column in self.covariates]

    @property
    def positions(self) -> frozenset[int]:
        """Every covariate's position."""
        return frozenset(range(len(self.covariates)))

    @property
    def width(self) -> int:
        """The number of features in ``d``."""
        return int(self._starts[-1])

    @property
    def effect_unit(self) -> float:
        """What a slope of one between the encoded treatment and outcome is in the user's units."""
        return self.outcome.scale / self.treatment.scale

    @cached_property
    def _starts(self) -> Indices:
        return np.cumsum([0, *(column.width for column in self.covariates)])

    def features(self, columns: Iterable[int]) -> Indices:
        """Where in ``d`` the features of the covariates at these positions lie."""
        spans = (range(self._starts[j], self._starts[j + 1]) for j in sorted(columns))
        return np.array([feature for span in spans for feature in span], dtype=np.intp)

    def gaps(self, columns: Iterable[int]) -> Indices:
        """Those of :meth:`features` that flag a missing value."""
        flagged = (j for j in sorted(columns) if self.covariates[j].has_gaps)
        return np.array([self._starts[j + 1] - 1 for j in flagged], dtype=np.intp)

    def values(self, columns: Collection[int]) -> Indices:
        """Those of :meth:`features` that do not."""
        return np.setdiff1d(self.features(columns), self.gaps(columns))

    def owner(self, feature: int) -> int:
        """The position of the covariate that a feature belongs to."""
        return int(np.searchsorted(self._starts, feature, "right")) - 1

    def encode(self, frame: pd.DataFrame) -> Array:
        """``d`` for any frame that has the covariates, matched by name."""
        require_columns(frame, self.names)
        if not len(frame):
            raise InputError("The table has no rows.")
        return np.hstack([column.encode(frame[column.name]) for column in self.covariates])


def as_frame(table: Table) -> pd.DataFrame:
    """A DataFrame as it is, or an array with its columns named by field or by position."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, np.ndarray) and (table.ndim == 2 or table.dtype.names):
        return pd.DataFrame(table)
    raise InputError(
        f"The table must be a pandas DataFrame or a 2-D NumPy array, not {type(table).__name__}."
    )


def require_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """Refuse a frame in which one of ``names`` is absent or repeated."""
    repeated = set(frame.columns[frame.columns.duplicated()])
    for name in names:
        if name in repeated:
            raise InputError(f"The table has more than one column named {name!r}.")
        if name not in frame.columns:
            known = {str(column).strip().casefold(): column for column in frame.columns}
            close = get_close_matches(str(name).casefold(), known, n=1)
            hint = (
                f"Did you mean {known[close[0]]!r}?"
                if close
                else f"Its columns are {listed(frame.columns)}."
            )
            raise InputError(f"The table has no column {name!r}. {hint}")


def listed(names: Iterable[Hashable], limit: int = 8) -> str:
    """Column names for a sentence, cut short after ``limit``."""
    shown = [str(name) for name in names]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
