"""The splits that each source allows, and how likely each is before the outcome is seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb, log

import numpy as np
from scipy import stats

from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.blocks import WIDE, Dependence
from pyro_cocoiv.roles.reduced_form import ReducedForm, first_stage_signal

Split = frozenset[int]

_RELEVANCE_LEVEL = 0.001
# The prior weight of a source being partly valid, against one for its being wholly valid.
_PARTIAL = 0.6
_INFORMATION_PENALTY = 12.0
# The information penalty already charges for scattered sets, so their count is damped.
_SIZE_POWER = 0.25
# Within a source, a set's prior grows as this power of its size: a plurality is more believable.
_PLURALITY = 4


@dataclass(frozen=True)
class Source:
    """A block of dependent columns that moves the treatment.

    Its instruments are none of its columns, all of them, or some of its ``candidates``.
    """

    columns: Split
    candidates: Split
    dependence: Dependence

    def log_prior(self, instruments: Split) -> float:
        """The log prior weight of these instruments, given that the source has any.

        An instrument is as good as randomised, so it should be independent of the controls. A
        partial split pays for its mutual information, as Z and C do in the paper's objective.
        """
        if instruments == self.columns:
            return 0.0
        count, size = len(self.candidates), len(instruments)
        ways = sum((other / size) ** _PLURALITY for other in range(1, count + 1))
        ways *= count * (comb(count, size) / count) ** _SIZE_POWER
        return log(_PARTIAL / ways) - _INFORMATION_PENALTY * self.information(instruments)

    def information(self, instruments: Split) -> float:
        """The mutual information between these instruments and the rest of the source."""
        rest = self.columns - instruments
        return self.dependence.information(sorted(instruments), sorted(rest)) if rest else 0.0

    def splits(self) -> Iterator[Split]:
        """Every allowed set of instruments."""
        yield self.columns
        for size in range(min(len(self.candidates), len(self.columns) - 1) + 1):
            yield from map(frozenset, combinations(sorted(self.candidates), size))

    def neighbours(self, instruments: Split) -> Iterator[Split]:
        """The allowed sets one move away."""
        yield from (frozenset(), self.columns)
        yield from ((instruments & self.candidates) ^ {j} for j in sorted(self.candidates))


def find_sources(
    form: ReducedForm, dependence: Dependence, declared: Split
) -> tuple[list[Source], Array]:
    """The blocks that could hold an instrument, and the shrinkage of each first-stage slope."""
    places = [form.positions([term]) for term in range(len(form.terms))]
    statistics = np.array([form.first_stage(place) for place in places])
    weights, real = first_stage_signal(statistics, np.array([max(1, len(p)) for p in places]))
    shrinkage = weights[form.term]
    candidates = declared.union(
        *(term.columns for term, chance in zip(form.terms, real, strict=True) if chance > 0.5)
    )
    sources = []
    for block in map(frozenset, dependence.blocks):
        relevant = not block.isdisjoint(candidates)
        if len(block) > 1:
            # Correlated columns can be strong together while none stands out alone.
            linear = form.positions(_linear_terms(form, block))
            statistic = form.first_stage(linear)
            shrinkage[linear] = max(0.0, 1 - len(linear) / statistic)
            relevant |= bool(stats.chi2.sf(statistic, len(linear)) < _RELEVANCE_LEVEL)
        if relevant:
            own = block & (candidates if len(block) <= WIDE else frozenset())
            sources.append(Source(block, own, dependence))
    return sources, shrinkage


def _linear_terms(form: ReducedForm, columns: Split) -> Sequence[int]:
    return [i for i, term in enumerate(form.terms) if term.linear and term.columns <= columns]
