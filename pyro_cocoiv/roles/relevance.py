"""Which columns move the treatment. The outcome plays no part in this."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.blocks import Dependence
from pyro_cocoiv.roles.reduced_form import ReducedForm
from pyro_cocoiv.roles.terms import Split

# Prior variances of a first-stage coefficient, as multiples of its sampling variance.
_SIGNAL = np.array([0.0, 2.0, 8.0, 32.0, 128.0, 1e3, 1e4, 1e5, 1e6])
_SIGNAL_PSEUDO_COUNT = 0.05
_JOINT_LEVEL = 0.001


@dataclass(frozen=True)
class Relevance:
    """The columns that probably move the treatment, and each coefficient's shrinkage."""

    columns: Split
    shrinkage: Array


def find_relevance(form: ReducedForm, dependence: Dependence, irrelevant: float) -> Relevance:
    """Judge each term among all the others, and each block's linear terms together."""
    places = [form.positions([term]) for term in range(len(form.terms))]
    statistics = np.array([form.first_stage(place) for place in places])
    dof = np.array([max(1, len(place)) for place in places])
    weights, real = first_stage_signal(statistics, dof, irrelevant)
    shrinkage = weights[form.term]
    columns: Split = frozenset().union(
        *(term.columns for term, chance in zip(form.terms, real, strict=True) if chance > 0.5)
    )
    for block in (frozenset(block) for block in dependence.blocks if len(block) > 1):
        # Correlated columns can be strong together while none stands out alone.
        linear = form.within(block, linear=True)
        statistic = form.first_stage(linear)
        shrinkage[linear] = np.maximum(shrinkage[linear], 1 - len(linear) / statistic)
        if block.isdisjoint(columns) and stats.chi2.sf(statistic, len(linear)) < _JOINT_LEVEL:
            columns |= block
    return Relevance(columns, shrinkage)


def first_stage_signal(statistics: Array, dof: Array, irrelevant: float) -> tuple[Array, Array]:
    """Empirical-Bayes shrinkage for first-stage terms, and the probability that each is real.

    The prior is a mixture of normals whose weights are fitted to all the Wald ``statistics``.
    A lone weak term is then put down to chance, while hundreds of them support each other.
    """
    inflation = 1 + _SIGNAL
    likelihood = stats.chi2.logpdf(np.maximum(statistics, 1e-9)[:, None] / inflation, dof[:, None])
    likelihood -= np.log(inflation)
    prior_counts = np.where(_SIGNAL == 0, irrelevant, _SIGNAL_PSEUDO_COUNT)
    membership = special.softmax(likelihood, axis=1)
    for _ in range(200):
        # Leaving a term out of its own prior stops it from vouching for itself.
        counts = prior_counts + membership.sum(axis=0) - membership
        membership = special.softmax(likelihood + np.log(counts), axis=1)
    return membership @ (_SIGNAL / inflation), 1 - membership[:, 0]
