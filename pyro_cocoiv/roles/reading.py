"""Read the posterior as a few rival explanations, and say how far the table settles them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Literal

import numpy as np

from pyro_cocoiv.data.question import Question
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.regression.intervals import LEVEL, Interval, central, normal_point
from pyro_cocoiv.regression.linalg import Array, Mask
from pyro_cocoiv.roles.posterior import Draws, RoleModel, RolePosterior
from pyro_cocoiv.roles.terms import Split

Verdict = Literal["identified", "unconfirmed", "ambiguous", "no_instrument", "unchecked"]

_SETTLED = LEVEL
_DOUBT = 0.05
_Z = normal_point(LEVEL)
# A reading is the clear best if it holds this much of the posterior that has an instrument.
_CLEAR_LEAD = 0.75
# A table in which no column is this likely has no reading worth an estimate.
_WORTH_READING = 0.15
# Effects within this many 95% half-widths of a split's estimate count as agreeing with it.
_AGREEMENT = 2.0
# Leaving out an instrument costs precision, while taking in a control costs truth.
_INCLUDED = 0.75
_MAX_EXPLANATIONS = 8
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Explanation:
    """One effect that the data allow, in encoded units, and the instruments that give it.

    Attributes
    ----------
    probability
        The posterior mass of the splits that share one of these columns and agree on the effect.
    estimate, interval
        The median and 95% interval, given these instruments.
    """

    instruments: Split
    probability: float
    estimate: float
    interval: Interval


@dataclass(frozen=True)
class Reading:
    """What the data say about each column's role.

    Attributes
    ----------
    instrument_probability
        By covariate, given any declared instruments. The rest ignores them, to check them.
    explanations
        The rival effects, from likeliest down.
    interval
        Holds the effect with probability 95%, whatever the roles are.
    draws
        Of the roles and the effect, given any declared instruments. None if none were weighed.
    """

    instrument_probability: Array
    verdict: Verdict
    reason: str
    explanations: tuple[Explanation, ...]
    no_instrument: float
    interval: Interval
    draws: Draws | None


def read(model: RoleModel) -> Reading:
    """The verdict of the posterior, for an outcome that is linear in the treatment."""
    question, eligible = model.question, model.relevance.columns
    reading = _read(RolePosterior(model, question.believed, eligible | question.instruments))
    if not question.instruments:
        return reading
    draws = _given_declared(model)
    probability = draws.probability.copy()
    probability[list(question.instruments)] = 1.0
    return replace(reading, instrument_probability=probability, draws=draws)


def at_level(reading: Reading, level: float) -> Reading:
    """The same reading, with its intervals at another level."""
    if level == LEVEL or reading.draws is None:
        return reading
    stretch, bounded = normal_point(level) / _Z, np.isfinite(reading.interval).all()

    def stretched(own: Explanation) -> Explanation:
        low, high = (own.estimate + stretch * (end - own.estimate) for end in own.interval)
        return replace(own, interval=(low, high))

    interval = _shortest(reading.draws, level) if bounded else reading.interval
    return replace(
        reading, interval=interval, explanations=tuple(map(stretched, reading.explanations))
    )


def _given_declared(model: RoleModel) -> Draws:
    """Draws of the roles, given any declared instruments."""
    question = model.question
    # A declared instrument cannot vouch for the columns that it is correlated with.
    tied = (block for block in model.dependence.blocks if question.instruments.intersection(block))
    named = {**question.believed, **dict.fromkeys(question.instruments, 1.0)}
    return RolePosterior(model, named, model.relevance.columns.difference(*tied)).sample()


def _read(posterior: RolePosterior) -> Reading:
    draws, question = posterior.sample(), posterior.model.question
    some = draws.sources > 0
    doubt, modes = float(1 - some.mean()), _modes(posterior, draws)
    if not modes or (doubt > 0.5 and draws.probability.max() < _WORTH_READING):
        reason = _no_instrument(question, relevant=bool(posterior.groups))
        return Reading(draws.probability, "no_instrument", reason, (), doubt, (-inf, inf), draws)

    leading, agrees = modes[0]
    roles = np.isin(np.arange(len(draws.probability)), list(leading.instruments))
    sources = int(posterior.count_sources(roles[None])[0])
    verdict: Verdict = "ambiguous"
    if sources > 1 and np.mean(agrees & (draws.sources > 1)) >= _SETTLED:
        verdict = "identified"
    elif leading.probability >= _CLEAR_LEAD * some.mean() and not (
        question.candidates and sources > 1
    ):
        verdict = "unconfirmed"
    # Without an instrument nothing bounds the effect, and a lone source cannot show that it is one.
    vouched = np.mean(draws.sources > 1) >= _SETTLED or posterior.prior.no_instrument <= _DOUBT
    bounded = vouched and doubt <= _DOUBT
    return Reading(
        instrument_probability=draws.probability,
        verdict=verdict,
        reason=_reason(question, verdict, leading, sources, doubt),
        explanations=tuple(explanation for explanation, _ in modes),
        no_instrument=doubt,
        interval=_shortest(draws, LEVEL) if bounded else (-inf, inf),
        draws=draws,
    )


def _modes(posterior: RolePosterior, draws: Draws) -> list[tuple[Explanation, Mask]]:
    """Peel modes off the draws, sharpest first, so that a vague one cannot absorb a rival."""
    effects = posterior.model.form.effect(posterior.model.bias)
    remaining = draws.sources > 0
    found: dict[Split, Mask] = {}
    for _ in range(2 * _MAX_EXPLANATIONS):
        if remaining.mean() < _NEGLIGIBLE:
            break
        peak = np.abs(draws.cell - np.bincount(draws.cell[remaining]).argmax()) <= 1
        agrees = remaining & peak
        # The peak has few draws, so the split is chosen again from all that agree with it.
        for _ in range(2):
            split = _usual_split(draws, agrees)
            low, middle, high = _quantiles(effects, posterior.given(split))
            offset = effects[draws.cell] - middle
            slack = _Z * np.std((draws.effect - effects[draws.cell])[agrees])
            reach = np.hypot(np.where(offset > 0, high, low) - middle, slack)
            overlaps = draws.instruments[:, sorted(split)].any(axis=1)
            agrees = remaining & overlaps & (peak | (np.abs(offset) < _AGREEMENT * reach))
        split = _usual_split(draws, agrees)
        found[split] = found.get(split, False) | agrees
        remaining = remaining & ~agrees

    modes = []
    for split, agrees in sorted(found.items(), key=lambda item: -item[1].sum()):
        low, middle, high = _quantiles(effects, posterior.given(split))
        modes.append((Explanation(split, float(agrees.mean()), middle, (low, high)), agrees))
    return [mode for mode in modes[:_MAX_EXPLANATIONS] if mode[0].probability >= _NEGLIGIBLE]


def _usual_split(draws: Draws, among: Mask) -> Split:
    """The columns that are instruments in nearly all these draws, or else the one most often so."""
    share = draws.instruments[among].mean(axis=0)
    return frozenset(np.flatnonzero((share > _INCLUDED) | (share == share.max())).tolist())


def _quantiles(effects: Array, mass: Array) -> Sequence[float]:
    """The 95% interval and median of a distribution on the grid, along which the effect falls."""
    cumulative = np.cumsum(mass[::-1]) - mass[::-1] / 2
    return np.interp(central(LEVEL), cumulative, effects[::-1]).tolist()


def _shortest(draws: Draws, level: float) -> Interval:
    """The shortest interval that holds this share of the draws. Those with no instrument miss."""
    ordered, inside = np.sort(draws.effect[draws.sources > 0]), round(level * len(draws.effect))
    if inside > len(ordered):
        return -inf, inf
    start = int(np.argmin(ordered[inside - 1 :] - ordered[: len(ordered) - inside + 1]))
    return float(ordered[start]), float(ordered[start + inside - 1])


def _no_instrument(question: Question, relevant: bool) -> str:
    if relevant:
        return (
            "No column stands out as an instrument. Those that move the treatment seem to reach "
            "the outcome another way too, or are closely tied to the other columns."
        )
    if question.controls or question.candidates or question.believed:
        return "No column that could be an instrument moves the treatment by more than chance."
    return (
        "No column moves the treatment by more than chance, so it looks randomised. If you know "
        "that it was, it needs no instrument, and adjusted OLS may be the answer."
    )


def _reason(
    question: Question, verdict: Verdict, leading: Explanation, sources: int, doubt: float
) -> str:
    names = listed(question.names(leading.instruments))
    if verdict == "identified":
        if question.candidates:
            return f"{sources} of the candidates ({names}) agree on one effect."
        return f"{names} agree on one effect, and give {sources} independent checks of it."
    if verdict == "ambiguous":
        text = f"No one choice of instruments stands out. The estimate rests on {names}."
    else:
        noun = "is an instrument" if len(leading.instruments) == 1 else "are instruments"
        text = f"The best reading of the table is that {names} {noun}. " + (
            "They agree on an effect, but too loosely to rule out a coincidence."
            if sources > 1
            else "Nothing independent backs it up, and a confounder could look the same."
        )
    return text + (f" More likely ({doubt:.0%}) there is no instrument." if doubt > 0.5 else "")
