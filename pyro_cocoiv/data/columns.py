"""How each column is encoded. The encoding is recorded once and reapplied to new rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.fills import refuse_fills
from pyro_cocoiv.data.images import Pictures
from pyro_cocoiv.data.limits import MAX_CODED_LEVELS, MAX_LEVELS, MIN_POOLED_ROWS
from pyro_cocoiv.data.spellings import as_text, in_alphabet, is_exact, positions
from pyro_cocoiv.data.text import text_values
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices

Kind = Literal["continuous", "binary", "categorical", "coded", "image"]
Level = float | str

_EXACT_FLOAT = 2**53
# In standard deviations. A new value within this many may be a fill value that the fit had too.
_FAR = 1e6


class Coder(Protocol):
    """What gives the pictures of an image column their features."""

    @property
    def width(self) -> int:
        """The number of features."""

    @property
    def folds(self) -> int:
        """The number of folds that it was cross-fitted in."""

    @property
    def seed(self) -> int:
        """The seed of those folds."""

    def read(self, cells: pd.Series) -> Pictures:
        """A later table's pictures."""

    def features(self, pictures: Pictures, fold: Indices | None = None) -> Array:
        """The features (rows, width) of new pictures or, given their ``fold``, of the fit's."""

    def draws(self, pictures: Pictures, count: int, seed: int) -> Array:
        """Draws (count, rows, width) of new pictures' features."""


@dataclass(frozen=True)
class Column:
    """One column of the user's table and its numeric features.

    A continuous column is one feature, ``(value − center) / scale``. If it has gaps they are
    filled with its mean, and a second feature flags them. A binary column is one 0/1 feature.
    A categorical column is one-hot, with one more level for gaps. A coded one is an instrument
    with too many levels for that: its one feature is the level's position in ``levels``, and is no
    quantity. A binary treatment or outcome has the ``arms`` of its two levels, in the table's own
    words. A ``counted`` column is encoded like any continuous one, and its likelihood is of the
    count itself. Levels that are text are in the table's own spelling. An image column has the few
    standardised features that its ``coder`` has learned, the most important first.

    In a fit that was opened without its rows, the levels at the positions in ``withheld`` are
    stand-ins, and any value that is no other level is encoded as the first of them. A continuous
    column withholds its one value, and is then encoded as zero.
    """

    name: Hashable
    kind: Kind
    levels: tuple[Level, ...] = ()
    center: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False
    counted: bool = field(default=False, repr=False)
    arms: tuple[str, ...] = field(default=(), repr=False)
    withheld: tuple[int, ...] = field(default=(), repr=False)
    coder: Coder | None = field(default=None, repr=False, compare=False)

    @classmethod
    def describe(
        cls, name: Hashable, values: pd.Series, *, numeric: bool = False, instrument: bool = False
    ) -> "Column":
        """Choose the encoding.

        With ``numeric``, categories of numbers count as those numbers. A declared ``instrument``
        may have more levels than other columns, and the caller then makes it coded.
        """
        category = isinstance(values.dtype, pd.CategoricalDtype)
        tidy = tidy_values(name, values)
        if types.is_float_dtype(tidy) and (numeric or not category):
            known = (numbers := tidy.to_numpy())[~np.isnan(numbers)]
            if values.dtype.kind not in "mM":
                refuse_fills(name, known)
            if len(known) and ((known.min() < known) & (known < known.max())).any():
                center, scale = float(known.mean()), float(known.std())
                return cls(name, "continuous", (), center, scale, len(known) < len(numbers))
        present, has_gaps = tidy.dropna(), bool(tidy.isna().any())
        count = present.nunique()
        if instrument and count > MAX_CODED_LEVELS:
            raise InputError(
                f"The instrument {name!r} has {count:,} different labels, and the limit is "
                f"{MAX_CODED_LEVELS:,}."
            )
        if not instrument and count > MAX_LEVELS:
            raise InputError(
                f"Column {name!r} has {count:,} different labels, and the limit is {MAX_LEVELS}. "
                "If it names groups of rows, absorb it, cluster on it or leave it out. If it names "
                "judges or examiners, declare it as an instrument."
            )
        seen = set(present.unique().tolist())
        if types.is_float_dtype(tidy):
            order = sorted(seen)
        elif category and values.cat.ordered:
            order = as_text(values.cat.categories.to_series()).tolist()
        else:
            order = in_alphabet(list(seen))
        levels = tuple(level for level in dict.fromkeys(order) if level in seen)
        kind: Kind = "binary" if count == 2 and not has_gaps else "categorical"
        return cls(name, kind, levels, has_gaps=has_gaps)

    def as_count(self, values: pd.Series) -> "Column":
        """This column as a count. One of two values stays binary."""
        tidy = tidy_values(self.name, values).dropna()
        if (
            self.kind in ("categorical", "coded")
            or self.has_labels
            or not ((tidy >= 0) & (tidy % 1 == 0)).all()
        ):
            raise InputError(
                f"Column {self.name!r} is in counts=, but is not whole numbers from 0."
            )
        return replace(self, counted=self.kind == "continuous")

    def in_own_units(self) -> "Column":
        """The same encoding without standardising."""
        return replace(self, center=0.0, scale=1.0)

    def withholding(self, places: Sequence[int]) -> "Column":
        """This column with stand-ins, which no table would hold, for the levels at ``places``.

        A number's stand-in lies next to a level that is kept, so that the levels keep their order.
        """
        text = self.has_labels
        levels, kept = list(self.levels), np.setdiff1d(range(len(self.levels)), places)
        for count, place in enumerate(places, 1):
            if text:
                levels[place] = f"(withheld {count})"
                continue
            near = int(kept[max(np.sum(kept < place).item() - 1, 0)]) if len(kept) else -1
            number = float(self.levels[near]) if len(kept) else 0.0
            levels[place] = number + (place - near) * float(np.spacing(max(abs(number), 1.0)))
        return replace(self, levels=tuple(levels), withheld=tuple(places))

    def withholding_value(self, values: Array) -> "Column":
        """This continuous column, whose mean and scale would give away its few odd ``values``."""
        known = values[~np.isnan(values)]
        usual = float(np.median(known)) if len(known) else 0.0
        shared = np.count_nonzero(known == usual) >= MIN_POOLED_ROWS
        # Decoding leaves a rounding error, whose size follows the scale.
        center = float(f"{usual:.6g}") if shared else 0.0
        return replace(self, center=center, scale=1.0, withheld=(0,))

    @property
    def width(self) -> int:
        """The number of features."""
        if self.coder is not None:
            return self.coder.width
        return (len(self.levels) if self.kind == "categorical" else 1) + self.has_gaps

    @property
    def is_quantity(self) -> bool:
        """Whether its first feature is a number on a continuous scale."""
        return self.kind in ("continuous", "image")

    @property
    def has_labels(self) -> bool:
        """Whether the levels are text."""
        return any(isinstance(level, str) for level in self.levels)

    @property
    def contrast(self) -> tuple[str, ...]:
        """A binary column's two values in words, with the treated arm or the event second."""
        return self.arms or tuple(map(label, self.levels))

    @property
    def codes(self) -> dict[Level, float]:
        """The number that stands for each level: itself, or its position if it is text."""
        text = self.has_labels
        return {level: float(k if text else level) for k, level in enumerate(self.levels)}

    def decode(self, features: Array) -> Array:
        """Back to the user's units, with :attr:`codes` for levels and NaN for gaps.

        An image is shown by its first feature.
        """
        if self.is_quantity:
            # Rounding error must not move a zero, since checks count them.
            zero = features[:, 0] == -self.center / self.scale
            values = np.where(zero, 0.0, features[:, 0] * self.scale + self.center)
            values = values.round() if self.counted else values
            return np.where(features[:, 1] > 0, np.nan, values) if self.has_gaps else values
        position = (
            features.argmax(axis=1) if self.kind == "categorical" else features[:, 0].astype(int)
        )
        return np.array([*self.codes.values(), np.nan])[position]

    def recode(self, values: Array) -> Array:
        """The features (rows, width) of values as :meth:`decode` gives them."""
        gaps = np.isnan(values)
        if self.is_quantity:
            scaled = np.where(gaps | bool(self.withheld), 0.0, (values - self.center) / self.scale)
            return np.column_stack([scaled, gaps] if self.has_gaps else [scaled])
        position = pd.Index([*self.codes.values(), np.nan]).get_indexer(pd.Index(values))
        return self._of_levels(position)

    def encode(self, values: pd.Series) -> Array:
        """The features of ``values``, of shape (rows, width)."""
        if self.coder is not None:
            return self.coder.features(self.coder.read(values))
        if self.has_labels:
            tidy = as_text(values)
            codes = positions(tidy, list(map(str, self.levels)))
            gaps = codes == len(self.levels)
        else:
            tidy = tidy_values(self.name, values)
            gaps = pd.isna(tidy.to_numpy())
        # An exact label such as "NA" reads as a gap once it is withheld.
        if gaps.any() and not self.has_gaps and not (self.withheld and self.has_labels):
            raise InputError(f"Column {self.name!r} has missing values, but had none in the fit.")
        if self.kind == "continuous":
            if not types.is_float_dtype(tidy):
                raise InputError(f"Column {self.name!r} holds text, but held numbers in the fit.")
            numbers = tidy.to_numpy()
            if not self.withheld and (abs(numbers - self.center) / _FAR > self.scale).any():
                refuse_fills(self.name, np.append(numbers, abs(self.center) + self.scale))
            return self.recode(numbers)
        if not self.has_labels:
            codes = np.where(gaps, len(self.levels), pd.Index(self.levels).get_indexer(tidy))
        if self.withheld:
            codes = np.where((codes < 0) | (gaps & (not self.has_gaps)), self.withheld[0], codes)
        if (codes < 0).any():
            raise InputError(
                f"Column {self.name!r} has the value {tidy[codes < 0].tolist()[0]!r}, "
                "which the fit never saw."
            )
        return self._of_levels(codes)

    def _of_levels(self, position: Indices) -> Array:
        if self.kind != "categorical":
            return position[:, None].astype(float)
        return (position[:, None] == np.arange(self.width)).astype(float)


def label(level: Level) -> str:
    """A level as the user would write it."""
    return level if isinstance(level, str) else f"{level:.12g}"


def tidy_values(name: Hashable, values: pd.Series) -> pd.Series:
    """A copy of a column as float64 numbers or as text labels, with NaN for gaps."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return _finite(name, values.to_numpy().astype(float))
    values, exact = values.reset_index(drop=True), is_exact(values)
    if isinstance(values.dtype, pd.ArrowDtype):
        values = values.array.__arrow_array__().to_pandas()
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes = values.cat.categories
        too_long = codes.inferred_type == "integer" and any(abs(c) > _EXACT_FLOAT for c in codes)
        if types.is_string_dtype(codes) or too_long:
            # The user asked for categories, so labels such as "1", "2", "3+" stay labels.
            return text_values(name, as_text(values), exact=True, quantities=False)
        values = values.astype(object)
    if types.is_object_dtype(values):
        values = values.infer_objects()
    if types.is_datetime64_any_dtype(values):
        values = pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")
    if types.is_timedelta64_dtype(values):
        values = values / pd.Timedelta(days=1)
    if types.is_complex_dtype(values):
        raise InputError(f"Column {name!r} holds complex numbers.")
    if not types.is_numeric_dtype(values):
        values = text_values(name, as_text(values), exact=exact)
        if not types.is_numeric_dtype(values):
            return values
    return _finite(name, values.to_numpy(dtype="float64", na_value=np.nan, copy=True))


def _finite(name: Hashable, numbers: Array) -> pd.Series:
    if np.isinf(numbers).any():
        row = int(np.isinf(numbers).argmax()) + 1
        raise InputError(f"Column {name!r} has an infinite value, first in data row {row}.")
    return pd.Series(numbers, copy=False)
