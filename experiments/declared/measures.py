"""What the simulated and the real tables both measure of an answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from experiments.runner import Record
from pyro_cocoiv import Effect, InputError, screen


def effects(answer: Any, treatments: Sequence[str], using: str = "both") -> dict[str, Effect]:
    """The effect of each treatment, from a fit or a screening."""
    if len(treatments) == 1:
        return {treatments[0]: answer.effect(using=using)}
    return {name: answer.effect(treatment=name, using=using) for name in treatments}


def covers(effect: Effect, truth: float) -> bool:
    """Whether one of the set's pieces holds the truth."""
    return any(low <= truth <= high for low, high in effect.confidence_set)


def length(effect: Effect) -> float:
    """The distance between the interval's ends, which may be infinite."""
    return effect.interval[1] - effect.interval[0]


def bounded(effect: Effect) -> bool:
    """Whether both of the interval's ends are finite."""
    return bool(np.isfinite(effect.interval).all())


def instability(question: dict[str, Any]) -> Record:
    """The largest move of an estimate or an interval's end, in standard errors.

    ``by_seed`` is under another seed, and ``by_order`` is with the rows shuffled. Both are NaN
    if the table is refused.
    """
    treatments = np.atleast_1d(question["treatment"]).tolist()

    def screened(**changes: Any) -> list[Effect]:
        return list(effects(screen(**question | changes, progress=False), treatments).values())

    try:
        first = screened(seed=0)
    except InputError:
        return {"by_seed": np.nan, "by_order": np.nan}
    shuffled = question["frame"].sample(frac=1, random_state=0, ignore_index=True)
    return {
        "by_seed": max(map(_move, first, screened(seed=1))),
        "by_order": max(map(_move, first, screened(seed=0, frame=shuffled))),
    }


def _move(first: Effect, second: Effect) -> float:
    before, after = (np.array([e.estimate or 0.0, *e.interval]) for e in (first, second))
    # Two ends at infinity have not moved, though their difference is NaN.
    moved = before != after
    return float(np.abs(after[moved] - before[moved]).max(initial=0) / (first.std_error or 1.0))
