"""Delimited text: find its separator, and read it without guessing at numbers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import pandas as pd

from pyro_cocoiv.data.headers import LINES_INSPECTED, header_position, named
from pyro_cocoiv.data.text import local_numbers
from pyro_cocoiv.errors import InputError

_SEPARATORS = "\t;|,"
_CHARACTERS_INSPECTED = 120_000


def read_delimited(text: str, known: Sequence[str]) -> pd.DataFrame:
    """The table in ``text``. ``known`` names help to find its header."""
    separator = max(
        _SEPARATORS, key=lambda candidate: _regularity(text[:_CHARACTERS_INSPECTED], candidate)
    )
    records = islice(_records(text, separator), LINES_INSPECTED)
    head = [[cell.strip() for cell in record] for record in records]
    start = header_position(head, known)
    names = head[start]
    _refuse_ragged(text, separator, start, len(names))
    # Where commas may mark decimals, a point may group thousands, and pandas would not notice.
    cells = (cell for record in head[start + 1 :] for cell in record)
    continental = separator == ";" or any(re.fullmatch(r"-?[\d.]+,\d+", cell) for cell in cells)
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
        dtype=str if continental else None,
    )
    for position in frame.columns if continental else ():
        numbers = local_numbers(names[position], frame[position])
        frame[position] = frame[position] if numbers is None else numbers
    return named(frame, names)


def _records(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _regularity(text: str, separator: str) -> int:
    """How many of the first lines this separator splits into the same number of cells."""
    widths = Counter(map(len, islice(_records(text, separator), LINES_INSPECTED)))
    return max((count for width, count in widths.items() if width > 2), default=0)


def _refuse_ragged(text: str, separator: str, start: int, width: int) -> None:
    """A row with too few or too many cells has its values under the wrong names."""
    for number, cells in enumerate(islice(_records(text, separator), start, None), start + 1):
        if len(cells) != width and any(map(str.strip, cells[width if len(cells) > width else 0 :])):
            raise InputError(
                f"Line {number} has {len(cells)} cells, starting with {cells[0][:30]!r}, but the "
                f"header has {width}. Remove notes from the table, and quote values that contain "
                "the separator."
            )
