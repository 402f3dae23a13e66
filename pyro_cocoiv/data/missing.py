"""Codes that stand for a missing value: those that the user gives, and those that a file labels."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import Level, label, tidy_values
from pyro_cocoiv.data.fills import HUGE
from pyro_cocoiv.data.labels import Codebook, doubtful_codes, means_no_answer
from pyro_cocoiv.data.spellings import GAP_WORDS, as_text, is_exact, labels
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
    spelt = dict.fromkeys(map(_folded, values.dropna().unique()))
    words = [text for text in spelt if isinstance(text, str)]
    # An exact column keeps "NA" as a label, but it is no third arm.
    found = [text for text in words if means_no_answer(text) or (text and text in GAP_WORDS)]
    return tuple(found) if len(spelt.keys() - {*found, ""}) == 2 else ()


def without_codes(
    frame: pd.DataFrame,
    missing: CodesByColumn,
    levels: Mapping[Hashable, Collection[Level]] | None = None,
) -> pd.DataFrame:
    """The frame with gaps in place of these codes. A fit's own ``levels`` are never gaps."""
    frame, single = frame.copy(deep=False), frame.columns.drop_duplicates(keep=False)
    for name in (name for name in missing if name in single):
        kept = {level for level in (levels or {}).get(name, ()) if isinstance(level, str)}
        if found := [own for own in codes_in(frame[name], missing[name]) if own not in kept]:
            frame[name] = frame[name].mask(frame[name].isin(found))
    return frame


def codes_in(values: pd.Series, codes: Sequence[Level]) -> list[Any]:
    """The column's own spellings of those of the codes that it holds."""
    found: list[Any] = []
    if types.is_numeric_dtype(values):
        # Single precision holds a code such as -9999.9 only to the nearest that it can.
        single = "float32" in str(values.dtype).lower() or str(values.dtype) == "float[pyarrow]"
        for number in (code for code in codes if not isinstance(code, str)):
            if single or abs(number) >= HUGE or number % 1:
                same = _near(values.to_numpy(float, na_value=np.nan), number)
            else:
                same = (values == number).fillna(False).to_numpy(bool)
            found += list(values[same].unique())
        return found
    if types.is_object_dtype(values):
        values = values[values.map(types.is_hashable).to_numpy(bool)]
    spelt = {value: _folded(value) for value in values.dropna().unique()}
    for code in codes:
        wanted = _folded(code)
        huge = isinstance(wanted, float) and abs(wanted) >= HUGE
        alike = [
            value
            for value, own in spelt.items()
            if own == wanted or (huge and isinstance(own, float) and _near(own, float(wanted)))
        ]
        # Where letter case tells labels apart, the code "aa" leaves "Aa" alone.
        if len(alike) > 1 and code in alike and isinstance(code, str) and not means_no_answer(code):
            apart = labels(as_text(values), is_exact(values))[values.isin(alike)].nunique()
            alike = [code] if apart > 1 else alike
        found += alike
    return found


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


def refuse_doubtful(name: Hashable, values: pd.Series, named: Codebook) -> None:
    """Refuse a quantity that holds a labelled code which may mean that it is missing."""
    tidy = tidy_values(name, values) if named else None
    if tidy is None or not types.is_float_dtype(tidy) or tidy.nunique() < 3:
        return
    for code in doubtful_codes(np.unique(tidy.dropna()), named):
        raise InputError(
            f"Column {name!r} has the code {label(code)}, labelled {named[code]!r}. If that means "
            f"missing, pass missing={{{name!r}: {label(code)}}} (--missing {name}={label(code)}). "
            f"If it is a quantity, read the file with numeric=[{name!r}] (--numeric {name})."
        )


def _near(numbers: Any, code: float) -> Any:
    """Whether numbers are this code. A huge one is known by its first digits, as -3.4e38 is."""
    if abs(code) >= HUGE:
        return np.abs(numbers / code - 1) < 5e-3
    return (numbers == code) | (numbers == float(np.float32(code)))


def _folded(code: Any) -> Level:
    return spelt.casefold() if isinstance(spelt := _spelling(code), str) else spelt


def _spelling(code: Any) -> Level:
    """A number, however it is written, or else a label."""
    text = str(code).strip().replace("−", "-")
    try:
        return text if text.casefold() == "nan" else float(text)
    except ValueError:
        return text
