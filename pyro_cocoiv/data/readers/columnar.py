"""Parquet and Feather."""

from pathlib import Path

import pandas as pd

from pyro_cocoiv.data.frames import from_arrow
from pyro_cocoiv.data.limits import refuse_shape

COLUMNAR = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".feather": "ipc",
    ".arrow": "ipc",
    ".ipc": "ipc",
}


def read_columnar(path: Path) -> pd.DataFrame:
    """The table, with its index and its category types."""
    from pyarrow import dataset

    path.stat()  # Arrow's own message for an absent file is only its name.
    source = dataset.dataset(path, format=COLUMNAR[path.suffix.lower()], partitioning="hive")
    refuse_shape(path, source.count_rows(), len(source.schema))
    frame = from_arrow(source.to_table())
    # Parquet keeps categories of text alone. pandas' note of the others is in the metadata.
    for column in (source.schema.pandas_metadata or {}).get("columns", ()):
        name, coded = column["name"], column["pandas_type"] == "categorical"
        if coded and name in frame.columns and frame[name].dtype != "category":
            frame[name] = pd.Categorical(frame[name], ordered=column["metadata"]["ordered"])
    return frame
