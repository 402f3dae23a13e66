"""Find the header among a file's first rows, and put its names on the rows below."""

from collections.abc import Mapping, Sequence

import pandas as pd

from pyro_cocoiv.data.missing import MISSING_LABELS, VALUE_LABELS
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.errors import InputError

LINES_INSPECTED = 60


def known_names(cells: Sequence[str], known: Sequence[str]) -> int:
    """How many of the ``known`` names are among the cells, in any letter case."""
    return len({cell.casefold() for cell in cells} & {name.casefold() for name in known})


def chosen_table(
    path: object,
    kind: str,
    heads: Mapping[str, Sequence[Sequence[str]]],
    known: Sequence[str],
    name: str | None,
) -> str:
    """Which of a file's tables is meant: that called ``name``, or the one with ``known`` names.

    ``heads`` has the rows of each that may be its header. ``kind`` is the format's word for them.
    """
    if name is not None:
        alike = [own for own in heads if own.casefold() == name.casefold()]
        if name not in heads and len(alike) != 1:
            raise InputError(f"{path} has no {kind} {name!r}. It has {listed(heads)}.")
        return name if name in heads else alike[0]
    filled = [own for own, head in heads.items() if head]
    fitting = [own for own in filled if any(known_names(row, known) > 1 for row in heads[own])]
    if len(fitting or filled) != 1:
        raise InputError(f"Choose a {kind} with --sheet. {path} has {listed(heads)}.")
    return (fitting or filled)[0]


def respelt(frame: pd.DataFrame, known: Sequence[str]) -> pd.DataFrame:
    """Give a column the ``known`` name that it alone matches but for letter case."""
    renames, columns = {}, [*frame.columns, *frame.index.names]
    for name in (name for name in known if name not in columns):
        alike = [column for column in columns if str(column).casefold() == name.casefold()]
        if len(alike) == 1 and alike[0] not in known:
            renames[alike[0]] = name
    frame = frame.rename(columns=renames).rename_axis(
        [renames.get(n, n) for n in frame.index.names]
    )
    for key in {VALUE_LABELS, MISSING_LABELS} & frame.attrs.keys():
        frame.attrs[key] = {renames.get(name, name): own for name, own in frame.attrs[key].items()}
    return frame


def header_position(head: Sequence[Sequence[str]], known: Sequence[str]) -> int:
    """The row that holds the most ``known`` names, or else the first that is mostly full."""
    matches = [known_names(cells, known) for cells in head]
    if max(matches, default=0) >= 2:
        return matches.index(max(matches))
    filled = [sum(map(bool, cells)) for cells in head]
    if max(filled, default=0) < 2:
        raise InputError(
            "The file holds no table. In text, columns need commas, semicolons, tabs, bars or "
            "spaces between them."
        )
    # A header may leave the index column unnamed; a title fills far fewer cells.
    return next(k for k, count in enumerate(filled) if count >= max(2, 0.6 * max(filled)))


def named(body: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The rows under their names, without padding. ``body``'s columns are 0, 1, ..."""
    body = body.dropna(how="all")
    kept = [k for k, name in enumerate(names) if name or _holds_data(k, body[k])]
    labels = [names[k] or f"column {k + 1}" for k in kept]
    frame = body[kept].set_axis(labels, axis="columns").reset_index(drop=True)
    _refuse_totals(frame)
    return frame


def _holds_data(position: int, unnamed: pd.Series) -> bool:
    """Whether a column without a name is more than padding or a saved row index."""
    return bool(unnamed.notna().any()) and not (position == 0 and unnamed.is_unique)


def _refuse_totals(frame: pd.DataFrame) -> None:
    """A row of sums would be read as one enormous observation."""
    numbers = frame.select_dtypes("number", exclude="timedelta").astype(float)
    if len(numbers) > 10 and numbers.shape[1] > 1:
        last, sums = numbers.iloc[-1], numbers.iloc[:-1].sum()
        agrees = ((last - sums).abs() <= 1e-3 * sums.abs()) & (last != 0)
        if agrees.sum() >= max(2, last.count() / 2):
            raise InputError("The last row holds the totals of the rows above it. Remove it.")
