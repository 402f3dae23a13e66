"""Write numbers back as the user's column had them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import label
from pyro_cocoiv.data.text import holds_dates
from pyro_cocoiv.regression.linalg import Array

Unit = Literal["number", "date", "duration"]


@dataclass(frozen=True)
class Spelling:
    """A column's type and, if it has only a few values, the label that each of its ``codes`` has.

    Otherwise a value is a ``unit``, where dates and durations count in days, and may be ``text``.
    Periods are their ordinals. ``ordered`` is that of a category.
    """

    dtype: str
    ordered: bool
    unit: Unit
    text: bool
    codes: tuple[float, ...] = ()
    labels: tuple[Hashable, ...] = ()

    @classmethod
    def of(
        cls, given: pd.Series, values: Array | None = None, codes: Array | None = None
    ) -> "Spelling":
        """That of a column which was read as ``values``. Each code has its commonest spelling."""
        category = isinstance(given.dtype, pd.CategoricalDtype)
        held = (given.cat.categories.to_series() if category else given).infer_objects()
        text = not (types.is_numeric_dtype(held) or held.dtype.kind in "mM")
        date = held.dtype.kind == "M" or (text and codes is None and holds_dates(held))
        unit: Unit = "date" if date else "duration" if held.dtype.kind == "m" else "number"
        style = _name(given.dtype), category and bool(given.cat.ordered), unit, text
        if values is None or codes is None:
            return cls(*style)
        spelt, distinct = pd.factorize(given, sort=category)
        counts = pd.DataFrame({"code": values, "spelt": spelt}).value_counts().reset_index()
        kept = counts[counts["code"].isin(codes)].drop_duplicates("code").sort_values("spelt")
        kept = kept if category else kept.sort_values("code")
        labels = distinct[kept["spelt"].to_numpy()].tolist()
        return cls(*style, tuple(kept["code"].tolist()), tuple(map(_plain, labels)))

    def __call__(self, values: Array) -> pd.Series:
        """The column that holds these values, with NaN for gaps."""
        if self.labels:
            labels = pd.Series(self.labels, dtype=object)
            dtype = pd.CategoricalDtype(list(self.labels), self.ordered)
            labels = labels.astype(dtype if self.dtype == "category" else self.dtype)
            positions = pd.Index(self.codes).get_indexer(pd.Index(values))
            return pd.Series(labels.array.take(positions, allow_fill=True), dtype=labels.dtype)
        if self.dtype.startswith("period"):
            freq = pd.PeriodDtype(self.dtype).freq
            return pd.Series(pd.PeriodIndex.from_ordinals(values.astype(np.int64), freq=freq))
        column = pd.Series(values)
        if self.unit != "number":
            column = pd.to_timedelta((column * 86_400).round(), unit="s")
        if self.unit == "date":
            zoned = isinstance(types.pandas_dtype(self.dtype), pd.DatetimeTZDtype)
            column += pd.Timestamp(0, unit="s", tz="UTC" if zoned else None)
        if self.text:
            column = column.map(label) if self.unit == "number" else column.astype(str)
        return column.where(~np.isnan(values)).astype(self.dtype)


def _name(dtype: object) -> str:
    """A name that pandas reads back as the type. Some of Arrow's have none."""
    # Arrow's own strings go by the name of pandas's.
    arrow = isinstance(dtype, pd.ArrowDtype) and str(dtype) == "string[pyarrow]"
    name = "utf8[pyarrow]" if arrow else str(dtype)
    try:
        types.pandas_dtype(name)
    except (TypeError, NotImplementedError):
        return "object"
    return name


def _plain(value: Hashable) -> Hashable:
    """A label as a saved fit can hold it."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float | pd.Timestamp) else str(value)
