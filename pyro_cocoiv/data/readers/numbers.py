"""Which columns of a text file are numbers. A file has one convention for them."""

from collections.abc import Collection, Sequence

import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.spellings import as_category, folded
from pyro_cocoiv.data.text import ambiguous_mark, lists_options, number_readings
from pyro_cocoiv.data.unreadable import Unreadable

_MAX_ANSWERS = 64


def has_commas(values: pd.Series) -> bool:
    """Whether a column that pandas left as text has numbers with a comma in them."""
    if types.is_numeric_dtype(values):
        return False
    return bool(values.dropna().drop_duplicates().astype(str).str.contains(r"\d,\d").any())


def may_be_labels(values: pd.Series) -> bool:
    """Whether a column of numbers repeats itself, as the names of groups do."""
    numeric = types.is_numeric_dtype(values) and not types.is_bool_dtype(values)
    return numeric and values.nunique() < 0.9 * values.count()


def merges(text: pd.Series, numbers: pd.Series) -> bool:
    """Whether the numbers join labels that differ, such as 1.1 and 1.10, or two long ids.

    Such a column stays text. It is still read as numbers wherever it is used as a quantity.
    """
    first = ~text.duplicated() & numbers.notna() & (numbers != 0)
    spelt = text[first].astype(str).str.strip().str.replace(r"[.,]0+$", "", regex=True)
    return spelt.nunique() > numbers[first].nunique()


def under_one_convention(
    text: pd.DataFrame, names: Sequence[str], categorical: Collection[int]
) -> pd.DataFrame:
    """Columns as numbers, under the decimal mark that the file's unambiguous numbers have."""
    distinct = {k: text[k].dropna().drop_duplicates() for k in text}
    readings = {k: number_readings(own) for k, own in distinct.items() if not lists_options(own)}
    votes = dict.fromkeys(".,", 0)
    for position, own in readings.items():
        if len(own) == 1 and position not in categorical:
            votes[min(own)] += int(distinct[position].str.contains("[.,]").sum())
    mark = None if votes["."] == votes[","] else max(votes, key=votes.__getitem__)

    frame = text.copy()
    for position, own in distinct.items():
        found = readings.get(position, {})
        if own[folded(own).notna()].str.fullmatch(r" *[-+]?[0-9]{1,18} *").all():
            # Whole numbers skip floats, which would merge long ids.
            values = pd.to_numeric(text[position], errors="coerce")
        elif position in categorical:
            continue
        elif mark in found or (len(found) == 2 and _unambiguous(found)):
            values = text[position].map(found[mark or "."].set_axis(own)).astype(float)
        elif len(found) == 2:
            frame[position] = _refused(text[position], ambiguous_mark(names[position], own, found))
            continue
        else:
            if mark and number_readings(own):
                frame[position] = _as_answers(names[position], text[position], mark)
            continue
        keep_text = may_be_labels(values) and merges(text[position], values)
        # Text that is kept must read as the same numbers without the rest of the file.
        if not (keep_text and _unambiguous(found)):
            frame[position] = values
    return frame


def _unambiguous(readings: dict[str, pd.Series]) -> bool:
    return len(readings) == 1 or readings["."].equals(readings[","])


def _as_answers(name: str, text: pd.Series, mark: str) -> pd.Series:
    """A column that would be numbers only under the other convention, such as "1,2" and "3"."""
    if text.nunique() > _MAX_ANSWERS:
        example = text[text.str.contains("[.,]", na=False)].iloc[0]
        return _refused(
            text,
            f"The file's numbers have decimal {'points' if mark == '.' else 'commas'}, but column "
            f"{name!r} has {example!r}. Use one mark throughout, or declare the column "
            "categorical.",
        )
    return as_category(text)


def _refused(text: pd.Series, cause: object) -> pd.Series:
    """A column that is refused for this ``cause`` if it is used."""
    return text.astype(object).mask(text.notna(), Unreadable(str(cause)))  # type: ignore[arg-type]
