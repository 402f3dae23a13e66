"""Read the posterior over splits as a few rival explanations of the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.estimators.intervals import MISS_RATE
from pyro_cocoiv.regression.linalg import Array, Mask
from pyro_cocoiv.roles import doubts
from pyro_cocoiv.roles.blocks import Dependence
from pyro_cocoiv.roles.reduced_form import reduced_form
from pyro_cocoiv.roles.search import Joint, Search
from pyro_cocoiv.roles.sources import Split
from pyro_cocoiv.roles.terms import Term

IDENTIFIED = 0.95
# Effects within this many 95% half-widths of a split's estimate count as agreeing with it.
_AGREEMENT = 2.0
_MAX_EXPLANATIONS = 8
_NEGLIGIBLE = 0.005
_CENTRAL = [MISS_RATE / 2, 0.5, 1 - MISS_RATE / 2]


@dataclass(frozen=True)
class Explanation:
    """One effect that the data allow, in encoded units, and the instruments that give it.

    Attributes
    ----------
    probability
        The posterior mass of all the splits that agree on this effect.
    estimate, interval
        The median and 95% interval, given these instruments.
    pooled_interval
        The same over all the splits that agree, widened towards 95% of the whole posterior.
    sources
        How many independent blocks the instruments come from.
    """

    instruments: Split
    probability: float
    estimate: float
    interval: tuple[float, float]
    pooled_interval: tuple[float, float]
    sources: int


@dataclass(frozen=True)
class RolePosterior:
    """What the data say about each column's role.

    Attributes
    ----------
    instrument_probability
        By covariate, given any declared roles.
    explanations, no_instrument, interval
        The rival effects from likeliest down, the probability that no column is an instrument,
        and the effect's central 95% interval. These ignore declared instruments, to check them.
    relevant
        Whether any column that may be an instrument moves the treatment.
    """

    instrument_probability: Array
    explanations: tuple[Explanation, ...]
    no_instrument: float
    interval: tuple[float, float]
    relevant: bool


def infer_roles(study: Study, dependence: Dependence, terms: Sequence[Term]) -> RolePosterior:
    """The posterior over splits, for an outcome that is linear in the treatment."""
    search = Search(reduced_form(study, terms), dependence, study.instruments)
    joint = _with_doubts(study, search, search.joint())
    probability = np.zeros(len(study.schema.covariates))
    for splits, table in (search.joint(study.instruments) if study.instruments else joint).splits:
        for split, mass in zip(splits, table.sum(axis=1), strict=True):
            probability[list(split)] += mass
    probability[list(study.instruments)] = 1.0
    low, high = _quantiles(search.form.effect(search.bias), joint.some + joint.none, _CENTRAL[::2])
    return RolePosterior(
        instrument_probability=probability.clip(0, 1),
        explanations=_explanations(search, joint),
        no_instrument=float(joint.none.sum()),
        interval=(low, high),
        relevant=bool(search.groups),
    )


def _with_doubts(study: Study, search: Search, joint: Joint) -> Joint:
    """Raise the probability of no instrument to what the leading split's pattern calls for."""
    if not search.groups or joint.none.sum() > 0.5:
        return joint
    split = _likeliest_split(joint, joint.some == joint.some.max())
    sources = [source for group in search.groups for source in group.active(split)]
    doubt = doubts.entangled(sources, split)
    # Where a rival already contests the block, the answer allows for its being invalid.
    if any(mode.probability >= IDENTIFIED for mode in _explanations(search, joint)):
        doubt = max(doubt, doubts.proxy_like(study, search.form.terms, sources, split))
    if joint.none.sum() >= doubt:
        return joint
    kept = (1 - doubt) / joint.some.sum()
    splits = [(splits, kept * table) for splits, table in joint.splits]
    return Joint(kept * joint.some, doubt * search.given(frozenset()), splits)


def _explanations(search: Search, joint: Joint) -> tuple[Explanation, ...]:
    """Peel modes off the posterior, sharpest first, so that a vague one cannot absorb a rival."""
    effects = search.form.effect(search.bias)
    remaining = joint.some.copy()
    found: dict[Split, Array] = {}
    for _ in range(2 * _MAX_EXPLANATIONS):
        if remaining.sum() < _NEGLIGIBLE:
            break
        peak = np.arange(len(effects)) == remaining.argmax()
        split = _likeliest_split(joint, peak)
        low, middle, high = _quantiles(effects, search.given(split), _CENTRAL)
        agrees = peak | (
            (effects > middle - _AGREEMENT * (middle - low))
            & (effects < middle + _AGREEMENT * (high - middle))
        )
        found[split] = found.get(split, 0.0) + remaining * agrees
        remaining[agrees] = 0.0

    explanations = []
    for split, mass in sorted(found.items(), key=lambda item: -item[1].sum()):
        low, middle, high = _quantiles(effects, search.given(split), _CENTRAL)
        tail = max(0.01, (1 - (1 - MISS_RATE) / mass.sum()) / 2)
        pooled_low, pooled_high = _quantiles(effects, mass, [tail, 1 - tail])
        sources = sum(len(group.active(split)) for group in search.groups)
        explanations.append(
            Explanation(
                split, float(mass.sum()), middle, (low, high), (pooled_low, pooled_high), sources
            )
        )
    return tuple(e for e in explanations[:_MAX_EXPLANATIONS] if e.probability >= _NEGLIGIBLE)


def _likeliest_split(joint: Joint, biases: Mask) -> Split:
    """Each group's likeliest split at these biases, with at least one instrument overall."""
    total = joint.some[biases].sum()
    best, margins = [], []
    for splits, table in joint.splits:
        mass = table[:, biases].sum(axis=1)
        best.append(splits[int(mass.argmax())])
        margins.append(mass.max() - (total - mass.sum()))
    chosen = [split for split, margin in zip(best, margins, strict=True) if margin > 0]
    return frozenset().union(*chosen) or best[int(np.argmax(margins))]


def _quantiles(effects: Array, mass: Array, levels: ArrayLike) -> list[float]:
    """Quantiles of a distribution on the grid, along which the effect falls."""
    cumulative = (np.cumsum(mass[::-1]) - mass[::-1] / 2) / mass.sum()
    return list(map(float, np.interp(np.asarray(levels, float), cumulative, effects[::-1])))
