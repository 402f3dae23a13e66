"""Ivy's Ising model, for one group of votes that depend on each other given the instrument."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import optimize
from scipy.special import logsumexp, softmax

from pyro_cocoiv.regression.linalg import Array, Mask

# Estimated moments may belong to no distribution, and the weights would then run off to infinity.
_RIDGE = 1e-4


@dataclass(frozen=True)
class Clique:
    """p(w | z) ∝ exp(z Σ θ_j w_j + Σ a_j w_j + Σ b_jk w_j w_k), for z = ±1 with equal chances.

    The last sum is over dependent pairs, and over j = k, which sets how often a vote abstains.
    """

    weights: Array
    offset: float

    @classmethod
    def matching(cls, votes: Array, accuracy: Array, dependent: Mask) -> "Clique":
        """The model with the moments of ``votes`` (rows, size) and corr(w_j, z) = accuracy_j."""
        size = votes.shape[1]
        first, second = np.nonzero(np.triu(dependent) | np.eye(size, dtype=bool))

        def visible(w: Array) -> Array:
            return np.hstack([w, w[:, first] * w[:, second]])

        states = np.array(list(product(*(np.unique(column) for column in votes.T))))
        statistics = np.stack([np.hstack([z * states, visible(states)]) for z in (-1, 1)])
        moments = np.concatenate([accuracy * votes.std(axis=0), visible(votes).mean(axis=0)])

        def loss(theta: Array) -> tuple[float, Array]:
            energy = statistics @ theta
            implied = np.einsum("zs,zsk->k", softmax(energy, axis=1), statistics) / 2
            value = logsumexp(energy, axis=1).mean() - theta @ moments + _RIDGE * theta @ theta / 2
            return value, implied - moments + _RIDGE * theta

        theta = optimize.minimize(loss, np.zeros(len(moments)), jac=True, method="L-BFGS-B").x
        below, above = logsumexp(statistics @ theta, axis=1)
        return cls(2 * theta[:size], float(below - above))

    def log_odds(self, votes: Array) -> Array:
        """log p(w | z = 1) − log p(w | z = −1) for each row."""
        return votes @ self.weights + self.offset
