"""Tables from Stata, SPSS, SAS and R, whose files say what their codes mean."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.arms import Arm, second_is_treated
from pyro_cocoiv.data.labels import Codebook, means_no_answer, states_its_code
from pyro_cocoiv.data.missing import MISSING_LABELS, VALUE_LABELS


class Labelled(NamedTuple):
    """A table of codes, the labels of some columns, and the columns that the file calls ordered."""

    frame: pd.DataFrame
    labels: Mapping[Hashable, Mapping[Any, str]]
    ordered: Collection[Hashable] = ()


def exact_text(values: pd.Series) -> pd.Series:
    """A file's strings in Arrow's type, which marks them as exact. Other cells stay as they are."""
    import pyarrow

    if types.infer_dtype(values) not in ("string", "empty"):
        if any(isinstance(cell, bytes) for cell in values):
            raise ValueError("its text is not in the encoding that the file names")
        if values.notna().any():
            return values
    return values.astype(pd.ArrowDtype(pyarrow.large_string()))


def interpreted(table: Labelled, numeric: Collection[str]) -> pd.DataFrame:
    """The table with what its labels say for certain built in. The labels go in ``attrs``.

    Codes that are labelled as missing become gaps. Two codes in the reverse of their meaning
    become their labels. Over two codes that all have labels become a category, unless ``numeric``.
    """
    frame, kept, removed = table.frame.copy(deep=False), {}, {}
    single = frame.columns.drop_duplicates(keep=False)
    for name, given in (pair for pair in table.labels.items() if pair[0] in single):
        values = frame[name]
        present = set(values.dropna().unique())
        labels = {code: str(text) for code, text in given.items() if code in present}
        gone = {code: text for code, text in labels.items() if means_no_answer(text)}
        # In "Accepted" against "Refused", a refusal is the answer.
        gone = {} if len(present) == 2 and present == set(labels) else gone
        values, present = values.mask(values.isin(gone)) if gone else values, present - set(gone)
        labels = {code: text for code, text in labels.items() if code in present}
        removed[name] = [[code, text] for code, text in gone.items()]
        if not types.is_numeric_dtype(values):
            frame[name] = exact_text(values.astype(object).replace(labels))
        elif str(name).casefold() in map(str.casefold, numeric):
            frame[name] = values
        else:
            kept[name] = [[float(code), text] for code, text in labels.items()]
            complete = present == set(labels)
            frame[name] = _as_meant(values, labels, name in table.ordered) if complete else values
    notes = {VALUE_LABELS: kept, MISSING_LABELS: removed}
    frame.attrs |= {key: {k: v for k, v in own.items() if v} for key, own in notes.items()}
    return frame


def _as_meant(values: pd.Series, labels: Codebook, ordered: bool) -> pd.Series:
    texts = [labels[code] for code in sorted(labels)]
    arms = [Arm.of(code, labels) for code in sorted(labels)]
    if len(texts) == 2 and second_is_treated(*arms) is False:
        return values.map(labels).astype(pd.CategoricalDtype(texts[::-1], ordered=True))
    if len(texts) > 2:
        counted = sum(states_its_code(*pair) for pair in labels.items()) > len(labels) / 2
        return values.astype(pd.CategoricalDtype(sorted(labels), ordered or counted))
    return values
