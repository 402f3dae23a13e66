"""Read a table as people save it, or say why it cannot be read for certain."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path

import pandas as pd

from pyro_cocoiv.errors import InputError

_SEPARATORS = "\t;|,"
_LINES_INSPECTED = 60
_CHARACTERS_INSPECTED = 120_000
_DECIMAL_COMMA = r"[-+]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})*|0"


def read_table(path: str | PathLike[str], header: Sequence[str] = ()) -> pd.DataFrame:
    """Read a UTF-8 CSV or TSV file, gzipped or not.

    The separator is found from the first lines. Titles above the header, empty rows, empty
    columns without a name and a saved row index are left out.

    Parameters
    ----------
    header
        Names known to be in the header, which help to tell it from a title.
    """
    path = Path(path)
    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
        return _parse(text, header)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except (OSError, EOFError, zlib.error, csv.Error, pd.errors.ParserError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise InputError(f"Cannot read {path}: {cause}") from error


def _parse(text: str, known: Sequence[str]) -> pd.DataFrame:
    separator = max(
        _SEPARATORS, key=lambda candidate: _regularity(text[:_CHARACTERS_INSPECTED], candidate)
    )
    records = islice(_records(text, separator), _LINES_INSPECTED)
    head = [[cell.strip() for cell in record] for record in records]
    start = _header_position(head, known)
    names = head[start]
    _refuse_ragged(text, separator, start, len(names))
    frame = pd.read_csv(
        io.StringIO(text),
        sep=separator,
        header=None,
        names=range(len(names)),
        usecols=range(len(names)),
        skiprows=start + 1,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    ).dropna(how="all")
    if separator != ",":
        for position in frame.select_dtypes(exclude=["number", "bool"]):
            frame[position] = _decimal_commas(names[position], frame[position])
    kept = [
        position
        for position, name in enumerate(names)
        if name or _holds_data(position, frame[position])
    ]
    frame = frame[kept].set_axis([names[k] or f"column {k + 1}" for k in kept], axis="columns")
    return frame.reset_index(drop=True)


def _records(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _regularity(text: str, separator: str) -> int:
    """How many of the first lines this separator splits into the same number of cells."""
    widths = Counter(map(len, islice(_records(text, separator), _LINES_INSPECTED)))
    return max((count for width, count in widths.items() if width > 2), default=0)


def _header_position(head: Sequence[Sequence[str]], known: Sequence[str]) -> int:
    for position, cells in enumerate(head):
        if known and set(known) <= set(cells):
            return position
    filled = [sum(map(bool, cells)) for cells in head]
    if max(filled, default=0) < 2:
        raise InputError(
            "The file holds no table with commas, semicolons, tabs or bars between its columns."
        )
    # A header may leave the index column unnamed; a title fills far fewer cells.
    return next(k for k, count in enumerate(filled) if count >= max(2, 0.6 * max(filled)))


def _refuse_ragged(text: str, separator: str, start: int, width: int) -> None:
    """A row with too few or too many cells has its values under the wrong names."""
    for number, cells in enumerate(islice(_records(text, separator), start, None), start + 1):
        if len(cells) != width and any(map(str.strip, cells[width if len(cells) > width else 0 :])):
            raise InputError(
                f"Line {number} has {len(cells)} cells, starting with {cells[0][:30]!r}, but the "
                f"header has {width}. Remove notes from the table, and quote values that contain "
                "the separator."
            )


def _decimal_commas(name: str, values: pd.Series) -> pd.Series:
    """Read 1,5 as 1.5, unless every value could as well be grouped thousands."""
    text = values.dropna().astype(str).str.strip()
    numbers = text[text.map(lambda cell: bool(re.search(r"\d", cell)))]
    if not numbers.str.contains(",").any() or not numbers.str.fullmatch(_DECIMAL_COMMA).all():
        return values
    if numbers.str.fullmatch(_THOUSANDS).all():
        example = numbers[numbers.str.contains(",")].iloc[0]
        raise InputError(
            f"In column {name!r}, the comma in {example!r} may mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator."
        )
    return text.str.replace(",", ".").reindex(values.index)


def _holds_data(position: int, unnamed: pd.Series) -> bool:
    """Whether a column without a name is more than padding or a saved row index."""
    return bool(unnamed.notna().any()) and not (position == 0 and unnamed.is_unique)
