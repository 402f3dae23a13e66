"""Check an approximation by its importance weights, and correct it by them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from pyro.ops.stats import fit_generalized_pareto
from torch import Tensor

from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.regression.linalg import Array

# Gives so many vectors (count, size), with their log densities up to a constant.
Proposal = Callable[[int], tuple[Array, Array]]

_TRIAL, _BATCHES = 200, 3
# Weights are trusted below this Pareto k (Vehtari and others 2024), if they leave this many draws.
_HEAVY, _EFFECTIVE = 0.7, 300
# With this share of the draws effective, there is nothing to correct.
_EXACT = 0.95


@dataclass(frozen=True)
class Weighed:
    """Vectors (count, size): the posterior's if the approximation ``holds``, and else its own."""

    vectors: Array
    holds: bool
    pareto_k: float


def weighed(density: Density, proposal: Proposal, count: int) -> Weighed:
    """Draw from the ``proposal`` until its weights give enough draws, or plainly will not."""
    vectors, log_weights, size = np.empty((0, density.size)), np.empty(0), _TRIAL
    while True:
        drawn, log_density = proposal(size)
        if not np.ptp(drawn, axis=0).all():
            # A point estimate has equal weights, and is no posterior.
            return Weighed(_shuffled(proposal(count)[0]), False, math.inf)
        vectors = np.vstack([vectors, drawn])
        log_weights = np.append(log_weights, -density.potential(drawn) - log_density)
        weights, shape = (
            np.exp(log_weights - log_weights.max()),
            pareto_k(torch.tensor(log_weights)),
        )
        share = weights.mean() ** 2 / np.mean(weights**2)
        if share > _EXACT:
            return Weighed(_shuffled(proposal(count)[0]), True, shape)
        if shape < _HEAVY and share * len(weights) >= _EFFECTIVE:
            # Systematic resampling keeps the proposal's even spacing.
            spots = (np.arange(count) + 0.5) / count * weights.sum()
            return Weighed(
                _shuffled(vectors[np.searchsorted(weights.cumsum(), spots)]), True, shape
            )
        most = _TRIAL + _BATCHES * max(count, _TRIAL)
        if len(weights) >= most or share * most < _EFFECTIVE:
            return Weighed(_shuffled(proposal(count)[0]), False, shape)
        size = max(count, _TRIAL)


def pareto_k(log_weights: Tensor) -> float:
    """The shape k of a generalised Pareto, fitted to the largest of n importance weights.

    ``log_weights`` has shape (n,), and the tail is its top min(n / 5, 3√n). Above 0.7, the guide
    is far from the posterior. This is ArviZ's k, except where that is +∞: for 20 draws or fewer,
    and for equal weights.
    """
    size = math.ceil(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights))))
    largest = (log_weights - log_weights.max()).topk(size + 1).values.exp()
    excess = (largest[:-1] - largest[-1]).clamp(min=1e-300)
    # Equal weights have no tail: the guide is exact.
    return -math.inf if excess[0] < 1e-5 else float(fit_generalized_pareto(excess)[0])


def _shuffled(vectors: Array) -> Array:
    return vectors[torch.randperm(len(vectors)).numpy()]
