"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from pyro_cocoiv.data.limits import MAX_WORKBOOK_BYTES, refuse_over, refuse_shape
from pyro_cocoiv.data.readers.headers import LINES_INSPECTED, chosen_table, header_position, named
from pyro_cocoiv.data.readers.sheets import Cell, marks_of
from pyro_cocoiv.data.unreadable import Unreadable

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def read_workbook(path: Path, known: Sequence[str], sheet: str | None) -> pd.DataFrame:
    """The table on ``sheet``, or on the one that has the ``known`` names."""
    from python_calamine import CalamineError

    try:
        _refuse_large(path)
        with pd.ExcelFile(path, engine="calamine") as file:
            sheets = pd.read_excel(file, None, header=None, dtype=object, keep_default_na=False)
            heads = {name: _head(cells.to_numpy()) for name, cells in sheets.items()}
            sheet = chosen_table(path, "sheet", heads, known, sheet)
            marks = marks_of(path, file.book, sheet)
    except (CalamineError, zipfile.BadZipFile, ParseError) as error:
        raise ValueError(f"it is not a whole workbook ({error})") from error
    cells = sheets[sheet].to_numpy(object, copy=True)
    start = header_position(heads[sheet], known)
    # Cells that are merged downwards make a header of several rows, and the last has the names.
    start = max([start, *(last[0] for first, last in marks.merged if first[0] <= start <= last[0])])
    start = min(start, len(cells) - 1)
    for (top, left), (bottom, _) in marks.merged:
        if top <= start <= bottom and left < cells.shape[1]:
            cells[start, left] = cells[top, left]
    names = [str(cell).strip() for cell in cells[start]]
    for row, column in marks.uncomputed:
        if start < row < len(cells) and column < len(names):
            cells[row, column] = _uncomputed(names[column] or f"column {column + 1}")
    _spread(cells, [own for own in marks.merged if own[0][0] > start], names)
    body = pd.DataFrame(cells[start + 1 :], dtype=object)
    return named(body.mask(body == "").infer_objects(), names)


def _head(cells: np.ndarray) -> list[list[str]]:
    return [[str(cell).strip() for cell in row] for row in cells[:LINES_INSPECTED]]


def _uncomputed(name: str) -> Unreadable:
    return Unreadable(
        f"Column {name!r} has formulas whose values were never computed and stored. Open the "
        "workbook in a spreadsheet program, recalculate it and save it."
    )


def _spread(cells: np.ndarray, merged: Sequence[tuple[Cell, Cell]], names: Sequence[str]) -> None:
    """Give each merged range's value, which the file holds once, to its cells in named columns."""
    headed = [k for k, name in enumerate(names) if name]
    for (top, left), (bottom, right) in merged:
        columns = [k for k in headed if left < k <= right]
        if top < len(cells) and left < len(names):
            # A range across the whole table is a heading or a note, and no row's values.
            columns = [] if {left, *columns} >= set(headed) else [left, *columns]
            cells[top : bottom + 1, columns] = cells[top, left]


def _refuse_large(path: Path) -> None:
    """The reader fills in every cell up to the last, however few of them the file holds."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        refuse_over(path, size, MAX_WORKBOOK_BYTES, "bytes")
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if corner:
                width = sum((letter - 64) * 26**k for k, letter in enumerate(corner[1][::-1]))
                refuse_shape(path, int(corner[2]), width)
