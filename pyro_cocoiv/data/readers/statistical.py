"""Stata, SPSS and SAS."""

import mmap
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from pyro_cocoiv.data.limits import MAX_CELLS, MAX_ROWS, refuse_shape
from pyro_cocoiv.data.readers.headers import chosen_table
from pyro_cocoiv.data.readers.labelled import Labelled, exact_text
from pyro_cocoiv.data.unreadable import unreadable_column
from pyro_cocoiv.errors import InputError

STATISTICAL = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
# A transport file is records of 80 bytes, and each of its data sets opens with this one.
_RECORD, _MEMBER = 80, re.compile(rb"HEADER RECORD\*{7}MEMB(?:ER|V8)  HEADER RECORD!{7}")


def read_statistical(
    path: Path, encoding: str, known: Sequence[str], member: str | None
) -> Labelled:
    """The file's table. Values that the file declares missing arrive as gaps.

    Of a transport file's several, it is the one called ``member`` or with the ``known`` names.
    """
    import pyreadstat

    path.stat()
    # These files name their own encoding, and the user's overrides it.
    options = {} if encoding == "utf-8" else {"encoding": encoding}
    read = partial(getattr(pyreadstat, STATISTICAL[path.suffix.lower()]), **options)
    try:
        with TemporaryDirectory() as folder:
            source = path
            if path.suffix.lower() == ".xpt" and (parts := _members(path, Path(folder))):
                about = {part: read(part, metadataonly=True)[1] for part in parts}
                files = {own.table_name or part.stem: part for part, own in about.items()}
                if len(files) < len(parts):
                    files = {part.stem: part for part in parts}
                heads = {name: [about[part].column_names] for name, part in files.items()}
                source = files[chosen_table(path, "data set", heads, known, member)]
            return _table(path, partial(read, source))
    except InputError:
        raise
    except _faults() as error:
        raise ValueError(f"it is not a whole {path.suffix} file ({error})") from error


def _faults() -> tuple[type[Exception], ...]:
    import pyreadstat

    return pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError


def _members(path: Path, folder: Path) -> list[Path]:
    """A file in ``folder`` for each data set, if there are several. ReadStat would join them."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        starts = [own.start() for own in _MEMBER.finditer(content) if own.start() % _RECORD == 0]
        spans = list(pairwise([*starts, len(content)])) if len(starts) > 1 else []
        parts = [folder / f"{number}.xpt" for number in range(1, len(spans) + 1)]
        for part, (start, end) in zip(parts, spans, strict=True):
            part.write_bytes(content[: starts[0]] + content[start:end])
    return parts


def _table(path: Path, read: Callable[..., Any]) -> Labelled:
    about = read(metadataonly=True)[1]
    refuse_shape(path, about.number_rows or 0, about.number_columns)
    # Not every format states its rows.
    limit = min(MAX_ROWS, MAX_CELLS // max(1, about.number_columns)) + 1
    read = partial(read, row_limit=0 if about.number_rows else limit)
    try:
        frame, about = read()
    except _faults():
        # Plain numbers fail only if the file is damaged, and otherwise some column is at fault.
        kinds = about.readstat_variable_types
        numbers = [name for name in about.column_names if kinds[name] != "string"]
        rows = len(read(usecols=numbers[:1] or None, disable_datetime_conversion=True)[0])
        frame = _readable(read, about.column_names, rows)
    refuse_shape(path, *frame.shape)
    for position, name in enumerate(frame.columns):
        if about.readstat_variable_types.get(name) == "string":
            frame.isetitem(position, exact_text(frame.iloc[:, position]).array)
    # "scale" says nothing, since SPSS gives it to every column of numbers unless told otherwise.
    ordered = [name for name, own in about.variable_measure.items() if own == "ordinal"]
    return Labelled(frame, about.variable_value_labels, ordered)


def _readable(read: Callable[..., Any], names: Sequence[str], rows: int) -> pd.DataFrame:
    """These columns, halved until those with a bad date or bad text stand alone."""
    try:
        return read(usecols=list(names))[0]
    except _faults() as error:
        if len(names) == 1:
            return unreadable_column(names[0], error, rows).to_frame(names[0])
    halves = names[: len(names) // 2], names[len(names) // 2 :]
    return pd.concat([_readable(read, half, rows) for half in halves], axis="columns")
