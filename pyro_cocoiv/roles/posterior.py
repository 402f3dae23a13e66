"""The joint posterior of the roles and the effect: summed on a grid, and then sampled.

The columns of each source settle among themselves which of them agree, and on what. That is never
evidence for the source, since proxies of one confounder agree too. Only agreement between sources
is, or between the candidates that the user has listed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from pyro_cocoiv.regression.linalg import Array, Indices, Mask, log
from pyro_cocoiv.roles.agreement import Agreement, Members
from pyro_cocoiv.roles.model import RoleModel
from pyro_cocoiv.roles.odds import any_instrument
from pyro_cocoiv.roles.terms import Split

_DRAWS = 4000
# A column with lower odds is left out, since sums over it would underflow.
_NEVER = 1e-100
# Whoever lists candidates believes that some are valid, and a few of them cannot refute that.
_NO_CANDIDATE = 3e-4
# Independent confounders are not expected to agree more closely than this, in u.
_CHANCE_SPREAD = 0.25
# Weights that leave fewer effective draws than this share are flattened until they do not.
_EFFECTIVE_SHARE = 0.02


@dataclass(frozen=True)
class Draws:
    """Draws from the posterior, in encoded units.

    Attributes
    ----------
    place
        The effect that the instruments point to, as the grid's u.
    effect
        That effect, less the violation that they share. With no instrument it is the prior's.
    instruments
        Whether each covariate is one (draws, covariates).
    sources
        How many independent sources they come from.
    probability
        By covariate: the mean of ``instruments``, with less noise.
    """

    place: Array
    effect: Array
    instruments: Mask
    sources: Indices
    probability: Array


class Source:
    """Directions that depend on each other, as one member of the table's :class:`Agreement`."""

    def __init__(self, model: RoleModel, chosen: Sequence[int]) -> None:
        self.chosen, self._within = np.array(chosen), None
        self.ratio, shares = model.ratios(chosen)[0], np.ones(1)
        if len(chosen) > 1:
            self._within = model.agreement(chosen)
            mass, rng = special.softmax(self._within.log_mass), np.random.default_rng(0)
            cells = _spread_over(mass, _DRAWS // 8, rng).astype(int)
            self.ratio, shares = mass / model.grid.prior, self.sample(cells, rng)[0].mean(axis=1)
        # Columns that agree are one explanation, so their odds do not add up.
        self.odds = model.odds[chosen].sum() / shares.sum()
        # Among many tied columns one will often agree with other sources, and is a control even so.
        self.eligible = model.eligible[chosen] @ shares / len(chosen)
        self.concord = model.concord[chosen] @ shares / shares.sum()

    def sample(self, cells: Indices, rng: np.random.Generator) -> tuple[Mask, Array]:
        """As :meth:`Agreement.sample`."""
        if self._within is None:
            return np.ones((1, len(cells)), bool), np.zeros(len(cells))
        return self._within.sample(cells, rng)


class RolePosterior:
    """The posterior when the ``named`` columns have these probabilities of being instruments.

    The ``barred`` columns are controls, unless they are named. The sources of an ``earlier``
    posterior of the same model need not be worked out again.

    Attributes
    ----------
    prior_none
        The prior probability that there is no instrument.
    log_evidence
        The log Bayes factor for some source's being valid, against none's.
    """

    def __init__(
        self,
        model: RoleModel,
        named: Mapping[int, float],
        barred: Split = frozenset(),
        earlier: "RolePosterior | None" = None,
    ) -> None:
        self.model, grid, priors = model, model.grid, model.question.priors
        beliefs = {
            j: max(named[column] for column in own.columns & named.keys())
            for j, own in enumerate(model.directions)
            if own.columns & named.keys()
        }
        free = {
            min(own.columns): j
            for j, own in enumerate(model.directions)
            if j not in beliefs and model.odds[j] > _NEVER and own.columns.isdisjoint(barred)
        }
        blocks = [[column] for column in free] if model.listed else model.dependence.blocks
        groups = ([free[column] for column in block if column in free] for block in blocks)
        known = {tuple(own.chosen): own for own in earlier._sources} if earlier else {}
        self._sources: list[Source] = [
            known.get(tuple(group)) or Source(model, group) for group in groups if group
        ]
        none, some, self.log_evidence = 1.0, np.full(grid.cells, -np.inf), 0.0
        if self._sources:
            self._between, none = self._among(list(free.values()))
            none = none if priors.no_instrument is None else priors.no_instrument
            some = log(1 - none) + self._between.log_mass
            self.log_evidence = float(special.logsumexp(self._between.log_mass))
        self.prior_none = none * float(np.prod([1 - chance for chance in beliefs.values()]))

        joint, self._named = np.stack([log(none * grid.prior), some]), dict[int, Array]()
        for j, chance in beliefs.items():
            valid = log(chance) + model.log_ratios[j]
            joint += (either := np.logaddexp(valid, log(1 - chance)))
            self._named[j] = np.exp(valid - either)
        # The first row is for there being no instrument but the named ones.
        self._mass = special.softmax(joint)

    def sample(self, count: int = _DRAWS, seed: int = 0) -> Draws:
        """The effect from its marginal, then the sources given it, and then their columns."""
        model, rng = self.model, np.random.default_rng(seed)
        share, found = self._mass[1].sum(), np.zeros((len(model.directions), count), bool)
        places = _spread_over(self._mass[0], count, rng)
        probability = np.zeros(len(found))
        if share:
            # They are drawn in full however unlikely they are, since they rank the columns.
            at, chosen = self._with_instruments(count, rng)
            probability, kept = share * chosen.mean(axis=1), slice(round(share * count))
            places[kept], found[:, kept] = at[kept], chosen[:, kept]
        for j, chances in self._named.items():
            probability[j] = chances @ self._mass.sum(axis=0)
            found[j] = rng.random(count) < chances[places.astype(int)]

        # Violations too small to see in n columns are about n^(-1/4) of one column's error.
        error = np.sqrt(np.sqrt(found.sum(axis=0)) / (model.strength @ found).clip(min=1))
        normals = special.ndtri((rng.permutation(count) + 0.5) / count)
        place, instruments = model.grid.at(places), model.by_column(found.T)
        bias = np.sinh(place + model.question.priors.violation * error * normals)
        probability = model.by_column(probability.clip(0, 1))
        sources = model.count_sources(instruments)
        return Draws(place, model.form.effect(bias), instruments, sources, probability)

    def _among(self, free: list[int]) -> tuple[Agreement, float]:
        """The agreement between the sources, and the prior probability that none is valid."""
        model = self.model
        if model.listed:
            idle = float(np.prod(1 - model.relevant[free]))
            return model.agreement(free), idle + (1 - idle) * _NO_CANDIDATE
        each = ((own.ratio, own.odds, own.eligible, own.concord) for own in self._sources)
        members, priors = Members(*map(np.array, zip(*each, strict=True))), model.question.priors
        between = Agreement(model.grid, members, priors.one_source, _CHANCE_SPREAD, confirms=True)
        return between, 1 - any_instrument(members.odds.sum(), priors.odds)

    def _with_instruments(self, count: int, rng: np.random.Generator) -> tuple[Array, Mask]:
        """Places on the grid and the roles there, given that some source is valid."""
        places = _spread_over(self._mass[1], count, rng)
        cells, chosen = places.astype(int), np.zeros((len(self.model.directions), count), bool)
        valid, log_weights = self._between.sample(cells, rng)
        weights = _usable(log_weights)
        for source, own in zip(self._sources, map(np.flatnonzero, valid), strict=True):
            if len(own):
                chosen[np.ix_(source.chosen, own)], log_weights = source.sample(cells[own], rng)
                # They average one, so that they say which of its columns, and not whether any.
                weights[own] *= _usable(log_weights)
        kept = _spread_over(weights, count, rng).astype(int)
        return places[kept], chosen[:, kept]


def _spread_over(mass: Array, count: int, rng: np.random.Generator) -> Array:
    """Even quantiles, shuffled, of a density that has this ``mass`` between whole numbers."""
    edges = np.append(0, np.cumsum(mass))
    spots = (rng.permutation(count) + 0.5) / count * edges[-1]
    return np.interp(spots, edges, np.arange(len(edges))).clip(max=len(mass) - 1e-9)


def _usable(log_weights: Array) -> Array:
    """Importance weights with a mean of one, flattened if a few draws would take all of it."""
    if not np.isfinite(log_weights).any():
        return np.ones(len(log_weights))
    for power in 0.8 ** np.arange(30):
        weights = len(log_weights) * special.softmax(power * log_weights)
        if np.mean(weights**2) * _EFFECTIVE_SHARE <= 1:
            break
    return weights
