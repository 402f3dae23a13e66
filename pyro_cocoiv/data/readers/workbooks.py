"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from pyro_cocoiv.data.limits import MAX_WORKBOOK_BYTES, refuse_over, refuse_shape
from pyro_cocoiv.data.readers.headers import LINES_INSPECTED, header_position, known_names, named
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def read_workbook(path: Path, known: Sequence[str], sheet: str | None) -> pd.DataFrame:
    """The table on ``sheet``, or on the one that has the ``known`` names."""
    from python_calamine import CalamineError

    try:
        _refuse_large(path)
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, engine="calamine", keep_default_na=False
        )
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"it is not a whole workbook ({error})") from error
    heads = {
        name: [
            [str(cell).strip() for cell in row] for row in cells.head(LINES_INSPECTED).to_numpy()
        ]
        for name, cells in sheets.items()
    }
    if sheet is None:
        filled = [name for name, head in heads.items() if head]
        fitting = [
            name for name in filled if any(known_names(row, known) > 1 for row in heads[name])
        ]
        if len(fitting or filled) != 1:
            raise InputError(f"Choose a sheet with --sheet. {path} has {listed(sheets)}.")
        sheet = (fitting or filled)[0]
    if sheet not in sheets:
        raise InputError(f"{path} has no sheet {sheet!r}. It has {listed(sheets)}.")
    start = header_position(heads[sheet], known)
    body = sheets[sheet].iloc[start + 1 :]
    return named(body.mask(body == "").infer_objects(), heads[sheet][start])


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
