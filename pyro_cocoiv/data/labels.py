"""What a label says: its words, any code in front of them, and whether it is no answer."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from pyro_cocoiv.regression.linalg import Array

# A column's value labels, by code.
Codebook = Mapping[float, str]

_NO_ANSWER = re.compile(
    r"refus(ed|al)( to answer)?|(do(es)? ?n[o']?t|didn'?t) know|dk|(can ?n[o']?t) (choose|say)"
    r"|(not |in)applicable|does not apply|n\.?a\.?|iap|niu|not in universe|unknown"
    r"|(system |user )?missing( values?| data)?|no (answer|response|data)|(item )?non-?response"
    r"|not (answered|asked|ascertained|stated|reported|available|known)|((valid|legitimate) )?skip"
    r"|(declined|prefers? not) to (answer|say)|keine angabe|weiss nicht|trifft nicht zu|verweigert"
    r"|ne sait pas|refus|no sabe|no contesta"
)
_HINTS_AT_NO_ANSWER = re.compile(
    r"refus|know|missing|applica|answer|respon[sd]|skip|invalid|univers"
)
_LEADING_CODE = re.compile(r"^(?:\[(-?\d+)\]|\((-?\d+)\)|(-?\d+)(?: ?[.:=)](?!\d)| - (?=\D))) ?")


def means_no_answer(label: str) -> bool:
    """Whether a label, or each of its alternatives, says that the value is missing."""
    text = wording(label).replace("n/a", "na")
    parts = [part.strip() for part in re.split(r"[/,;()]| or | - ", text) if part.strip()]
    return bool(parts) and all(_NO_ANSWER.fullmatch(part) for part in parts)


def doubtful_codes(values: Array, codebook: Codebook) -> list[float]:
    """The labelled codes that stand apart from a quantity, as codes for missing answers do.

    ``values`` are the distinct ones, in order. The ends of a scale adjoin the rest, and a zero or
    a top code is named for what it is.
    """
    labelled = np.isin(values, list(codebook))
    core = values[~labelled]
    if not len(core):
        runs = np.split(values, np.flatnonzero(np.diff(values) > np.median(np.diff(values))) + 1)
        core = max(runs, key=len)
    step = np.median(np.diff(core)) if len(core) > 1 else 1.0

    def doubtful(code: float) -> bool:
        label = codebook[code].casefold()
        if _HINTS_AT_NO_ANSWER.search(label) and (code < core[0] or code > core[-1]):
            return True
        apart = code < core[0] - step or code > core[-1] + step or code < 0 <= core[0]
        return bool(apart and code != 0 and not states_its_code(code, label))

    return [float(code) for code in values[labelled] if doubtful(code)]


def states_its_code(code: float, label: str) -> bool:
    """Whether a label repeats its code as a quantity, as "12 years" and "90 or more" do."""
    numbers: Sequence[str] = re.findall(r"-?\d+(?:\.\d+)?", wording(label).replace(",", ""))
    return code in map(float, numbers)


def wording(label: str) -> str:
    """The label in lower case, without a code in front such as "1. " or "[-9] "."""
    text = " ".join(label.casefold().replace("’", "'").replace("_", " ").split())
    return _LEADING_CODE.sub("", text).removesuffix(".")


def leading_code(label: str) -> float | None:
    """The code in front of a label, such as the 1 of "1. Drug", or the code that it is."""
    found = _LEADING_CODE.match(label.strip()) or re.fullmatch(r"(-?\d+)(?:\.0*)?", label.strip())
    return float(next(filter(None, found.groups()))) if found else None
