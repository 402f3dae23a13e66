"""Read a table as people save it, or say why it cannot be read for certain."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from pyro_cocoiv.data.frames import with_levels
from pyro_cocoiv.data.readers.columnar import COLUMNAR, read_columnar
from pyro_cocoiv.data.readers.delimited import read_delimited
from pyro_cocoiv.data.readers.headers import respelt
from pyro_cocoiv.data.readers.labelled import interpreted
from pyro_cocoiv.data.readers.r_files import R_FILES, read_r
from pyro_cocoiv.data.readers.statistical import STATISTICAL, read_statistical
from pyro_cocoiv.data.readers.streams import not_text
from pyro_cocoiv.data.readers.workbooks import WORKBOOKS, read_workbook
from pyro_cocoiv.data.schema import require_columns
from pyro_cocoiv.data.spellings import as_category
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.support.progress import working

_DAMAGE = OSError, EOFError, LookupError, ValueError, csv.Error
_BAD_PACKING = zlib.error, lzma.LZMAError, zipfile.BadZipFile


def read_table(
    path: str | PathLike[str],
    header: Sequence[str] = (),
    *,
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str = "utf-8",
    progress: bool = True,
) -> pd.DataFrame:
    """Read text, a workbook, Parquet, Feather, Stata, SPSS, SAS or R, by the file's extension.

    In text and workbooks, titles above the header, empty rows, empty columns without a name and
    a saved row index are left out. Codes that the file marks or labels as missing become gaps.
    A column that cannot be read is refused only when an analysis uses it.

    Parameters
    ----------
    header
        Names known to be in the header, which help to tell it from a title or to find its sheet.
        They match in any letter case.
    categorical
        Numeric columns to treat as categories.
    numeric
        Labelled columns whose codes are quantities.
    sheet
        A workbook's sheet, an .RData file's data frame or a transport file's data set, needed if
        several could be meant.
    encoding
        That of a text file.
    progress
        Whether a read that takes over a few seconds is named on standard error.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        with working("Reading the file", progress):
            if suffix in COLUMNAR:
                frame = read_columnar(path)
            elif suffix in STATISTICAL:
                frame = interpreted(read_statistical(path, encoding, header, sheet), numeric)
            elif suffix in R_FILES:
                frame = interpreted(read_r(path, header, sheet), numeric)
            elif suffix in WORKBOOKS:
                frame = read_workbook(path, header, sheet)
            else:
                frame = read_delimited(path, encoding, header, categorical)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise not_text(path, encoding, error.object) from error
    except MemoryError as error:
        raise InputError(f"Cannot read {path}: it does not fit in memory.") from error
    except (*_DAMAGE, *_BAD_PACKING) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise InputError(f"Cannot read {path}: {cause}") from error
    frame = respelt(frame, [*header, *categorical, *numeric])
    frame = with_levels(frame, categorical)
    require_columns(frame, [*categorical, *numeric])
    for name in categorical:
        frame[name] = as_category(frame[name])
    for name in (name for name in numeric if frame[name].dtype == "category"):
        frame[name] = frame[name].astype(object).infer_objects()
    return frame
