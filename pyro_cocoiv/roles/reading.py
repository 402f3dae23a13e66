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
from pyro_cocoiv.roles.model import RoleModel
from pyro_cocoiv.roles.posterior import Draws, RolePosterior
from pyro_cocoiv.roles.terms import Split

Verdict = Literal["identified", "unconfirmed", "ambiguous", "no_instrument", "unchecked"]

_SETTLED = LEVEL
_DOUBT = 0.05
_Z = normal_point(LEVEL)
# A reading is the clear best if it holds this much of the posterior that has an instrument.
_CLEAR_LEAD = 0.75
# A table that is less likely than this to have an instrument has no reading worth an estimate.
_WORTH_READING = 0.1
# Unless some column is this likely to move the treatment, the treatment looks randomised.
_MOVES = 0.9
# Effects within this many standard errors of one instrument's estimate count as agreeing.
_AGREEMENT = 3.0
# Leaving out an instrument costs precision, while taking in a control costs truth.
_INCLUDED = 0.7
# These choose only the words. A few columns suggest a common cause if each is this predictable.
_FEW_TIED, _MANY_TIED, _TIED = 4, 10, 0.05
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
    question = model.question
    reading = _read(unnamed := RolePosterior(model, question.believed))
    if not question.instruments:
        return reading
    # A declared instrument cannot vouch for the columns that it is correlated with.
    tied = (block for block in model.dependence.blocks if question.instruments.intersection(block))
    named = {**question.believed, **dict.fromkeys(question.instruments, 1.0)}
    draws = RolePosterior(model, named, frozenset().union(*tied), unnamed).sample()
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

    interval = _credible(reading.draws, level) if bounded else reading.interval
    return replace(
        reading, interval=interval, explanations=tuple(map(stretched, reading.explanations))
    )


def _read(posterior: RolePosterior) -> Reading:
    model, draws = posterior.model, posterior.sample()
    some, question, probability = draws.sources > 0, model.question, draws.probability
    doubt, modes = float(1 - some.mean()), _modes(model, draws)
    relevant = bool((model.relevant > _MOVES).any())
    if not modes or doubt > (1 - _WORTH_READING if relevant and not model.listed else 0.5):
        reason = _no_instrument(model) + _tied(model)
        return Reading(probability, "no_instrument", reason, (), doubt, (-inf, inf), draws)

    leading, agrees = modes[0]
    roles = np.isin(np.arange(len(probability)), list(leading.instruments))
    sources = int(model.count_sources(roles[None])[0])
    verdict: Verdict = "ambiguous"
    if sources > 1 and np.mean(agrees & (draws.sources > 1)) >= _SETTLED:
        # Listing candidates makes some valid group likely, but only the table can confirm one.
        verdict = "unconfirmed" if model.listed and posterior.log_evidence <= 0 else "identified"
    elif leading.probability >= _CLEAR_LEAD * some.mean() and not (model.listed and sources > 1):
        verdict = "unconfirmed"
    # Without an instrument nothing bounds the effect, and a lone source cannot show that it is one.
    vouched = np.mean(draws.sources > 1) >= _SETTLED or posterior.prior_none <= _DOUBT
    return Reading(
        instrument_probability=probability,
        verdict=verdict,
        reason=_reason(question, verdict, leading, sources, doubt) + _tied(model),
        explanations=tuple(explanation for explanation, _ in modes),
        no_instrument=doubt,
        interval=_credible(draws, LEVEL) if vouched else (-inf, inf),
        draws=draws,
    )


def _modes(model: RoleModel, draws: Draws) -> list[tuple[Explanation, Mask]]:
    """Peel modes off the draws, sharpest first, so that a vague one cannot absorb a rival."""
    cells = np.rint(draws.place / model.grid.step).astype(int) + model.grid.cells
    remaining, found = draws.sources > 0, dict[Split, Mask]()
    for _ in range(2 * _MAX_EXPLANATIONS):
        if remaining.mean() < _NEGLIGIBLE:
            break
        peak = np.abs(cells - np.bincount(cells[remaining]).argmax()) <= 1
        agrees = remaining & peak
        # The peak has few draws, so the split is chosen again from all that agree with it.
        for _ in range(2):
            split = _usual_split(draws, agrees)
            strength = np.mean([own.strength for own in model.directions if own.columns <= split])
            offset = draws.place - np.median(draws.place[agrees])
            close = np.abs(offset) * np.sqrt(strength) < _AGREEMENT
            agrees = remaining & (peak | close) & draws.instruments[:, sorted(split)].any(axis=1)
        split = _usual_split(draws, agrees)
        found[split] = found.get(split, False) | agrees
        remaining = remaining & ~agrees

    effects = model.form.effect(model.grid.bias)
    modes = []
    for split, agrees in sorted(found.items(), key=lambda item: -item[1].sum()):
        low, middle, high = _quantiles(effects, model.given(split))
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


def _credible(draws: Draws, level: float) -> Interval:
    """The range of this share of the draws, nearest their median. Those with no instrument miss.

    Unlike a central interval it leaves out a faint rival, and unlike the shortest it is nested.
    """
    effects, count = draws.effect[draws.sources > 0], round(level * len(draws.effect))
    if count > len(effects):
        return -inf, inf
    nearest = effects[np.abs(effects - np.median(effects)).argsort()[:count]]
    return float(nearest.min()), float(nearest.max())


def _tied(model: RoleModel) -> str:
    """Advice for a table whose open columns nearly all depend on each other."""
    sizes = [len(block) for block in model.dependence.blocks]
    if model.question.grouping.absorb or max(sizes, default=0) < max(_FEW_TIED, 0.9 * sum(sizes)):
        return ""
    if max(sizes) < _MANY_TIED:
        lines = model.form.straight()
        each = [lines.within(own.columns) for own in model.directions]
        if lines.predictability(each).min() < _TIED:
            return ""
    return (
        f" {max(sizes)} columns all depend on each other. If related rows or a group such as a "
        "family, a site or a year ties them, name that column in absorb=."
    )


def _no_instrument(model: RoleModel) -> str:
    question, moving = model.question, model.moves > _MOVES
    if moving.any() and model.listed:
        return "No group of the candidates agrees on one effect by more than chance would give."
    if moving.any():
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
    elif question.candidates and sources > 1:
        text = (
            f"{sources} of the candidates ({names}) agree on one effect, but so few could by "
            "chance. The interval holds only if some group of the candidates is valid."
        )
    else:
        noun = "is an instrument" if len(leading.instruments) == 1 else "are instruments"
        text = f"The best reading of the table is that {names} {noun}. " + (
            "They agree on an effect, but too loosely to rule out a coincidence."
            if sources > 1
            else "Nothing independent backs it up, and a confounder could look the same."
        )
    if doubt > 0.5:
        return f"{text} More likely ({doubt:.0%}) there is no instrument."
    in_doubt = question.candidates and doubt > _DOUBT
    return f"{text} There may be no valid candidate ({doubt:.0%})." if in_doubt else text
