"""Delimited text: find its separator and header, and read it without guessing at numbers."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from pyro_cocoiv.data.limits import refuse_shape
from pyro_cocoiv.data.readers import numbers
from pyro_cocoiv.data.readers.headers import LINES_INSPECTED, header_position, named
from pyro_cocoiv.data.readers.streams import count_lines, open_text
from pyro_cocoiv.errors import InputError

_MARKS = "\t;|,"


def read_delimited(
    path: Path, encoding: str, known: Sequence[str], categorical: Sequence[str]
) -> pd.DataFrame:
    """The table in a text file. ``known`` names help to find its header."""
    _refuse_variant_calls(path, encoding)
    lines = count_lines(path, encoding)
    with open_text(path, encoding) as file:
        top = list(islice(file, LINES_INSPECTED))
    separator = max(f"{_MARKS} ", key=lambda candidate: _regularity(top, candidate))
    head = [[cell.strip().lstrip("\ufeff") for cell in row] for row in _records(top, separator)]
    start = header_position(head, known)
    names = head[start]
    refuse_shape(path, lines - LINES_INSPECTED, len(names))
    if _lacks_row_name(names, head[start + 1 :], separator, quoted=top[-1].startswith('"')):
        names = ["", *names]
    with open_text(path, encoding) as file:
        _refuse_ragged(file, separator, start, len(names))

    def read(columns: Iterable[int], dtype: Any) -> pd.DataFrame:
        with open_text(path, encoding) as file:
            return pd.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                header=None,
                names=range(len(names)),
                usecols=list(columns),
                skiprows=start + 1,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                dtype=dtype,
            )

    frame = read(range(len(names)), None)
    # Where commas may mark decimals, a point may group thousands, and pandas would not notice.
    if separator == ";" or any(numbers.has_commas(frame[k]) for k in frame):
        labels = {k for k in frame if names[k].casefold() in map(str.casefold, categorical)}
        frame = numbers.under_one_convention(read(frame, str), names, labels)
    elif suspects := [k for k in frame if numbers.may_be_labels(frame[k])]:
        for position, text in read(suspects, str).items():
            if numbers.merges(text, frame[position]):
                frame[position] = text
    return named(frame, names)


def _refuse_variant_calls(path: Path, encoding: str) -> None:
    """A VCF file looks like a table, but its rows are variants and its columns are people."""
    if not {".vcf", ".gvcf", ".bcf"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        with open_text(path, encoding) as file:
            if not file.read(100).lstrip().startswith("##fileformat=VCF"):
                return
    raise InputError(
        f"{path} is a VCF file, whose rows are genetic variants and not people. Give a table with "
        "a row for each person, and columns for the treatment, the outcome and each variant's "
        "allele count. plink2 --vcf FILE --export A writes those counts."
    )


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _regularity(lines: Sequence[str], separator: str) -> int:
    """How many of the lines this separator splits into the same number of cells."""
    if separator == " ":
        # A space after another separator is padding.
        lines = [line for line in lines if not any(f"{mark} " in line for mark in ";|,")]
    widths = Counter(map(len, _records(lines, separator)))
    count = max((count for width, count in widths.items() if width > 2), default=0)
    return count // 2 if separator == " " and any("\t" in line for line in lines) else count


def _lacks_row_name(
    names: Sequence[str], rows: Sequence[Sequence[str]], separator: str, quoted: bool
) -> bool:
    """Whether each row starts with a label that the header leaves out, as R writes them.

    Between commas, an extra cell may be an unquoted decimal comma, unless R's quotes are there.
    """
    rows = [row for row in rows if any(row)]
    longer = all(len(row) == len(names) + 1 for row in rows) and any(row[-1] for row in rows)
    return longer and len({row[0] for row in rows}) == len(rows) and (quoted or separator != ",")


def _refuse_ragged(lines: Iterator[str], separator: str, start: int, width: int) -> None:
    """A row with too few or too many cells has its values under the wrong names."""
    for number, line in enumerate(lines, 1):
        # Counting separators is several times faster than parsing, and settles most lines.
        if separator != " " and '"' not in line and line.count(separator) == width - 1:
            continue
        # A quoted cell may run on, so a record takes the further lines that it needs.
        cells = next(_records(chain([line], lines), separator))
        misplaced = cells[width if len(cells) > width else 0 :] if len(cells) != width else ()
        if number > start + 1 and any(map(str.strip, misplaced)):
            raise InputError(
                f"Line {number} has {len(cells)} cells, starting with {cells[0][:30]!r}, but the "
                f"header has {width}. Remove notes from the table, and quote values that contain "
                "the separator."
            )
