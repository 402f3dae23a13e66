"""Score the splits of columns whose likelihoods cannot be taken apart.

Given the bias, the climate and the scenario, blocks are independent unless a pair term joins
them. So the sum over all splits is a product of small sums, one for each *group* of joined blocks.
Small groups are enumerated, which is exact. Large ones are searched.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, compress

import numpy as np
from scipy import special
from scipy.cluster.hierarchy import DisjointSet

from pyro_cocoiv.regression.linalg import Array, Indices, Mask, log
from pyro_cocoiv.roles.evidence import Evidence
from pyro_cocoiv.roles.reduced_form import ReducedForm
from pyro_cocoiv.roles.splits import SplitPrior
from pyro_cocoiv.roles.terms import Split

_ENUMERATED_UNITS = 6
_MAX_SCORED = 2000
_EXPANSIONS_PER_ROUND = 12
_WORTH_EXPANDING = 0.002
# One wrong member can sink a start by this much, though its neighbour is the best split of all.
_WORTH_A_LOOK = 1e-15


class Group:
    """Some units, and those of their splits that have been scored.

    Attributes
    ----------
    log_prior
        Each split's factor of the prior (scenarios, splits).
    active
        Whether each split has an instrument that the user did not name.
    """

    def __init__(
        self, units: Sequence[Split], evidence: Sequence[Evidence], prior: SplitPrior
    ) -> None:
        self.units, self.evidence, self._prior = units, evidence, prior
        self._lone = [own for own in evidence if own.lone]
        self._scored: dict[Split, tuple[Array, Array]] = {}

    def explore(self, form: ReducedForm, background: Array) -> "Group":
        """Score every split, or those that a search finds likely."""
        units = self.units
        if len(units) <= _ENUMERATED_UNITS:
            sizes = range(len(units) + 1)
            self._score(frozenset().union(*own) for n in sizes for own in combinations(units, n))
        else:
            self._score(self._starts(form))
            self._search(background)
        self.splits = list(self._scored)
        self.log_prior, self._local = self._tables()
        self.active = np.array([bool(self._prior.unnamed(split)) for split in self.splits])
        return self

    def log_likelihood(self, split: Split) -> Array:
        """The log likelihood of the group's terms (climates or one, biases)."""
        return sum((own(split) for own in self.evidence), np.zeros((1, 1)))

    def log_sum(self, chosen: Mask, scenarios: slice = slice(None)) -> Array:
        """The prior times the likelihood, summed over some splits (scenarios, climates, biases)."""
        total: Array | None = None
        for shared, rows in self._by_lone_columns(np.flatnonzero(chosen)):
            peak = self._local[rows].max(axis=0)
            summed = np.exp(self.log_prior[scenarios, rows]) @ np.exp(self._local[rows] - peak)
            part = (log(summed) + peak)[:, None] + shared
            total = part if total is None else np.logaddexp(total, part)
        return np.full((1, 1, 1), -np.inf) if total is None else total

    def log_joint(self, scenario: Indices, climate: Indices, cell: Indices) -> Array:
        """The prior times the likelihood of each split at some points (splits, points)."""
        result = self.log_prior.T[:, scenario] + self._local[:, cell]
        for shared, rows in self._by_lone_columns(np.arange(len(self.splits))):
            result[rows] += shared[climate % len(shared), cell % shared.shape[1]]
        return result

    def _score(self, splits: Iterable[Split]) -> None:
        blank = np.zeros(len(self.evidence[0].bias))
        for split in (split for split in splits if split not in self._scored):
            if np.isfinite(odds := self._prior.log_odds(split, self.units)).any():
                local = sum((own(split)[0] for own in self.evidence if not own.lone), blank)
                self._scored[split] = odds, local

    def _tables(self) -> tuple[Array, Array]:
        priors, likelihoods = zip(*self._scored.values(), strict=True)
        return np.array(priors).T, np.array(likelihoods)

    def _by_lone_columns(self, rows: Indices) -> Iterator[tuple[Array, list[int]]]:
        """Splits that treat the lone columns alike, with those columns' likelihood."""
        lone, splits = frozenset().union(*(own.columns for own in self._lone)), list(self._scored)
        alike = defaultdict(list)
        for row in rows:
            alike[splits[row] & lone].append(row)
        for split, members in alike.items():
            yield sum((own(split) for own in self._lone), np.zeros((1, 1))), members

    def _search(self, background: Array) -> None:
        """Look around the likeliest splits, and around the best one at each plausible bias."""
        expanded: set[Split] = set()
        while len(self._scored) < _MAX_SCORED:
            splits, (log_prior, joint) = list(self._scored), self._tables()
            joint += special.logsumexp(log_prior + self._prior.log_weights[:, None], axis=0)[
                :, None
            ]
            for shared, rows in self._by_lone_columns(np.arange(len(splits))):
                joint[rows] += special.logsumexp(shared + background, axis=0)
            # The other groups decide whether this one has instruments, so both cases are searched.
            active = np.array([bool(self._prior.unnamed(split)) for split in splits])
            mass, chosen = np.zeros(len(splits)), set[int]()
            for side in filter(len, map(np.flatnonzero, (active, ~active))):
                weight = np.exp(joint[side] - np.nan_to_num(joint[side].max()))
                mass[side] = weight.sum(axis=1) / max(weight.sum(), 1.0)
                chosen.update(side[weight[:, weight.max(axis=0) > _WORTH_A_LOOK].argmax(axis=0)])
            chosen.update(np.flatnonzero(mass > _WORTH_EXPANDING))
            fresh = [splits[i] for i in sorted(chosen, key=lambda i: -mass[i])]
            fresh = [split for split in fresh if split not in expanded][:_EXPANSIONS_PER_ROUND]
            if not fresh:
                return
            expanded.update(fresh)
            self._score(split ^ unit for split in fresh for unit in self.units)

    def _starts(self, form: ReducedForm) -> Iterator[Split]:
        """Nothing, each unit, each source, and each unit with those that agree with it."""
        places = [form.within(unit, linear=True) for unit in self.units]
        units = [unit for unit, own in zip(self.units, places, strict=True) if len(own)]
        strongest = [own[np.abs(form.treatment[own]).argmax()] for own in places if len(own)]
        outcome, treatment = form.outcome[strongest], form.treatment[strongest]
        noise = np.sqrt(np.diag(form.classical)[strongest])
        everything = frozenset().union(*self.units)
        starts = [frozenset(), everything, *self.units]
        starts += [frozenset().union(*own.units) & everything for own in self._prior.sources]
        for bias in -outcome / treatment:
            misfit = np.abs(outcome + bias * treatment) / (noise * np.hypot(1, bias))
            for limit in (1.5, 3):
                starts.append(frozenset().union(*compress(units, misfit < limit)))
        named = {unit: chance for unit, chance in self._prior.named.items() if unit <= everything}
        sure, never = (frozenset().union(*(u for u in named if named[u] == p)) for p in (1, 0))
        return ((split | sure) - never for split in starts)


def find_groups(evidence: Sequence[Evidence], prior: SplitPrior) -> list[Group]:
    """Join the units that any one likelihood reads."""
    units = prior.units
    unit_of = {column: number for number, unit in enumerate(units) for column in unit}
    touched = [sorted({unit_of[j] for j in own.columns & unit_of.keys()}) for own in evidence]
    joined = DisjointSet(range(len(units)))
    for first, *others in filter(None, touched):
        for other in others:
            joined.merge(first, other)
    groups = []
    for members in sorted(map(sorted, joined.subsets())):
        own = [e for e, read in zip(evidence, touched, strict=True) if read and read[0] in members]
        groups.append(Group([units[number] for number in members], own, prior))
    return [group for group in groups if group.evidence]
