"""Parquet, Feather and Arrow's streams."""

import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from pyro_cocoiv.data.frames import from_arrow
from pyro_cocoiv.data.limits import refuse_shape

_PARQUET = (".parquet", ".pq")
COLUMNAR = (*_PARQUET, ".feather", ".ftr", ".arrow", ".arrows", ".ipc")


def read_columnar(path: Path) -> pd.DataFrame:
    """The table, with its index and its category types."""
    path.stat()  # Arrow's own message for an absent file is only its name.
    parquet = path.suffix.lower() in _PARQUET
    table = _partitions(path, parquet) if path.is_dir() else (_parquet if parquet else _arrow)(path)
    frame = from_arrow(table)
    # Parquet keeps categories of text alone. pandas' note of the others is in the metadata.
    for column in (table.schema.pandas_metadata or {}).get("columns", ()):
        name, coded = column["name"], column["pandas_type"] == "categorical"
        if coded and name in frame.columns and frame[name].dtype != "category":
            frame[name] = pd.Categorical(frame[name], ordered=column["metadata"]["ordered"])
    return frame


def _partitions(folder: Path, parquet: bool) -> Any:
    from pyarrow import dataset

    source = dataset.dataset(folder, format="parquet" if parquet else "ipc", partitioning="hive")
    refuse_shape(folder, source.count_rows(), len(source.schema))
    return source.to_table()


def _parquet(path: Path) -> Any:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        refuse_shape(path, file.metadata.num_rows, len(file.schema_arrow))
        return file.read()


def _arrow(path: Path) -> Any:
    """Any of the three layouts that go by these extensions, told apart by their first bytes."""
    import pyarrow
    from pyarrow import feather, ipc

    with path.open("rb") as file:
        start = file.read(6)
    if start.startswith(b"FEA1"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            # This version is never compressed, so mapping it loads nothing.
            table = feather.read_table(path, memory_map=True)
        refuse_shape(path, table.num_rows, table.num_columns)
        return table
    with pyarrow.OSFile(str(path)) as file:
        if start == b"ARROW1":
            # One column gives the count of rows without unpacking the others.
            first = ipc.open_file(file, options=ipc.IpcReadOptions(included_fields=[0]))
            reader = ipc.open_file(file)
            count = sum(first.get_batch(k).num_rows for k in range(first.num_record_batches))
            refuse_shape(path, count, len(reader.schema))
            stream = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = stream = ipc.open_stream(file)
        batches, rows = [], 0
        for batch in stream:
            refuse_shape(path, rows := rows + batch.num_rows, batch.num_columns)
            batches.append(batch)
        return pyarrow.Table.from_batches(batches, reader.schema)
