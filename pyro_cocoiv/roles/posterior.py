"""The joint posterior of the roles and the effect: summed on a grid, and then sampled exactly."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from pyro_cocoiv.data.question import Question
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.linalg import Array, Indices, Mask, log
from pyro_cocoiv.roles.blocks import Dependence
from pyro_cocoiv.roles.evidence import Evidence, climate_weights
from pyro_cocoiv.roles.reduced_form import ReducedForm
from pyro_cocoiv.roles.relevance import find_relevance
from pyro_cocoiv.roles.search import find_groups
from pyro_cocoiv.roles.splits import log_expm1, split_prior
from pyro_cocoiv.roles.terms import Split

MILD_BIAS = 0.25
_MAX_BIAS = 30.0
_DRAWS = 4000


@dataclass(frozen=True)
class Draws:
    """Draws from the posterior, in encoded units.

    Attributes
    ----------
    cell
        The place on the grid of the effect that the instruments point to.
    effect
        That effect, less the violation that they share.
    instruments
        Whether each covariate is one (draws, covariates).
    sources
        How many independent sources they come from.
    probability
        By covariate: the mean of ``instruments``, with the last step's noise summed out.
    """

    cell: Indices
    effect: Array
    instruments: Mask
    sources: Indices
    probability: Array


class RoleModel:
    """The likelihood of a reduced form under any split, on a grid of biases."""

    def __init__(self, form: ReducedForm, dependence: Dependence, question: Question) -> None:
        self.form, self.dependence, self.question = form, dependence, question
        priors, self.listed = question.priors, bool(question.candidates)
        self.relevance = find_relevance(form, dependence, priors.irrelevant_columns)
        free = frozenset().union(*dependence.blocks)
        self.edges = _bias_edges(form, free)
        self.bias = (self.edges[1:] + self.edges[:-1]) / 2
        self.background = log(_background(self.edges, form.units, priors))
        eligible = self.relevance.columns | question.instruments | question.believed.keys()
        self.evidence = []
        for blocks, terms in _term_sets(form, dependence).items():
            columns = frozenset().union(*blocks)
            if columns & eligible:
                # The user has ruled out that candidates agree by measuring one confounder.
                linear = all(form.terms[term].linear for term in terms)
                proxies = (
                    0.0 if self.listed else priors.proxies if linear else priors.curved_proxies
                )
                shrinkage, lone = self.relevance.shrinkage, len(columns) == 1
                self.evidence.append(
                    Evidence(form, terms, shrinkage, self.bias, priors, lone, proxies)
                )


class RolePosterior:
    """The posterior when the ``named`` columns have these probabilities of being instruments."""

    def __init__(self, model: RoleModel, named: Mapping[int, float], eligible: Split) -> None:
        self.model, priors = model, model.question.priors
        self.prior = split_prior(
            model.form, model.dependence, eligible, named, priors, model.listed
        )
        self.groups = [
            group.explore(model.form, model.background)
            for group in find_groups(model.evidence, self.prior)
        ]
        idle, gain = model.background[None], np.zeros((len(self.prior.log_weights), 1, 1))
        for group in self.groups:
            own = group.log_sum(~group.active, slice(1))
            idle, gain = idle + own, gain + np.logaddexp(0, group.log_sum(group.active) - own)
        gain = log_expm1(gain)
        gain[0] = 0.0
        joint = self.prior.log_weights[:, None, None] + idle + gain
        # Biases come first, so that evenly spaced draws are evenly spread over them.
        self._grid = special.softmax(joint.transpose(2, 0, 1))

    def given(self, split: Split) -> Array:
        """The posterior of the bias on the grid, given one split."""
        likelihoods = (group.log_likelihood(split) for group in self.groups)
        return special.softmax(special.logsumexp(sum(likelihoods, self.model.background), axis=0))

    def sample(self, count: int = _DRAWS, seed: int = 0) -> Draws:
        """The bias, scenario and climate from their marginal, and then each group's split."""
        model, rng = self.model, np.random.default_rng(seed)
        spots = (np.arange(count) + rng.random(count)) / count
        flat = np.searchsorted(np.cumsum(self._grid), spots).clip(max=self._grid.size - 1)
        cell, scenario, climate = np.unravel_index(rng.permutation(flat), self._grid.shape)
        instruments, probability = self._sample_splits(scenario, climate, cell, rng)

        units = self.prior.units
        chosen = instruments[:, [min(unit) for unit in units]]
        bias = rng.uniform(model.edges[cell], model.edges[cell + 1])
        strength = chosen @ np.array([model.form.strength(unit) for unit in units])
        error = np.sqrt((1 + bias**2) * chosen.sum(axis=1) / strength.clip(min=1))
        priors = model.question.priors
        violation = priors.candidate_violation if model.listed else priors.violation
        bias += violation * error * rng.permutation(stats.norm.ppf(spots))
        sources = self.count_sources(instruments)
        return Draws(cell, model.form.effect(bias), instruments, sources, probability)

    def count_sources(self, instruments: Mask) -> Indices:
        """For each row of roles, how many blocks hold an instrument, or how many candidates."""
        if self.model.listed:
            return instruments.sum(axis=1)
        count = np.zeros(len(instruments), dtype=np.intp)
        for block in self.model.dependence.blocks:
            count += instruments[:, block].any(axis=1)
        return count

    def _sample_splits(
        self, scenario: Indices, climate: Indices, cell: Indices, rng: np.random.Generator
    ) -> tuple[Mask, Array]:
        columns = np.arange(len(self.model.question.schema.covariates))
        instruments = np.zeros((len(cell), len(columns)), dtype=bool)
        probability, sides = np.zeros(len(columns)), []
        for group in self.groups:
            joint = group.log_joint(scenario, climate, cell)
            sides.append(
                (
                    joint,
                    special.logsumexp(joint[~group.active], axis=0),
                    special.logsumexp(joint[group.active], axis=0),
                )
            )
        gains = np.array([np.logaddexp(0, active - idle) for _, idle, active in sides])
        # Until some group has an instrument, one of those that remain must have.
        owed, remaining = scenario > 0, np.cumsum(gains[::-1], axis=0)[::-1]
        for group, (joint, idle, active), gain, rest in zip(
            self.groups, sides, gains, remaining, strict=True
        ):
            chance = -np.expm1(-gain) / np.where(owed, -np.expm1(-rest.clip(min=1e-300)), 1.0)
            shifts = log(1 - chance.clip(max=1)) - idle, log(chance) - np.nan_to_num(active)
            weights = np.exp(joint + np.array(shifts)[group.active.astype(int)])
            members = np.array([np.isin(columns, list(split)) for split in group.splits])
            probability += weights.mean(axis=1) @ members
            cumulative = weights.cumsum(axis=0)
            picked = (cumulative > rng.random(len(cell)) * cumulative[-1]).argmax(axis=0)
            instruments |= members[picked]
            owed &= ~group.active[picked]
        return instruments, probability.clip(0, 1)


def _bias_edges(form: ReducedForm, columns: Split) -> Array:
    """The edges of cells that are about one posterior standard deviation wide."""
    reach = np.arcsinh(_MAX_BIAS)
    cells = int(np.clip(2 * reach * np.sqrt(form.strength(columns)), 400, 8000))
    return np.sinh(np.linspace(-reach, reach, cells + 1))


def _background(edges: Array, units: int, priors: Priors) -> Array:
    """The prior (climates, cells). With no confounding, the bias is the sampling error of OLS."""
    none, mild = (np.diff(stats.norm.cdf(edges / scale)) for scale in (units**-0.5, MILD_BIAS))
    correlation = np.diff(edges / np.hypot(1, edges))
    rest = max(0.0, 1 - priors.no_confounding - priors.mild_confounding)
    confounded = priors.mild_confounding * mild + rest * correlation / correlation.sum()
    clean = np.outer(climate_weights(priors, priors.sparse_effects), priors.no_confounding * none)
    return clean + np.outer(climate_weights(priors, 0.0), confounded)


def _term_sets(
    form: ReducedForm, dependence: Dependence
) -> Mapping[frozenset[tuple[int, ...]], Sequence[int]]:
    """Terms that share a prior: those of one block, or those that join the same two blocks."""
    block_of = {column: block for block in dependence.blocks for column in block}
    sets = defaultdict(list)
    for position, term in enumerate(form.terms):
        blocks = frozenset(block_of[column] for column in term.columns & block_of.keys())
        if blocks and position in form.term:
            sets[blocks].append(position)
    return sets
