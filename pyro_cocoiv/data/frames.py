"""The tables that users pass, as pandas DataFrames."""

from collections.abc import Collection, Hashable
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from pyro_cocoiv.data.unreadable import unreadable_column
from pyro_cocoiv.errors import InputError


class ArrowStream(Protocol):
    """A table from Polars, Arrow or any library that speaks Arrow's interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Table: TypeAlias = pd.DataFrame | np.ndarray | ArrowStream


def as_frame(table: Table) -> pd.DataFrame:
    """A DataFrame as it is, or any other table as one. An array's columns are named 0, 1, ..."""
    if isinstance(table, pd.DataFrame):
        return _with_categories(table)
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
    """An Arrow table. Its strings keep Arrow's type, which marks them as exact."""
    import pyarrow

    notes = table.schema.pandas_metadata or {}
    kinds = {own.get("field_name"): own["pandas_type"] for own in notes.get("columns", ())}
    from_r, names = b"r" in (table.schema.metadata or {}), table.column_names
    columns = {}
    for position, name in enumerate(names):
        stated = from_r or kinds.get(name) == "categorical"
        # Before its second version, Polars says only here that an Enum has an order.
        field = table.field(position)
        is_enum = pyarrow.types.is_dictionary(field.type) and any(
            key.startswith(b"_PL_ENUM") or value == b"ENUM"
            for key, value in (field.metadata or {}).items()
        )
        try:
            values = _from_arrow_column(table.column(position), stated or is_enum)
            columns[position] = values.cat.as_ordered() if is_enum else values
        except (pyarrow.ArrowException, ValueError, OverflowError) as error:
            columns[position] = unreadable_column(name, error, table.num_rows)
    frame = pd.DataFrame(columns, copy=False).set_axis(names, axis="columns")
    if not notes:
        return frame
    # pandas' notes say which columns were the index, and what each was called.
    layout = table.slice(0, 0).to_pandas()
    index = notes["index_columns"]
    if levels := [name for name in index if isinstance(name, str) and name in names]:
        frame = frame.set_index(levels).rename_axis(layout.index.names)
    elif index and isinstance(index[0], dict):
        numbers = pd.RangeIndex(*(index[0][key] for key in ("start", "stop", "step")))
        frame.index = (
            numbers.rename(index[0]["name"]) if len(numbers) == len(frame) else frame.index
        )
    return frame.set_axis(layout.columns, axis="columns")


def _from_arrow_column(column: Any, stated: bool) -> pd.Series:
    """One column. Unless its order is ``stated``, a dictionary's is that of the rows, by chance."""
    import pyarrow

    kind, text = column.type, pyarrow.large_string()
    strings = pyarrow.string(), text, pyarrow.string_view()
    if kind in strings:
        return pd.Series(pd.arrays.ArrowExtensionArray(column.cast(text)))
    if kind in (pyarrow.int64(), pyarrow.uint64()) and column.null_count:
        # Floats would merge long ids.
        return pd.Series(pd.array(column.to_pylist(), "Int64" if kind == "int64" else "UInt64"))
    if pyarrow.types.is_struct(kind) or pyarrow.types.is_map(kind):
        raise ValueError("it holds records, not values")
    if not pyarrow.types.is_dictionary(kind):
        return column.to_pandas()
    held = text if kind.value_type in strings else kind.value_type
    values = column.cast(pyarrow.dictionary(pyarrow.int32(), held, kind.ordered)).to_pandas()
    if stated or kind.ordered:
        return values
    return values.cat.reorder_categories(values.cat.categories.sort_values())


def _with_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with pandas' categories in place of any of Arrow's dictionaries."""
    for position, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary"):
            column = _from_arrow_column(frame.iloc[:, position].array.__arrow_array__(), False)
            frame = frame.copy(deep=False)
            frame.isetitem(position, column.array)
    return frame


def with_levels(frame: pd.DataFrame, names: Collection[Hashable] | None = None) -> pd.DataFrame:
    """The frame with the named levels of its index, or those in ``names``, as columns too."""
    frame = frame.copy(deep=False)
    for position, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns and (names is None or name in names):
            frame[name] = frame.index.get_level_values(position).array
    return frame
