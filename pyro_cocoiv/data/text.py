"""What a text column means: yes and no, numbers, dates or labels."""

from collections.abc import Hashable

import pandas as pd

from pyro_cocoiv.errors import InputError

_GAPS = ["", "na", "n/a", "#n/a", "nan", "null", "<na>", "."]
_TRUTH = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0}
_DECORATED_NUMBER = r"[-+−(]?\s*[$€£¥₹]?\s*[-−]?[\d.,'’\s]*\d\s*[$€£¥₹%]?\)?-?"
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[t ].*)?"
_OTHER_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?: .*)?|.*[a-z]{3}.*\d,? \d{4}|\d+.[a-z]{3,9}.\d+"


def text_values(name: Hashable, text: pd.Series) -> pd.Series:
    """Read a column of strings as float64 where it holds quantities, and as labels otherwise.

    Surrounding spaces and letter case do not distinguish values. A quantity that cannot be read
    for certain is refused, because as a set of labels it would give a wrong answer in silence.
    """
    folded = text.astype("string").str.strip().str.casefold()
    folded = folded.mask(folded.isin(_GAPS))
    present = folded.dropna()
    if present.isin(_TRUTH).all():
        return folded.map(_TRUTH).astype(float)
    numbers = pd.to_numeric(present, errors="coerce")
    if numbers.notna().all():
        return numbers.astype(float).reindex(text.index)
    if present.str.fullmatch(_ISO_DATE).all():
        dates = pd.to_datetime(folded.str.upper(), format="ISO8601", utc=True, errors="coerce")
        if dates.count() == len(present):
            return (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    if present.str.fullmatch(_OTHER_DATE).mean() > 0.5:
        raise InputError(
            f"Column {name!r} holds dates such as {text[present.index[0]]!r}, which can be read "
            "in more than one way. Write them as 2024-01-31, or leave the column out."
        )
    if (numbers.notna() | present.str.fullmatch(_DECORATED_NUMBER)).mean() > 0.5:
        row = int(numbers.index[numbers.isna()][0])
        raise InputError(
            f"Column {name!r} holds numbers, but {text[row]!r} in data row {row + 1} is not a "
            "plain number. Use a decimal point, and no units, words or thousands separators."
        )
    return folded.astype(object).where(folded.notna())
