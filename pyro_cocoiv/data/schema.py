"""The encodings of all the columns in an analysis."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Coder, Column, Level
from pyro_cocoiv.data.frames import Table, as_frame, with_levels
from pyro_cocoiv.data.labels import Codebook
from pyro_cocoiv.data.missing import CodesByColumn, codebook, without_codes
from pyro_cocoiv.data.spellings import as_levels
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side


@dataclass(frozen=True)
class Schema:
    """The covariates, in the order of their features in ``d``, with the treatments and outcome.

    ``missing`` has the codes that stand for a gap, by column.
    """

    covariates: tuple[Column, ...]
    treatments: tuple[Column, ...]
    outcome: Column
    missing: CodesByColumn = field(default_factory=dict, repr=False, hash=False)

    @property
    def treatment(self) -> Column:
        """The first treatment."""
        return self.treatments[0]

    @property
    def targets(self) -> list[Hashable]:
        """The names of the treatments, and then of the outcome."""
        return [column.name for column in (*self.treatments, self.outcome)]

    @property
    def coded(self) -> int | None:
        """The position of the one covariate whose feature is a level's code, if there is one."""
        return next((j for j, column in enumerate(self.covariates) if column.kind == "coded"), None)

    @property
    def images(self) -> list[int]:
        """The positions of the image columns."""
        return [j for j, column in enumerate(self.covariates) if column.kind == "image"]

    @property
    def coders(self) -> dict[Hashable, Coder]:
        """The image columns' coders by name, in the order of their features."""
        return {own.name: own.coder for own in self.covariates if own.coder is not None}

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
        """What a slope of one of the encoded outcome on the first treatment is in their units."""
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
        features, gaps = self.features(columns), self.gaps(columns)
        return np.setdiff1d(features, gaps) if len(gaps) else features

    def owner(self, feature: int) -> int:
        """The position of the covariate that a feature belongs to."""
        return int(np.searchsorted(self._starts, feature, "right")) - 1

    def cleaned(self, table: Table) -> pd.DataFrame:
        """Any later table, with its index levels as columns, the fit's labels and its gaps."""
        frame, columns = with_levels(as_frame(table)), (*self.covariates, *self.treatments)
        levels = {own.name: own.levels for own in (*columns, self.outcome) if own.levels}
        frame = without_codes(frame, self.missing, levels)
        for name in levels.keys() & set(frame.columns.drop_duplicates(keep=False)):
            if labels := codebook(frame, name):
                frame[name] = _as_fitted(frame[name], labels, levels[name])
            if isinstance(levels[name][0], str):
                frame[name] = as_levels(frame[name], list(map(str, levels[name])))
        return frame

    def encode(self, table: Table, columns: Collection[int] | None = None) -> Array:
        """``d`` for any table that has the covariates, matched by name.

        Given the positions of some ``columns``, it needs only those, and the other features are
        zero. Pictures count as new ones, and get the mean over the folds' guides.
        """
        frame, wanted = self.cleaned(table), self.positions if columns is None else columns
        require_columns(frame, [self.covariates[j].name for j in sorted(wanted)])
        if not len(frame):
            raise InputError("The table has no rows.")
        blocks = [
            own.encode(frame[own.name]) if j in wanted else np.zeros((len(frame), own.width))
            for j, own in enumerate(self.covariates)
        ]
        return side_by_side(blocks, len(frame))

    def fingerprints(self, frame: pd.DataFrame) -> Array | None:
        """A hash (rows, image columns) of each picture, if there are any."""
        hashes = [coder.read(frame[name]).fingerprints for name, coder in self.coders.items()]
        return np.column_stack(hashes) if hashes else None

    def identities(self, d: Array, fingerprints: Array | None) -> Array:
        """What rows are recognised by: ``d``, with fingerprints for the images' features.

        Those features differ with the fold that reads a picture, and a little with the device.
        """
        if fingerprints is None:
            return d
        return np.hstack([np.delete(d, self.features(self.images), axis=1), fingerprints])


def _as_fitted(values: pd.Series, labels: Codebook, levels: tuple[Level, ...]) -> pd.Series:
    """A labelled column as its labels or as its codes, whichever the fit's ``levels`` are."""
    cells = values.dropna().unique()
    if isinstance(levels[0], str) and all(cell in labels for cell in cells):
        return values.map(labels)
    # A fit's 0 and 1 may stand for no and yes, whatever codes the file has for those.
    if set(levels) == set(labels) != {0, 1} and all(cell in labels.values() for cell in cells):
        return values.astype(object).map({text: code for code, text in labels.items()})
    return values


def require_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """Refuse a frame in which one of ``names`` is absent or repeated."""
    repeated = set() if frame.columns.is_unique else set(frame.columns[frame.columns.duplicated()])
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
