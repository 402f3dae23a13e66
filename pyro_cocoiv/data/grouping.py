"""Read the study design from a table's columns."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import tidy_values
from pyro_cocoiv.data.periods import period_ranks, runs
from pyro_cocoiv.data.schema import require_columns
from pyro_cocoiv.data.spellings import folded, is_exact, labels, trimmed
from pyro_cocoiv.data.unreadable import refuse_unreadable
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.absorbing import nested, singletons
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices, Mask


@dataclass(frozen=True)
class Grouping:
    """The names of the cluster, weight, fixed-effect, time and frequency columns.

    Attributes
    ----------
    time
        The column of periods. Runs of consecutive ones are a way of clustering.
    frequency
        The column that says how many rows each stands for.
    unit
        In a panel with no ``cluster``, the absorbed column that is clustered on beside time.
    exact
        The cluster and absorbed columns in which letter case tells groups apart, or "NA" names one.
    verbatim
        Labels count as they are written, and groups of one row stay. Fits in formats 1 to 3 were
        made so, and need it to recognise their tables.
    """

    cluster: tuple[Hashable, ...] = ()
    weights: Hashable | None = None
    absorb: tuple[Hashable, ...] = ()
    time: Hashable | None = None
    frequency: Hashable | None = None
    unit: Hashable | None = None
    exact: tuple[Hashable, ...] = ()
    verbatim: bool = False

    @property
    def names(self) -> list[Hashable]:
        """Each column once. A column may be both a cluster and absorbed."""
        names = (*self.cluster, self.weights, *self.absorb, self.time, self.frequency)
        return list(dict.fromkeys(name for name in names if name is not None))

    @property
    def clustered_by(self) -> tuple[Hashable, ...]:
        """The columns that the errors are clustered by, with time last."""
        names = (*self.cluster, self.unit, self.time)
        return tuple(dict.fromkeys(name for name in names if name is not None))

    def with_spellings(self, frame: pd.DataFrame) -> "Grouping":
        """This grouping with its ``exact`` columns, which later tables are then read by."""
        exact = []
        for name in dict.fromkeys([*self.cluster, *self.absorb]):
            if not types.is_numeric_dtype(values := frame[name]):
                codes, text = _distinct(values)
                own = labels(pd.Series(np.append(text, np.nan)[codes], name=name), is_exact(values))
                exact += [name] if own.nunique() > folded(text).nunique() else []
        return replace(self, exact=tuple(exact))

    def with_unit(self, frame: pd.DataFrame) -> "Grouping":
        """This grouping with a panel's unit: the finest absorbed column that varies in a period.

        A unit's errors are what persist, for longer than any run of periods.
        """
        if self.time is None or self.cluster or not self.absorb:
            return self
        periods = period_ranks(frame[self.time])
        groups = {name: self._groups("absorbed", frame[name])[0] for name in self.absorb}
        units = [name for name, codes in groups.items() if not nested(periods, codes)]
        finest = max(units, key=lambda name: (groups[name].max(), str(name)), default=None)
        return replace(self, unit=finest)

    def read_weights(self, frame: pd.DataFrame) -> Array:
        """The weights as given, or ones. A missing weight is NaN."""
        if self.weights is None:
            return np.ones(len(frame))
        values = tidy_values(self.weights, frame[self.weights])
        if not types.is_float_dtype(values) or (values < 0).any():
            raise InputError(
                f"The weights {self.weights!r} must be numbers, none of them negative."
            )
        return values.to_numpy()

    def design(self, frame: pd.DataFrame) -> SamplingDesign:
        """The design of these rows."""
        require_columns(frame, self.names)
        weights = self.read_weights(frame)
        if np.isnan(weights).any():
            raise InputError(f"The weights {self.weights!r} have missing values.")
        return SamplingDesign.of(
            len(frame),
            [codes for codes, _ in self._ways(frame)],
            # New rows may have weight zero, and still need their group's mean.
            None if self.weights is None else weights.clip(min=1e-100),
            self._absorbed(frame),
        )

    def cluster_labels(self, frame: pd.DataFrame) -> pd.Index | None:
        """The user's label for each code of the design's first way of clustering."""
        return next((names for _, names in self._ways(frame)), None)

    def singletons(self, frame: pd.DataFrame) -> Mask:
        """The rows that the absorbed effects fit exactly. They say nothing, yet count as data."""
        absorbed = None if self.verbatim else self._absorbed(frame)
        return np.zeros(len(frame), dtype=bool) if absorbed is None else singletons(absorbed)

    def hashes(self, frame: pd.DataFrame) -> Indices | None:
        """A number (rows, fixed effects) that an absorbed group has in every table."""
        require_columns(frame, self.absorb)
        groups = [self._groups("absorbed", frame[name]) for name in self.absorb]
        # 52 bits, so that they are exact as floats too.
        hashed = [
            pd.util.hash_array(names.astype(str).astype(object), categorize=False)[codes] >> 12
            for codes, names in groups
        ]
        return np.column_stack(hashed).astype(np.intp) if groups else None

    def _ways(self, frame: pd.DataFrame) -> list[tuple[Indices, pd.Index]]:
        """The codes and labels of each way of clustering, the one with fewer groups first."""
        ways = []
        for name in self.cluster if self.unit is None else (self.unit,):
            codes = self._groups("cluster", frame[name])[0]
            names = frame[name].iloc[np.unique(codes, return_index=True)[1]].to_numpy()
            ways.append((codes, pd.Index(names, name=name, tupleize_cols=False)))
        if self.time is not None:
            ways.append(runs(frame[self.time]))
        return sorted(ways, key=lambda way: len(way[1]))

    def _absorbed(self, frame: pd.DataFrame) -> Indices | None:
        groups = [self._groups("absorbed", frame[name])[0] for name in self.absorb]
        return np.column_stack(groups) if groups else None

    def _groups(self, part: str, values: pd.Series) -> tuple[Indices, np.ndarray]:
        """Each row's code, and each code's label."""
        given = values
        if types.is_integer_dtype(values) and not values.hasnans:
            # Whole numbers have one spelling, and making text of many is slow.
            codes, names = pd.factorize(values)
        elif not self.verbatim:
            codes, text = _distinct(values)
            if values.name in self.exact:
                text = labels(text, exact=True) if is_exact(values) else trimmed(text)
            else:
                text = folded(text)
            merged, names = pd.factorize(pd.Series(text.to_numpy(object), dtype=object))
            codes = np.append(merged, -1)[codes]
        else:
            if not types.is_numeric_dtype(values):
                values = values.astype("string").str.strip().replace("", pd.NA)
            codes, names = pd.factorize(values)
        if (codes < 0).any():
            words = [word for word in given[codes < 0].dropna().unique() if str(word).strip()]
            advice = "".join(
                f" In text, {word!r} is one. If it names a group, rename it, or give the column as "
                "a pandas category or in a Parquet file."
                for word in words[:1]
            )
            raise InputError(f"The {part} column {given.name!r} has missing values.{advice}")
        return codes, np.asarray(names)


def _distinct(values: pd.Series) -> tuple[Indices, pd.Series]:
    """Each row's code, and each code's value as text, which never passes through a float."""
    refuse_unreadable(values)
    codes, distinct = pd.factorize(values)
    spelt = [str(int(v)) if isinstance(v, float) and v.is_integer() else str(v) for v in distinct]
    return codes, pd.Series(spelt, dtype=object)
