"""Cells of text as aligned lines, and as HTML in which users' text stays text."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape

WIDTH = 88

TextRows = Sequence[Sequence[str]]


def wrapped(text: str, bullet: str = "") -> str:
    """A paragraph, or an item of a list."""
    indent = " " * len(bullet)
    return textwrap.fill(
        text, WIDTH, initial_indent=bullet, subsequent_indent=indent, break_on_hyphens=False
    )


def aligned(rows: TextRows) -> list[str]:
    """Lines whose columns start together."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def html_text(text: str) -> str:
    """Notebooks typeset anything between two dollar signs, unless each has its own element."""
    return escape(text).replace("$", "<span>$</span>")


def html_table(rows: TextRows, header: bool = True) -> str:
    """A table that scrolls sideways on a narrow screen. No rows give nothing."""
    lines = []
    for position, row in enumerate(rows):
        tag = "th" if header and not position else "td"
        lines.append(
            "<tr>" + "".join(f"<{tag}>{html_text(cell)}</{tag}>" for cell in row) + "</tr>\n"
        )
    kind = "grid" if header else "pairs"
    return f'<div class="{kind}"><table>\n{"".join(lines)}</table></div>\n' if rows else ""


def html_list(items: Iterable[str]) -> str:
    """Bullets. No items give nothing."""
    lines = "".join(f"<li>{html_text(item)}</li>\n" for item in items)
    return lines and f"<ul>\n{lines}</ul>\n"
