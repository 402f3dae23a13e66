"""Which columns move the treatment. The outcome plays no part in this."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.directions import Direction

# Prior variances of a first-stage coefficient, as multiples of its sampling variance.
_SIGNAL = np.array([0.0, 2.0, 8.0, 32.0, 128.0, 1e3, 1e4, 1e5, 1e6])
_SIGNAL_PSEUDO_COUNT = 0.05
# So many columns' worth of belief that a column does not move the treatment.
_IDLE_PSEUDO_COUNT = 1.0


def relevance(directions: Sequence[Direction]) -> Array:
    """The probability that each column moves the treatment, by empirical Bayes.

    The prior is a mixture of normals whose weights are fitted to all the first-stage statistics.
    A lone weak column is then put down to chance, while hundreds of them support each other.
    """
    statistics = np.array([max(own.first_stage, 1e-9) for own in directions])
    dof, inflation = np.array([len(own.positions) for own in directions]), 1 + _SIGNAL
    # The log density of a scaled χ², less what is the same at every scale.
    likelihood = -(statistics[:, None] / inflation + np.outer(dof, np.log(inflation))) / 2
    prior_counts = np.where(_SIGNAL == 0, _IDLE_PSEUDO_COUNT, _SIGNAL_PSEUDO_COUNT)
    membership = special.softmax(likelihood, axis=1)
    for _ in range(50):
        # Leaving a column out of its own prior stops it from vouching for itself.
        counts = prior_counts + membership.sum(axis=0) - membership
        membership = special.softmax(likelihood + np.log(counts), axis=1)
    return membership[:, 1:].sum(axis=1)
