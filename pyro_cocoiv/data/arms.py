"""Which of a binary column's two values is the treated arm, or the event.

The first of these that applies decides: a plain yes and no; codes of 0 and 1; a category's stated
order; and labels that name a control, a treatment or each other's negation. The alphabet
never does.
"""

import re
import unicodedata
from dataclasses import dataclass, replace

import pandas as pd

from pyro_cocoiv.data.columns import Column, label
from pyro_cocoiv.data.labels import Codebook, leading_code, wording
from pyro_cocoiv.data.spellings import as_category
from pyro_cocoiv.errors import InputError

_YES = re.compile(r"(yes|true|ja|oui|s[iíì]|sim|tak)([,:(].*| [-–(].*)?|y|t")
_NO = re.compile(r"(no|false|nein|non|nee|nej|nei|nie|n[aã]o)([,:(].*| [-–(].*)?|n|f")
# These match a whole label, since "No-till" and "Pest control" are treatments.
_OFF = re.compile(
    r"no|none|nothing|never|false|off|absent|negative|fail(ed|ure)?|untreated|unexposed"
    r"|(no|not|non|never|without) (treatment|treated|intervention|exposed|program(me)?)"
    r"|((pure|active|placebo|wait ?list) )?controls?|ctrl|comparison|placebo|sham|baseline"
    r"|wait(ing)? ?list|usual care|standard of care|(treatment|care|business) as usual|tau"
    r"|nein|kontrolle|kontrollgruppe"
)
_ON = re.compile(
    r"yes|true|on|present|positive|success|pass(ed)?|high"
    r"|treat(ed|ment)?|intervention|experimental|exposed"
)
# Often a control, but too often not to go against the order that the values came in.
_USUAL = re.compile(r"(standard|conventional|traditional|usual|regular)( \w+)?|status quo")
_NEGATION = re.compile(r"\b(?:(?:did|do|does|has|have|is|was) ?n[o']?t|not?|non|never|without) ")
_PREFIXES = "un", "non", "non-", "in", "dis"
_FILLERS = re.compile(r" (group|arm|condition)$|^(the|with|ever) ")
_AMOUNT = re.compile(r"([$€£]?)(-?\d+(?:\.\d+)?)([^\d.,]*)")


@dataclass(frozen=True)
class Arm:
    """One of the two values: its number, if it has one, and its words, which may be empty."""

    code: float | None
    text: str

    @classmethod
    def of(cls, value: object, codebook: Codebook) -> "Arm":
        """The arm of a cell, given the file's labels for its column's codes."""
        if isinstance(value, str):
            return cls(leading_code(value), wording(value))
        if not (pd.api.types.is_number(value) or pd.api.types.is_bool(value)):
            return cls(None, "")
        code = float(value)  # type: ignore[arg-type]
        return cls(code, wording(codebook.get(code, "")))


def second_is_treated(
    first: Arm, second: Arm, *, listed: bool = True, stated: bool = False
) -> bool | None:
    """Whether the second arm is the treated one, or None if nothing says.

    ``listed`` arms are in the order of their codes or categories, and that order is ``stated`` if
    somebody chose it. Otherwise they are in the order of the alphabet.
    """
    for answer, (low, high) in ((True, (first, second)), (False, (second, first))):
        if _NO.fullmatch(low.text) and _YES.fullmatch(high.text):
            return answer
    if {first.code, second.code} == {0, 1}:
        return second.code == 1
    if stated or not (first.text or second.text):
        return True
    low_text, high_text = (_FILLERS.sub("", arm.text) for arm in (first, second))
    if lead := _treatedness(high_text, low_text) - _treatedness(low_text, high_text):
        return lead > 0
    amounts = [_AMOUNT.fullmatch(arm.text or label(arm.code or 0.0)) for arm in (first, second)]
    if amounts[0] and amounts[1] and amounts[0].group(1, 3) == amounts[1].group(1, 3):
        return float(amounts[1][2]) > float(amounts[0][2])
    confirmed = listed and _USUAL.fullmatch(low_text) and not _USUAL.fullmatch(high_text)
    return True if confirmed else None


def with_arms(part: str, column: Column, values: pd.Series, codebook: Codebook) -> Column:
    """A binary column with its treated arm second, and both arms named in the table's words.

    Raises
    ------
    InputError
        If nothing says which arm that is. ``part`` is "treatment" or "outcome".
    """
    second = column.encode(values)[:, 0] > 0
    cells = [values[rows].value_counts().index[0] for rows in (~second, second)]
    names = [_name(cell, level, codebook) for cell, level in zip(cells, column.levels, strict=True)]
    # Text that reads as numbers, dates or truth values is those, whatever its spelling.
    arms = [
        Arm.of(cell if column.has_labels else level, codebook)
        for cell, level in zip(cells, column.levels, strict=True)
    ]
    order, category = [0, 1], isinstance(values.dtype, pd.CategoricalDtype)
    if category:
        order.sort(key=lambda k: values.cat.categories.get_loc(cells[k]))
    # A level added after sorted ones, such as "(Missing)", says nothing of their order.
    stated = category and (values.cat.ordered or not _sorted(pd.Index([cells[k] for k in order])))
    listed = category or not column.has_labels
    later = second_is_treated(*(arms[k] for k in order), listed=listed, stated=bool(stated))
    if later is None:
        meaning, flag = ("treated", "treated") if part == "treatment" else ("the event", "event")
        raise InputError(
            f"The {part} {column.name!r} is {names[0]!r} or {names[1]!r}, and nothing says which "
            f"counts as {meaning}. Code that one as 1 and the other as 0, or put it last in an "
            f"ordered category. On the command line, name it with --{flag}."
        )
    order = order if later else order[::-1]
    return replace(
        column, levels=tuple(column.levels[k] for k in order), arms=tuple(names[k] for k in order)
    )


def with_last(values: pd.Series, wanted: str, codebook: Codebook) -> pd.Series:
    """A column as an ordered category that ends with the ``wanted`` label or code.

    Raises
    ------
    InputError
        If it has no such value, or if its values outrank any order and say otherwise.
    """
    category = as_category(values).cat.remove_unused_categories()
    cells = list(category.cat.categories)
    spelt = [
        [cell.strip()] if isinstance(cell, str) else [codebook.get(cell), str(cell), f"{cell:g}"]
        for cell in cells
    ]
    found = [k for k, own in enumerate(spelt) if wanted in own] or [
        k for k, own in enumerate(spelt) if wanted.casefold() in (str(n).casefold() for n in own)
    ]
    if len(found) != 1:
        shown = ", ".join(repr(own[0] or own[-1]) for own in spelt[:4])
        raise InputError(f"Column {values.name!r} has no value {wanted!r}. It has {shown}.")
    last = cells.pop(found[0])
    for other in cells:
        if not second_is_treated(Arm.of(other, codebook), Arm.of(last, codebook), stated=True):
            raise InputError(
                f"Column {values.name!r} is yes and no, or 0 and 1, so {wanted!r} cannot be the "
                "one that counts. Its effect is the other's with the sign reversed."
            )
    return category.cat.reorder_categories([*cells, last], ordered=True)


def _name(cell: object, level: float | str, codebook: Codebook) -> str:
    if isinstance(cell, str):
        return cell.strip()
    return f"{codebook[float(level)]} ({label(level)})" if level in codebook else label(level)


def _sorted(categories: pd.Index) -> bool:
    """Whether categories are in an order that pandas or R would give them by default."""
    if categories.is_monotonic_increasing or categories.inferred_type != "string":
        return categories.is_monotonic_increasing
    # R sorts as a dictionary does, with or without regard to spaces and punctuation.
    plain = [unicodedata.normalize("NFKD", name.casefold()) for name in categories]
    keys = [[re.sub(skipped, "", name) for name in plain] for skipped in ("[\u0300-\u036f]", r"\W")]
    return any(own == sorted(own) for own in keys)


def _treatedness(own: str, other: str) -> int:
    """1 if a label names the treated arm, −1 if it names the other, and 0 if it does not say."""
    if _OFF.fullmatch(own.replace("-", " ")) or _negates(own, other):
        return -1
    # Beside "New treatment", "Treatment" may be either.
    return int(bool(_ON.fullmatch(own)) and not any(map(_ON.fullmatch, other.split())))


def _negates(own: str, other: str) -> bool:
    """Whether a label is the other with "not" or the like, as "Didn't attend" is of "Attended"."""
    if any(own == prefix + other for prefix in _PREFIXES):
        return True
    rest, count = _NEGATION.subn("", own)
    stems = [[word[:4] for word in text.split()] for text in (rest, other)]
    return count == 1 and stems[0] == stems[1]
