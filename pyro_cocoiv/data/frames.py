"""The tables that users pass, as pandas DataFrames."""

from collections.abc import Collection, Hashable
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from pyro_cocoiv.errors import InputError


class ArrowStream(Protocol):
    """A table from Polars, Arrow or any library that speaks Arrow's interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Table: TypeAlias = pd.DataFrame | np.ndarray | ArrowStream


def as_frame(table: Table) -> pd.DataFrame:
    """A DataFrame as it is, or any other table as one. An array's columns are named 0, 1, ..."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, np.ndarray) and (table.ndim == 2 or table.dtype.names):
        return pd.DataFrame(table)
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        import pyarrow

        return from_arrow(pyarrow.table(table))
    raise InputError(
        "The table must be a pandas DataFrame, a Polars or Arrow table or a 2-D NumPy array, not "
        f"{type(table).__name__}."
    )


def from_arrow(table: Any) -> pd.DataFrame:
    """An Arrow table. Long integers with gaps stay integers, since floats would merge ids."""
    import pyarrow

    frame = table.to_pandas()
    for field in (
        field for field in table.schema if field.type in (pyarrow.int64(), pyarrow.uint64())
    ):
        column = table[field.name]
        if column.null_count and field.name in frame.columns:
            frame[field.name] = pd.array(column.to_pylist())
    return frame


def with_levels(frame: pd.DataFrame, names: Collection[Hashable] | None = None) -> pd.DataFrame:
    """The frame with the named levels of its index, or those in ``names``, as columns too."""
    frame = frame.copy(deep=False)
    for position, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns and (names is None or name in names):
            frame[name] = frame.index.get_level_values(position).array
    return frame
