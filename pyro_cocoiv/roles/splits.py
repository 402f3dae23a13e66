"""The prior over splits, given the covariates and the first stage.

It is a mixture of *scenarios*. In each, sources offer instruments independently, at odds of their
own, and at least one does. The first scenario's odds are all zero: it has no instrument.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.linalg import Array, log
from pyro_cocoiv.roles.blocks import Dependence
from pyro_cocoiv.roles.reduced_form import ReducedForm
from pyro_cocoiv.roles.terms import Split

# The share of sources that are valid is one of these, in proportion to its square. Low shares are
# covered by the scenario of a single source.
SHARES = (np.arange(10) + 0.5) / 10
# At odds this low, "at least one source" means exactly one.
_RARE = 1e-9
_TINY = 1e-100


@dataclass(frozen=True, eq=False)
class Source:
    """A block's ``units``, each of which takes one role: its columns, or itself if it is wide.

    Attributes
    ----------
    alone
        The weight of each set that could be the table's only instrument.
    edges
        A tree over the units. Each edge has the probability that its ends differ in role.
    odds
        Multiplies a scenario's odds that the source has instruments.
    """

    units: tuple[Split, ...]
    alone: Mapping[Split, float]
    edges: Sequence[tuple[Split, Split, float]] = ()
    odds: float = 1.0

    def chance(self, instruments: Split) -> float:
        """The probability of these instruments, given that the source has some among several."""
        if not self.edges:
            return 1.0
        differ = np.array([(a <= instruments) != (b <= instruments) for a, b, _ in self.edges])
        flips = np.array([flip for _, _, flip in self.edges])
        # The root is an instrument half of the time, and having none at all is ruled out.
        return float(np.prod(np.where(differ, flips, 1 - flips)) / (2 - np.prod(1 - flips)))


class SplitPrior:
    """Named columns have probabilities of their own. The scenarios are about all the others.

    Attributes
    ----------
    log_weights
        Each scenario's probability, over the total odds of its splits.
    """

    def __init__(
        self, sources: Sequence[Source], named: Mapping[Split, float], priors: Priors, listed: bool
    ) -> None:
        self.sources, self.named = sources, named
        self._source_of = {j: source for source in sources for unit in source.units for j in unit}
        weights = np.array([sum(source.alone.values()) for source in sources])
        self._alone_odds = _RARE / weights.sum() if sources else 0.0
        if listed:
            self._odds, chances = np.array([priors.plurality]), [0.0, 0.0, 1.0]
        else:
            some, one = 1 - priors.no_instrument, priors.one_source
            self._odds = SHARES / (1 - SHARES)
            chances = [1 - some, some * one, *some * (1 - one) * SHARES**2 / np.sum(SHARES**2)]
        if not sources:
            self.log_weights = log(np.eye(len(chances))[0])
            return
        several = np.log1p(np.outer([source.odds for source in sources], self._odds))
        growth = [np.log1p(self._alone_odds * weights).sum(), *several.sum(axis=0)]
        self.log_weights = log(np.array(chances)) - np.array([0.0, *log_expm1(np.array(growth))])

    @property
    def units(self) -> list[Split]:
        """Everything that may be an instrument."""
        return [*(unit for source in self.sources for unit in source.units), *self.named]

    @property
    def no_instrument(self) -> float:
        """The probability of the empty split."""
        return float(np.exp(self.log_weights[0]) * np.prod([1 - p for p in self.named.values()]))

    def unnamed(self, split: Split) -> Split:
        """The instruments that the scenarios account for."""
        return frozenset(split & self._source_of.keys())

    def log_odds(self, split: Split, among: Sequence[Split]) -> Array:
        """In each scenario, the factor of the prior that comes from the units ``among``."""
        named = ((unit, self.named[unit]) for unit in among if unit in self.named)
        fixed = sum(log(chance if unit <= split else 1 - chance) for unit, chance in named)
        total = np.full(len(self.log_weights), fixed, dtype=float)
        for source in dict.fromkeys(self._source_of[j] for j in sorted(self.unnamed(split))):
            own = split & frozenset().union(*source.units)
            alone = self._alone_odds * source.alone.get(own, 0.0)
            total += log([0.0, alone, *self._odds * source.odds * source.chance(own)])
        return total


def split_prior(
    form: ReducedForm,
    dependence: Dependence,
    eligible: Split,
    named: Mapping[int, float],
    priors: Priors,
    listed: bool,
) -> SplitPrior:
    """The prior when only ``eligible`` and ``named`` columns can be instruments.

    Columns that the user has ``listed`` as candidates are each a source, however they correlate.
    """
    sources, chances = [], dict[Split, float]()
    for block in map(frozenset, dependence.blocks):
        units = [block] if block in dependence.wide else [frozenset([j]) for j in sorted(block)]
        own = {u: max(named[j] for j in u & named.keys()) for u in units if u & named.keys()}
        chances |= own
        units = [unit for unit in units if unit & eligible and unit not in own]
        if listed:
            sources += [Source((unit,), {unit: 1.0}) for unit in units]
        elif units:
            sources.append(_source(form, dependence, block, units, priors))
    return SplitPrior(sources, chances, priors, listed)


def log_expm1(values: Array) -> Array:
    """log(exp(values) − 1), without overflow."""
    return values + log(-np.expm1(-values))


def _source(
    form: ReducedForm, dependence: Dependence, block: Split, units: list[Split], priors: Priors
) -> Source:
    def separable(first: Split, second: Split) -> float:
        information = dependence.information(sorted(first), sorted(second)) if second else 0.0
        return (1 + priors.independence * max(information, 0.0)) ** -2

    def share(columns: Split) -> float:
        statistic = form.strength(columns)
        return statistic / (statistic + form.units)

    # Columns that the rest of their block predicts well look like measurements of a hidden cause.
    apart = {unit: separable(unit, block - unit) for unit in units}
    odds, whole = float(np.mean(list(apart.values()))), frozenset().union(*units)
    alone = {unit: share(unit) ** priors.strength * apart[unit] + _TINY for unit in units}
    alone.setdefault(whole, (share(whole) / len(units)) ** priors.strength * odds + _TINY)
    flips = np.zeros((len(units), len(units)))
    for first, second in combinations(range(len(units)), 2):
        flips[first, second] = separable(units[first], units[second]) / 2
    # One is added because the routine reads a tiny weight as no edge.
    tree = zip(*minimum_spanning_tree(np.triu(1 + flips, 1)).nonzero(), strict=True)
    edges = [(units[a], units[b], flips[a, b]) for a, b in tree]
    return Source(tuple(units), alone, edges, odds)
