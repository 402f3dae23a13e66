"""Read a table as people save it, or say why it cannot be read for certain."""

import csv
import gzip
import struct
import zipfile
import zlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from pyro_cocoiv.data.delimited import read_delimited
from pyro_cocoiv.data.headers import LINES_INSPECTED, header_position, known_names, named, respelt
from pyro_cocoiv.data.schema import listed, require_columns
from pyro_cocoiv.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def read_table(
    path: str | PathLike[str],
    header: Sequence[str] = (),
    *,
    categorical: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str = "utf-8",
) -> pd.DataFrame:
    """Read Parquet, Stata, Excel or delimited text, by the file's extension.

    In text and workbooks, titles above the header, empty rows, empty columns without a name and
    a saved row index are left out.

    Parameters
    ----------
    header
        Names known to be in the header, which help to tell it from a title or to find its sheet.
        They match in any letter case.
    categorical
        Numeric columns to treat as categories.
    sheet
        A workbook's sheet, needed if several could be meant.
    encoding
        That of a text file.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            frame = pd.read_parquet(path)
        elif suffix == ".dta":
            frame = _read_stata(path)
        elif suffix in _WORKBOOKS:
            frame = _read_workbook(path, header, sheet)
        else:
            with (gzip.open if suffix == ".gz" else open)(path, "rt", encoding=encoding) as file:
                frame = read_delimited(file.read().removeprefix("\ufeff"), header)
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text. Save it as UTF-8, or name its encoding, such as "
            "--encoding cp1252 or --encoding utf-16."
        ) from error
    except (OSError, EOFError, LookupError, ValueError, csv.Error, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise InputError(f"Cannot read {path}: {cause}") from error
    frame = respelt(frame, [*header, *categorical])
    require_columns(frame, categorical)
    return frame.astype(dict.fromkeys(categorical, "category")) if categorical else frame


def _read_stata(path: Path) -> pd.DataFrame:
    """Value labels make a category only where they name every value and there are over two.

    A quantity often has labels for a few special values, and a binary column's codes give the
    order of its levels.
    """
    try:
        frame = pd.read_stata(path, convert_categoricals=False)
        with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
            labels, lists = reader.value_labels(), reader._lbllist
    except struct.error as error:
        raise ValueError("it is not a whole Stata file") from error
    for name, label_set in zip(frame.columns, lists, strict=True):
        values = frame[name].dropna().unique()
        if len(values) > 2 and set(values) <= set(labels.get(label_set, ())):
            frame[name] = frame[name].astype("category")
    return frame


def _read_workbook(path: Path, known: Sequence[str], sheet: str | None) -> pd.DataFrame:
    from python_calamine import CalamineError

    try:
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
