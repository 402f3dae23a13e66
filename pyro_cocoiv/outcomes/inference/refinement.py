"""Choose how many nodes the hidden cause is summed over, under a binary treatment.

Where an outcome all but reveals the hidden cause, a row's likelihood is a narrow peak that can fall
between two nodes. The fit then takes the gaps for noise, and moves the effect to make up for it.
"""

import numpy as np

from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.regression.linalg import Array

# An error moves the effect by up to about as many posterior standard deviations, and mostly less.
_TOLERANCE = 0.15
_CHECKED_DRAWS = 10
# Past so many nodes, or so many likelihoods in one gradient, a fit would take many minutes.
_MOST_NODES, _MOST_CELLS = 192, 5_000_000


def refined(density: Density, vectors: Array) -> tuple[Density, bool]:
    """The density with its nodes doubled until that no longer changes it at ``vectors``.

    ``vectors`` (..., size) are a mode or draws, near which the density was adapted. Also returns
    whether the nodes are enough, which they are not if no more can be afforded. Nothing here is
    random, so a saved fit's draws give the same nodes again.
    """
    if not density.summed:
        return density, True
    vectors = vectors.reshape(-1, density.size)
    vectors = vectors[:: max(1, len(vectors) // _CHECKED_DRAWS)]
    by_row = density.by_row(vectors)
    while True:
        finer = density.with_nodes(2 * density.rows.nodes)
        closer = finer.by_row(vectors)
        enough = _error(closer - by_row, density.rows.weights.numpy()) < _TOLERANCE
        if enough or finer.rows.nodes > _MOST_NODES or finer.cells > _MOST_CELLS:
            return density, enough
        density, by_row = finer, closer


def _error(changes: Array, weights: Array) -> float:
    """How far apart two rules are, from the ``changes`` (draws, n) in the rows' log densities.

    Their sum of squares is about twice the Kullback-Leibler divergence between the tables that the
    rules predict, so where it is small no inference can tell them apart. Each draw counts for at
    most one, so that a single draw far out in a tail does not decide.
    """
    return float(np.fmin(np.sqrt(changes**2 @ weights), 1.0).mean())
