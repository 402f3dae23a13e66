"""What a text column means: yes and no, numbers, dates, durations or labels.

A quantity is read only if every usual convention that fits the whole column agrees on it.
Otherwise it is refused, because as a set of labels it would give a wrong answer in silence.
"""

from collections.abc import Hashable

import pandas as pd

from pyro_cocoiv.data.spellings import labels, normalised
from pyro_cocoiv.errors import InputError

_TRUTH = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0}
_CURRENCIES = "$€£¥₹"
_NUMBER_LIKE = rf"[-+(]?\s*[{_CURRENCIES}]?\s*-?[\d.,'’\s]*\d\s*[{_CURRENCIES}%]?\)?-?"
_DATE_LIKE = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?:[t ].*)?|[a-z]{3,9} \d+,? \d{4}|\d+[- ][a-z]{3,9}[- ]\d+"
)
_DURATION = r"(?:-?\d+ days?,? \+?)?\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def text_values(
    name: Hashable, text: pd.Series, *, exact: bool = False, quantities: bool = True
) -> pd.Series:
    """Read strings as float64 if they are yes and no, or ``quantities``, and else as labels.

    ``exact`` labels are kept as they are written.
    """
    distinct, text = normalised(text.drop_duplicates()), text.rename(name)
    if distinct.str.removesuffix(".").isin(_TRUTH).all():
        return normalised(text).str.removesuffix(".").map(_TRUTH).astype(float).reindex(text.index)
    # The rows matter only where some value could be a quantity.
    if not quantities or not any(map(_has_quantity, (distinct.head(), distinct))):
        return labels(text, exact)
    present = normalised(text)
    if (plain := pd.to_numeric(present, errors="coerce")).notna().all():
        return plain.astype(float).reindex(text.index)
    if _date_like(present):
        return _days(name, present).reindex(text.index)
    if present.str.fullmatch(_DURATION).all():
        whole = present.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        return (pd.to_timedelta(whole) / pd.Timedelta(days=1)).reindex(text.index)
    if (plain.notna() | present.str.fullmatch(_NUMBER_LIKE)).mean() <= 0.5:
        return labels(text, exact)
    if lists_options(text):
        return labels(text, exact)
    if found := number_readings(text):
        if len(found) == 2 and not found["."].equals(found[","]):
            raise ambiguous_mark(name, text, found)
        return found[min(found)]
    readings = [plain, *(_numbers(present, *marks) for marks in (".,", ",."))]
    row = int(max(readings, key=pd.Series.count).isna().idxmax())
    raise InputError(
        f"Column {name!r} holds numbers, but {text[row]!r} in data row {row + 1} is not a plain "
        "number. Correct it, or name it in missing=; if these are labels, declare the column "
        "categorical."
    )


def holds_dates(text: pd.Series) -> bool:
    """Whether a column of text is read as dates."""
    return _date_like(normalised(text.astype(object)))


def number_readings(text: pd.Series) -> dict[str, pd.Series]:
    """The column under each decimal mark that fits all of it, with thousands or one currency."""
    present = normalised(text)
    readings = {marks[0]: _numbers(present, *marks) for marks in (".,", ",.")}
    return {mark: own.reindex(text.index) for mark, own in readings.items() if own.notna().all()}


def ambiguous_mark(name: Hashable, text: pd.Series, readings: dict[str, pd.Series]) -> InputError:
    """The error for numbers that the two decimal marks read differently."""
    example = text[(readings["."] - readings[","]).abs() > 0].iloc[0]
    return InputError(
        f"In column {name!r}, the mark in {example!r} may separate decimals or thousands. Save the "
        "numbers with no thousands separator, in a comma-separated file with decimal points."
    )


def lists_options(text: pd.Series) -> bool:
    """Whether values like "1,2" are ticked boxes: rising, and each part also a value on its own."""
    values = set(normalised(text.drop_duplicates()))
    lists = [value.split(",") for value in values if "," in value]
    rising = all(
        all(part.isdecimal() and part in values for part in parts)
        and sorted(set(parts), key=int) == parts
        for parts in lists
    )
    # Steps of a half look the same, but always end in 5.
    return rising and any(parts[1:] != ["5"] for parts in lists)


def _has_quantity(present: pd.Series) -> bool:
    patterns = "|".join((_NUMBER_LIKE, _DATE_LIKE, _DURATION))
    plain = pd.to_numeric(present, errors="coerce").notna()
    return bool((plain | present.str.fullmatch(f"(?:{patterns})")).any())


def _date_like(present: pd.Series) -> bool:
    return bool(present.str.fullmatch(_DATE_LIKE).mean() > 0.5)


def _numbers(present: pd.Series, decimal: str, group: str) -> pd.Series:
    """Each value under one convention, or NaN where it does not fit."""
    if currency := next(
        (c for c in _CURRENCIES if present.str.contains(c, regex=False).any()), None
    ):
        present = present.str.replace(currency, "").str.strip()
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)"
    fits = present.str.fullmatch(rf"[-+]?{whole}(?:[{decimal}]\d*)?(?:e[-+]?\d+)?")
    digits = present.str.replace(f"[{group} '’]", "", regex=True).str.replace(decimal, ".")
    return pd.to_numeric(digits.where(fits), errors="coerce").astype(float)


def _days(name: Hashable, present: pd.Series) -> pd.Series:
    """Days since 1970."""
    spaced = present.str.replace(r"[-/., ]+", " ", regex=True)
    readings = [
        pd.to_datetime(spaced, format=form, utc=True, errors="coerce") for form in _DATE_FORMATS
    ]
    readings.append(
        pd.to_datetime(present.str.upper(), format="ISO8601", utc=True, errors="coerce")
    )
    days = [(dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1) for dates in readings]
    whole = [reading for reading in days if reading.notna().all()]
    if whole and all(reading.equals(whole[0]) for reading in whole):
        return whole[0]
    example = present[max(days, key=pd.Series.count).isna().idxmax()]
    raise InputError(
        f"Column {name!r} holds dates, but {example!r} cannot be read in just one way. Write them "
        "as 2024-01-31, or leave the column out."
    )
