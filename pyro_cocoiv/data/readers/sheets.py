"""What a sheet says beyond its values: merged cells, and formulas that were never computed.

Rows and columns count from 0.
"""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

Cell = tuple[int, int]

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
# The search skips to the pattern's first letter, and "f" is far rarer than "<".
_FORMULA = re.compile(rb"f\b(?<=[<:]f)")
_FORMULA_END = rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f\b[^>]*/>)"
_NO_VALUE = re.compile(_FORMULA_END + rb"(?!\s*<(?:\w+:)?v>[^<])")
_NOT_ZERO = re.compile(_FORMULA_END + rb"\s*<(?:\w+:)?v>(?!0?<)")
_TO_BE_COMPUTED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')


class Marks(NamedTuple):
    """The first and last cell of each merged range, and the formulas that have no stored value."""

    merged: list[tuple[Cell, Cell]]
    uncomputed: list[Cell]


class _Signs(NamedTuple):
    """Whether any sheet may have merged cells, formulas with no result, or only zeros for them."""

    merges: bool
    blanks: bool
    zeros: bool


def marks_of(path: Path, book: Any, sheet: str) -> Marks:
    """The marks of a ``sheet`` in the workbook that calamine has opened as ``book``."""
    suffix = path.suffix.lower()
    if suffix == ".ods":
        return _open_document(path, sheet)
    # Excel alone writes the binary formats, and it always stores its results.
    textual = suffix in (".xlsx", ".xlsm") and zipfile.is_zipfile(path)
    signs = _signs(path) if textual else _Signs(merges=True, blanks=False, zeros=False)
    merged, uncomputed = [], []
    if signs.merges:
        merged = book.get_sheet_by_name(sheet, load_merged_cells=True).merged_cell_ranges
    if signs.blanks or signs.zeros:
        uncomputed = list(_uncomputed(path, sheet, signs.zeros))
    return Marks(merged, uncomputed)


def _signs(path: Path) -> _Signs:
    """Search a workbook's text, which spares nearly every one a second and slower reading."""
    with zipfile.ZipFile(path) as archive:
        parts = [name for name in archive.namelist() if name.startswith("xl/worksheets/")]
        books = [name for name in archive.namelist() if name.endswith("workbook.xml")]
        zeros = any(_TO_BE_COMPUTED.search(archive.read(name)) for name in books)
        # A workbook may keep its sheets elsewhere.
        merges, blanks, formulas = not parts, False, False
        for text in map(archive.read, parts):
            merges = merges or b"mergeCell" in text
            if _FORMULA.search(text):
                formulas, blanks = True, blanks or bool(_NO_VALUE.search(text))
                zeros = zeros and not _NOT_ZERO.search(text)
    return _Signs(merges, blanks, zeros and formulas)


def _uncomputed(path: Path, sheet: str, zeros: bool) -> Iterator[Cell]:
    """Programs that write formulas store no result, or ``zeros`` with a request to compute them."""
    for written, stored in zip(*(_cells(path, sheet, own) for own in (False, True)), strict=True):
        # A formula whose result is empty text has the type of text.
        empty = stored.value is None and stored.data_type == "n"
        if written.data_type == "f" and (empty or (zeros and stored.value == 0)):
            yield written.row - 1, written.column - 1


def _cells(path: Path, sheet: str, results: bool) -> Iterator[Any]:
    import openpyxl

    with path.open("rb") as file:
        cells = openpyxl.load_workbook(file, read_only=True, data_only=results)[sheet]
        cells.reset_dimensions()
        for row in cells.iter_rows():
            yield from row


def _open_document(path: Path, sheet: str) -> Marks:
    """calamine gives neither mark for this format, where each is an attribute of its cell."""

    def count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{_TABLE}number-{attribute}", 1))

    marks, inside, row = Marks([], []), False, 0
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if element.tag == f"{_TABLE}table":
                inside = event == "start" and element.get(f"{_TABLE}name") == sheet
            if event == "start" or element.tag != f"{_TABLE}table-row":
                continue
            column = 0
            for cell in element if inside else ():
                height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                if height * width > 1:
                    marks.merged.append(((row, column), (row + height - 1, column + width - 1)))
                stored = len(cell) or any("value" in key for key in cell.attrib if _OFFICE in key)
                if f"{_TABLE}formula" in cell.attrib and not stored:
                    marks.uncomputed.append((row, column))
                column += count(cell, "columns-repeated")
            row += count(element, "rows-repeated") if inside else 0
            element.clear()
    return marks
