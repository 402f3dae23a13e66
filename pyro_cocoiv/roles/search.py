"""Sum the posterior over splits.

Given the bias and the share θ of sources that are valid, sources are independent unless a pair
term joins them. So the sum over all splits is a product of small sums, one for each *group* of
joined sources. Small groups are enumerated, which is exact; large ones are searched.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import logsumexp

from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.blocks import Dependence
from pyro_cocoiv.roles.evidence import Evidence
from pyro_cocoiv.roles.reduced_form import ReducedForm
from pyro_cocoiv.roles.sources import Source, Split, find_sources

NO_INSTRUMENT_PRIOR = 0.01
_MAX_BIAS = 30.0
_ENUMERATE_UP_TO = 256
_MAX_VISITED = 2500
_EXPANSIONS_PER_ROUND = 12


class Group:
    """Sources joined by pair terms, and the splits of their columns that have been scored."""

    def __init__(self, sources: Sequence[Source], evidence: Sequence[Evidence]) -> None:
        self.sources, self.evidence = sources, evidence
        self.columns = frozenset().union(*(source.columns for source in sources))
        self.baseline = self.log_likelihood(frozenset())
        self.scores: dict[Split, Array] = {}
        self.expanded: set[Split] = set()

    def log_likelihood(self, split: Split) -> Array:
        """The log likelihood of the group's terms at each bias."""
        return np.sum([evidence(split) for evidence in self.evidence], axis=0)

    def active(self, split: Split) -> list[Source]:
        """The sources that hold one of these instruments."""
        return [source for source in self.sources if not source.columns.isdisjoint(split)]

    def visit(self, splits: Iterable[Split]) -> None:
        """Score splits, as log odds against the group having no instrument."""
        for split in splits:
            if split and split not in self.scores:
                prior = sum(s.log_prior(split & s.columns) for s in self.active(split))
                self.scores[split] = prior + self.log_likelihood(split) - self.baseline

    def neighbours(self, split: Split) -> Iterator[Split]:
        """The splits that differ from this one by one move in one source."""
        for source in self.sources:
            rest = split - source.columns
            yield from (rest | moved for moved in source.neighbours(split & source.columns))


@dataclass(frozen=True)
class Joint:
    """Posterior probabilities on the grid of biases.

    Attributes
    ----------
    some, none
        The probability of each bias together with there being some instrument, or none.
    splits
        For each group, its scored splits and their probabilities (splits, biases).
    """

    some: Array
    none: Array
    splits: Sequence[tuple[list[Split], Array]]


class Search:
    """The scored splits of one reduced form."""

    def __init__(self, form: ReducedForm, dependence: Dependence, declared: Split) -> None:
        self.form = form
        sources, shrinkage = find_sources(form, dependence, declared)
        self.bias, self.log_prior = _bias_grid(form, sources)
        evidence = [
            Evidence(form, terms, shrinkage, self.bias) for terms in _term_sets(form, dependence)
        ]
        self.groups = _groups(sources, evidence)
        self._sources = len(sources)
        self._baseline = self.log_prior + sum(e(frozenset()) for e in evidence)
        searched = []
        for group in self.groups:
            if prod(2 ** len(s.candidates) + 1 for s in group.sources) <= _ENUMERATE_UP_TO:
                choices = product(*(source.splits() for source in group.sources))
                group.visit(frozenset().union(*choice) for choice in choices)
            else:
                group.visit(_starts(group, form))
                searched.append(group)
            group.visit([declared & group.columns])
        while searched and self._expand(searched):
            pass

    def joint(self, required: Split = frozenset()) -> Joint:
        """The posterior, given that the ``required`` columns are instruments."""
        if not self.groups:
            none = np.exp(self._baseline - logsumexp(self._baseline))
            return Joint(np.zeros_like(none), none, [])
        # A uniform prior on θ, by quadrature, makes the number of valid sources uniform.
        nodes, weights = np.polynomial.legendre.leggauss(min(self._sources // 2 + 1, 24))
        share = (nodes[:, None] + 1) / 2
        log_odds = np.log(share / (1 - share))
        no_source = np.log(weights[:, None] / 2) + self._sources * np.log1p(-share)
        no_source = no_source + self._baseline + np.log1p(1 / self._sources)

        tables = [_Table(group, required & group.columns, log_odds) for group in self.groups]
        gain = np.sum([table.total for table in tables], axis=0)
        if required:
            some, none = no_source + gain, np.full_like(self.bias, -np.inf)
        else:
            # The product includes the split with no instrument, which has a prior of its own.
            some = no_source + gain + np.log(-np.expm1(-np.maximum(gain, 1e-300)))
            none = self._baseline + np.log(NO_INSTRUMENT_PRIOR / (1 - NO_INSTRUMENT_PRIOR))
        normaliser = np.logaddexp(logsumexp(some), logsumexp(none))
        context = no_source + gain - normaliser
        return Joint(
            some=np.exp(some - normaliser).sum(axis=0),
            none=np.exp(none - normaliser),
            splits=[(table.splits, table.probabilities(context)) for table in tables],
        )

    def given(self, split: Split) -> Array:
        """The posterior of the bias, given one split."""
        log_density = self._baseline + sum(
            group.log_likelihood(split) - group.baseline for group in self.groups
        )
        return np.exp(log_density - logsumexp(log_density))

    def _expand(self, groups: Sequence[Group]) -> bool:
        """Look around the likeliest splits, and around the best one at each plausible bias."""
        joint, progress = self.joint(), False
        plausible = joint.some > 1e-9 * joint.some.max()
        for group in groups:
            splits, probability = joint.splits[self.groups.index(group)]
            mass = probability.sum(axis=1)
            chosen = {*probability[:, plausible].argmax(axis=0), *np.flatnonzero(mass > 1e-3)}
            fresh = [splits[i] for i in sorted(chosen, key=lambda i: -mass[i])]
            fresh = [split for split in fresh if split not in group.expanded]
            for split in fresh[:_EXPANSIONS_PER_ROUND] if len(splits) < _MAX_VISITED else ():
                group.visit(group.neighbours(split))
                group.expanded.add(split)
                progress = True
        return progress


class _Table:
    """One group's factor in the product, on the grid of (θ, bias)."""

    def __init__(self, group: Group, required: Split, log_odds: Array) -> None:
        # A declared instrument cannot vouch for the columns that it is correlated with.
        settled = frozenset().union(*(source.columns for source in group.active(required)))
        self.splits = [split for split in group.scores if split & settled == required]
        self._scores = np.array([group.scores[split] for split in self.splits])
        active = np.array([len(group.active(split)) for split in self.splits])
        self._by_count = [(count * log_odds, active == count) for count in np.unique(active)]
        parts = [odds + _log_sum(self._scores[rows]) for odds, rows in self._by_count]
        self.total = np.logaddexp(_log_sum(np.array(parts)), -np.inf if required else 0.0)

    def probabilities(self, context: Array) -> Array:
        result = np.empty_like(self._scores)
        for odds, rows in self._by_count:
            result[rows] = np.exp(self._scores[rows] + _log_sum(context - self.total + odds))
        return result


def _log_sum(values: Array) -> Array:
    # scipy's logsumexp handles signs and infinities, at several times the cost.
    peak = values.max(axis=0)
    return peak + np.log(np.exp(values - peak).sum(axis=0))


def _bias_grid(form: ReducedForm, sources: Sequence[Source]) -> tuple[Array, Array]:
    """Biases k spaced by about one posterior standard deviation, and their log prior.

    The prior is uniform in the correlation of the errors, k/√(1 + k²).
    """
    columns = frozenset().union(*(source.columns for source in sources))
    places = [form.positions([i]) for i, t in enumerate(form.terms) if t.columns & columns]
    strength = np.sqrt(form.first_stage(np.concatenate([np.empty(0, np.intp), *places])))
    reach = np.arcsinh(_MAX_BIAS)
    bias = np.sinh(np.linspace(-reach, reach, int(np.clip(2 * reach * strength, 400, 8000))))
    return bias, -np.log1p(bias**2)


def _term_sets(form: ReducedForm, dependence: Dependence) -> Iterable[list[int]]:
    """Terms that share a prior: those of one block, or those that join the same two blocks."""
    block_of = {column: i for i, block in enumerate(dependence.blocks) for column in block}
    sets = defaultdict(list)
    for position, term in enumerate(form.terms):
        blocks = frozenset(block_of[column] for column in term.columns if column in block_of)
        if blocks and (form.term == position).any():
            sets[blocks].append(position)
    return sets.values()


def _groups(sources: Sequence[Source], evidence: Sequence[Evidence]) -> list[Group]:
    source_of = {column: i for i, source in enumerate(sources) for column in source.columns}
    touched = [sorted({source_of[j] for j in e.columns if j in source_of}) for e in evidence]
    joined = DisjointSet(range(len(sources)))
    for pair in filter(None, touched):
        joined.merge(pair[0], pair[-1])
    return [
        Group(
            [sources[i] for i in sorted(members)],
            [e for e, pair in zip(evidence, touched, strict=True) if pair and pair[0] in members],
        )
        for members in joined.subsets()
    ]


def _starts(group: Group, form: ReducedForm) -> Iterator[Split]:
    """Each source, each column, and each column with those that agree with its estimate."""
    yield group.columns
    yield from group.neighbours(frozenset())
    candidates = frozenset().union(*(source.candidates for source in group.sources))
    columns, places = [], []
    for position, term in enumerate(form.terms):
        if term.linear and term.columns <= candidates and position in form.term:
            columns.append(min(term.columns))
            own = form.positions([position])
            places.append(own[np.abs(form.treatment[own]).argmax()])
    outcome, treatment = form.outcome[places], form.treatment[places]
    noise = np.sqrt(np.diag(form.classical)[places])
    for bias in -outcome / treatment:
        misfit = np.abs(outcome + bias * treatment) / (noise * np.hypot(1, bias))
        yield from (frozenset(np.array(columns)[misfit < limit].tolist()) for limit in (1.5, 3))
