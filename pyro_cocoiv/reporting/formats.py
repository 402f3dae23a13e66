"""Any result table as LaTeX, Markdown or CSV, with users' names as plain text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from math import isinf, isnan
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import pandas as pd

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.reporting.layout import aligned, html_table
from pyro_cocoiv.support.numerals import chance, number, span
from pyro_cocoiv.support.writing import FilePath, write_atomically

_LATEX = str.maketrans(
    {
        **{sign: rf"\{sign}" for sign in "&%$#_{}"},
        # After a line break, a bracket or a star would be read as its argument.
        **{sign: f"{{{sign}}}" for sign in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&$~#!@]|:(?=\S)|(?<=www)\.")
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*([=+\-@]|[\d.$(][\d\s.,:/%$()e+\-]*$|(true|false)\s*$)", re.IGNORECASE)
_P_VALUE = re.compile(r"p[-_](value|equal)")

SUFFIXES = {".tex": "to_latex", ".md": "to_markdown", ".csv": "to_csv"}


class Printable:
    """A DataFrame of results, such as that of ``effect_by``, ready to go in a paper."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame

    def to_latex(self) -> str:
        """A ``tabular`` for the booktabs package."""
        header, *rows = (
            " & ".join(row) + r" \\"
            for row in self.cells(lambda text: _one_line(text).translate(_LATEX), _latex_number)
        )
        columns = "l" * self.frame.index.nlevels + "r" * self.frame.shape[1]
        lines = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}", ""])

    def to_markdown(self) -> str:
        """A pipe table."""
        header, *rows = self.cells(lambda text: _MARKDOWN.sub(r"\\\g<0>", _one_line(text)))
        rule = ["---"] * self.frame.index.nlevels + ["---:"] * self.frame.shape[1]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def to_csv(self) -> str:
        """Numbers in full. Text that a spreadsheet would misread gets a leading apostrophe."""
        file = io.StringIO()
        rows = self.cells(lambda text: "'" * bool(_NOT_TEXT.match(text)) + text, exact=True)
        csv.writer(file, lineterminator="\r\n").writerows(rows)
        return file.getvalue()

    def save(self, path: FilePath) -> None:
        """Write the format that the path's extension names."""
        suffix = require_format(path)
        # Without the mark, a spreadsheet reads the file in its own code page.
        content = getattr(self, SUFFIXES[suffix])().encode(
            "utf-8-sig" if suffix == ".csv" else "utf-8"
        )
        with write_atomically(path) as file:
            file.write(content)

    def cells(
        self,
        text: Callable[[str], str] = str,
        numeral: Callable[[str], str] = str,
        exact: bool = False,
    ) -> Iterator[list[str]]:
        """The header and then each row, with ``text`` and ``numeral`` applied to their kinds."""

        def cell(value: Any, is_chance: bool = False) -> str:
            if isinstance(value, tuple) and value and isinstance(value[0], tuple):
                return _brackets(value) if exact else numeral(span(*value))
            if isinstance(value, Real) and not isinstance(value, bool):
                if exact:
                    return "unbounded" if isinf(value) else "" if isnan(value) else str(value)
                plain = f"{value:,}" if isinstance(value, Integral) else number(float(value))
                return numeral(chance(float(value)) if is_chance else plain)
            return "" if value is None else text(str(value))

        frame = self.frame
        yield [*map(cell, frame.index.names), *map(cell, frame.columns)]
        by_column = [bool(_P_VALUE.match(str(name))) for name in frame.columns]
        for label, *values in frame.itertuples(name=None):
            labels = label if frame.index.nlevels > 1 else [label]
            # Only the rows of a side-by-side table are named by us, and not by the user.
            by_row = frame.index.names == [None] and bool(_P_VALUE.match(str(label)))
            names = (cell(part) if exact else text(str(part)) for part in labels)
            yield [*names, *map(cell, values, (chances or by_row for chances in by_column))]

    def __repr__(self) -> str:
        return "\n".join(aligned(list(self.cells(_one_line))))

    def _repr_html_(self) -> str:
        return html_table(list(self.cells()))


def require_format(path: FilePath) -> str:
    """A table's extension, if it is one that can be written."""
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise InputError(f"A table's path must end in {', '.join(SUFFIXES)}, and {path} does not.")
    return suffix


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _latex_number(text: str) -> str:
    return re.sub(r"-?inf|[-<]", r"$\g<0>$", text).replace("inf", r"\infty")


def _brackets(pieces: tuple[tuple[float, float], ...]) -> str:
    return " or ".join(f"[{float(low)}, {float(high)}]" for low, high in pieces)
