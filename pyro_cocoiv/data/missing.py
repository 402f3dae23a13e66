"""Codes that stand for a missing value: those that the user gives, and those that a file labels."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import Level, label, tidy_values
from pyro_cocoiv.data.labels import Codebook, doubtful_codes, means_no_answer
from pyro_cocoiv.errors import InputError

Codes: TypeAlias = Level | Iterable[Level]
Missing: TypeAlias = Codes | Mapping[Hashable, Codes] | None
CodesByColumn: TypeAlias = Mapping[Hashable, tuple[Level, ...]]

# The keys of ``frame.attrs`` under which a reader leaves, by column, pairs of a code and a label:
# for the codes that it kept, and for those that it made missing.
VALUE_LABELS, MISSING_LABELS = "value_labels", "missing_labels"


def codebook(frame: pd.DataFrame, name: Hashable, key: str = VALUE_LABELS) -> Codebook:
    """The labels that a column had in its file, if any."""
    return dict(frame.attrs.get(key, {}).get(name, ()))


def codes_by_column(
    missing: Missing, names: Sequence[Hashable]
) -> dict[Hashable, tuple[Level, ...]]:
    """The user's ``missing`` as a mapping. Codes without a column are for all of ``names``."""
    if missing is None:
        return {}
    given = missing if isinstance(missing, Mapping) else dict.fromkeys(names, missing)
    by_column = {}
    for name, codes in given.items():
        several = list(codes) if types.is_list_like(codes) else [codes]  # type: ignore[arg-type]
        if not all(isinstance(code, str) or types.is_number(code) for code in several):
            raise InputError(f"missing takes numbers or text, or those by column, not {codes!r}.")
        by_column[name] = tuple(map(_spelling, several))
    return by_column


def unanswered(values: pd.Series) -> tuple[Level, ...]:
    """The labels, such as "Refused", that a column holds beside the two that it is about."""
    if types.is_numeric_dtype(values) or values.nunique() > 20:
        return ()
    spelt = dict.fromkeys(map(_spelling, values.dropna().unique()))
    found = tuple(text for text in spelt if isinstance(text, str) and means_no_answer(text))
    return found if len(spelt) - len(found) == 2 else ()


def without_codes(frame: pd.DataFrame, missing: CodesByColumn) -> pd.DataFrame:
    """The frame with gaps in place of these codes."""
    frame = frame.copy(deep=False)
    for name in (name for name in missing if name in frame.columns):
        if found := codes_in(frame[name], missing[name]):
            frame[name] = frame[name].mask(frame[name].isin(found))
    return frame


def codes_in(values: pd.Series, codes: Sequence[Level]) -> list[Any]:
    """The column's own spellings of those of the codes that it holds."""
    if types.is_numeric_dtype(values):
        return [code for code in codes if not isinstance(code, str) and (values == code).any()]
    return [value for value in values.dropna().unique() if _spelling(value) in codes]


def describe_missing(
    frame: pd.DataFrame, names: Sequence[Hashable], missing: CodesByColumn
) -> list[str]:
    """The codes that count as missing in these columns, in words."""
    found = []
    for name in names:
        labelled = codebook(frame, name, MISSING_LABELS).items()
        codes = [f"{label(code)} ({text})" for code, text in labelled]
        if name in missing:
            codes += [label(_spelling(code)) for code in codes_in(frame[name], missing[name])]
        found += [f"{name} = {' or '.join(dict.fromkeys(codes))}"] if codes else []
    return found


def refuse_doubtful(name: Hashable, values: pd.Series, labels: Codebook) -> None:
    """Refuse a quantity that holds a labelled code which may mean that it is missing."""
    tidy = tidy_values(name, values) if labels else None
    if tidy is None or not types.is_float_dtype(tidy) or tidy.nunique() < 3:
        return
    for code in doubtful_codes(np.unique(tidy.dropna()), labels):
        raise InputError(
            f"Column {name!r} has the code {label(code)}, labelled {labels[code]!r}. If that means "
            f"missing, pass missing={{{name!r}: {label(code)}}} (--missing {name}={label(code)}). "
            f"If it is a quantity, read the file with numeric=[{name!r}] (--numeric {name})."
        )


def _spelling(code: Any) -> Level:
    """A number, however it is written, or else a label."""
    text = str(code).strip().casefold().replace("−", "-")
    try:
        return float(text)
    except ValueError:
        return text
