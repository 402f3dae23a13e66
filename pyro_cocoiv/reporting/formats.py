"""Any result table as LaTeX, Markdown or CSV, with users' names as plain text in each.

The table libraries do not keep them so. In LaTeX, pandas, tabulate and great_tables lose the star
that begins a row, and maketables escapes no labels. In Markdown, tabulate lets a bar split a cell.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import isinf, isnan
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.reporting.layout import aligned, html_table
from pyro_cocoiv.support.numerals import Writer, alike, chance, number, span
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
_P_VALUE = re.compile(r"(^|_)p[-_](value|equal)")

SUFFIXES = {".tex": "to_latex", ".md": "to_markdown", ".csv": "to_csv"}


@dataclass(frozen=True)
class RowStyle:
    """How one row of a table is printed.

    Attributes
    ----------
    kind
        A standard ``"error"`` is in brackets, a ``"chance"`` has three decimals, and a test
        ``"statistic"`` has one.
    group
        The rows that have the same one share their number of decimals.
    panel
        The heading that it stands under.
    """

    title: str
    kind: Literal["plain", "error", "chance", "statistic"] = "plain"
    group: str = ""
    panel: str = ""


class _Heading(list[str]):
    """The cells of a row that opens a panel: its title, and then blanks."""


class Printable:
    """A DataFrame of results, such as that of ``effect_by``, ready to go in a paper.

    ``lines`` say how to print each row. Without them a row has its label, and the numbers in a
    column share their decimals.
    """

    def __init__(self, frame: pd.DataFrame, lines: Sequence[RowStyle] = ()) -> None:
        self.frame, self._lines = frame, dict(zip(frame.index, lines, strict=False))

    def to_latex(self) -> str:
        """A ``tabular`` for the booktabs package."""
        header, *rows = self.cells(lambda text: _one_line(text).translate(_LATEX), _latex_number)
        lines = [r"\toprule", " & ".join(header) + r" \\", r"\midrule"]
        for row in rows:
            if isinstance(row, _Heading):
                lines += [r"\midrule", rf"\multicolumn{{{len(row)}}}{{l}}{{\emph{{{row[0]}}}}} \\"]
            else:
                lines.append(" & ".join(row) + r" \\")
        alignment = "c" if self._lines else "r"
        columns = "l" * self.frame.index.nlevels + alignment * self.frame.shape[1]
        lines = [rf"\begin{{tabular}}{{{columns}}}", *lines, r"\bottomrule", r"\end{tabular}"]
        return "\n".join([*lines, ""])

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
        """The header and then each row, with ``text`` and ``numeral`` applied to their kinds.

        ``exact`` gives the frame as it is: every row under its label, and numbers in full.
        """

        def cell(value: Any, write: Writer = number) -> str:
            if _is_set(value):
                return _brackets(value) if exact else numeral(span(*value, write=write))
            if isinstance(value, Real) and not isinstance(value, bool):
                if exact:
                    return "unbounded" if isinf(value) else "" if isnan(value) else str(value)
                return numeral(f"{value:,}" if isinstance(value, Integral) else write(float(value)))
            return "" if value is None else text(str(value))

        frame, panel = self.frame, ""
        yield [*map(cell, frame.index.names), *map(cell, frame.columns)]
        by_column = [
            chance if _P_VALUE.search(str(name)) else _writer(values.to_frame().to_numpy(object))
            for name, values in frame.items()
        ]
        by_group = self._group_writers()
        for label, *values in frame.itertuples(name=None):
            if exact or (line := self._lines.get(label)) is None:
                labels = label if frame.index.nlevels > 1 else [label]
                names = (cell(part) if exact else text(str(part)) for part in labels)
                yield [*names, *map(cell, values, by_column)]
                continue
            if line.panel != panel:
                cells = [text(panel := line.panel), *[""] * len(values)]
                yield _Heading(cells) if panel else cells
            write = _styled(line, by_group[line.group])
            yield [text(line.title), *(cell(value, write) for value in values)]

    def _group_writers(self) -> dict[str, Writer]:
        """For each group of rows, the writer that suits all their numbers."""
        groups: dict[str, list[list[Any]]] = {}
        for label, *values in self.frame.itertuples(name=None):
            if label in self._lines:
                groups.setdefault(self._lines[label].group, []).append(values)
        return {group: _writer(zip(*rows, strict=True)) for group, rows in groups.items()}

    def __repr__(self) -> str:
        return "\n".join(aligned(list(self.cells(_one_line))))

    def _repr_html_(self) -> str:
        return html_table(list(self.cells()))


def require_format(path: FilePath) -> str:
    """A table's extension, if it is one that can be written."""
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise InputError(f"A table's path must end in {', '.join(SUFFIXES)}, and {path} does not.")
    return suffix


def _writer(rows: Iterable[Iterable[Any]]) -> Writer:
    """One number of decimals that suits the single numbers in each row."""
    return alike([v for v in row if isinstance(v, float)] for row in rows)


def _styled(line: RowStyle, write: Writer) -> Writer:
    """The writer for a row of this style, given its group's."""
    if line.kind in ("chance", "statistic"):
        return chance if line.kind == "chance" else "{:,.1f}".format
    return (lambda value: f"({write(value)})") if line.kind == "error" else write


def _is_set(value: Any) -> bool:
    return isinstance(value, tuple) and bool(value) and isinstance(value[0], tuple)


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _latex_number(text: str) -> str:
    return re.sub(r"-?inf|[-<]", r"$\g<0>$", text).replace("inf", r"\infty")


def _brackets(pieces: tuple[tuple[float, float], ...]) -> str:
    return " or ".join(f"[{float(low)}, {float(high)}]" for low, high in pieces)
