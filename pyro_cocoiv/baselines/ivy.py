"""Ivy (Kuang et al., 2020): the covariates as noisy votes on one hidden binary instrument."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from pyro_cocoiv.baselines.candidates import candidates
from pyro_cocoiv.baselines.interface import Baseline
from pyro_cocoiv.baselines.ising import Clique
from pyro_cocoiv.baselines.robust_pca import robust_pca
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices, Mask

_FEWEST_CANDIDATES = 3
_MOST_SCREENED = 500
# A clique's normaliser sums over 3^size states.
_LARGEST_CLIQUE = 8


@dataclass(frozen=True)
class Tally:
    """P(z = 1 | votes). A vote is −1 below a column's first cut, 1 above its second, or else 0."""

    schema: Schema
    cuts: Array
    cliques: list[tuple[Indices, Clique]]

    def __call__(self, d: Array, x: Array | None) -> tuple[Array, Array]:
        votes = _votes(candidates(self.schema, d), self.cuts)
        log_odds = sum(clique.log_odds(votes[:, members]) for members, clique in self.cliques)
        return expit(log_odds)[:, None], d[:, :0]


@dataclass(frozen=True, kw_only=True)
class Ivy(Baseline):
    """Ivy assumes that the valid candidates agree through one instrument, and outweigh the rest.

    A column of up to three values votes by its level, and any other by its tercile. A missing
    value abstains. The treatment only sets the instrument's sign.

    Attributes
    ----------
    screen
        Whether to drop invalid candidates and find dependent pairs, by robust PCA of the inverse
        correlation matrix. It takes up to 500 candidates.
    validity_threshold
        The share of the best candidate's score that another needs in order to stay.
    dependence_threshold
        The partial correlation, given the instrument, past which a pair counts as dependent.
    """

    name = "Ivy"
    binary_only = True

    screen: bool = True
    validity_threshold: float = 0.25
    dependence_threshold: float = 0.15

    def learn(self, study: Study) -> Tally:
        values = candidates(study.schema, study.d)
        self._refuse_count(values.shape[1])
        cuts = np.column_stack([_cuts(column) for column in values.T])
        votes = _votes(values, cuts)
        correlation = np.asarray(np.corrcoef(votes.T))
        kept, dependent = self._structure(correlation)
        votes = votes[:, kept]
        count, group = connected_components(dependent)
        # Two copies of a third column have no edge, but they still agree given z.
        accuracy = accuracies(correlation[np.ix_(kept, kept)], group[:, None] == group)
        if accuracy @ np.corrcoef(study.x, votes.T)[0, 1:] < 0:
            accuracy = -accuracy
        cliques, ranked = [], np.argsort(-np.abs(accuracy))
        for part in (ranked[group[ranked] == number][:_LARGEST_CLIQUE] for number in range(count)):
            clique = Clique.matching(votes[:, part], accuracy[part], dependent[np.ix_(part, part)])
            cliques.append((kept[part], clique))
        return Tally(study.schema, cuts, cliques)

    def _structure(self, correlation: Array) -> tuple[Indices, Mask]:
        """The candidates to keep, and which pairs of them are dependent."""
        count = len(correlation)
        if not self.screen:
            return np.arange(count), np.zeros((count, count), dtype=bool)
        # The ridge is for the levels of a category, which add up to a constant.
        low_rank, sparse = robust_pca(linalg.inv(correlation + 0.01 * np.eye(count)))
        values, vectors = np.linalg.eigh(low_rank)
        # Summing out z subtracts one factor from the inverse. If none shows, nothing is ranked.
        scores = np.abs(correlation @ vectors[:, 0]) if values[0] < -1e-6 else np.ones(count)
        least = min(self.validity_threshold * scores.max(), np.sort(scores)[-_FEWEST_CANDIDATES])
        kept = np.flatnonzero(scores >= least)
        spread = np.sqrt(np.abs(np.diag(sparse)))
        dependent = np.abs(sparse) > self.dependence_threshold * np.outer(spread, spread)
        np.fill_diagonal(dependent, False)
        return kept, dependent[np.ix_(kept, kept)]

    def _refuse_count(self, count: int) -> None:
        if count < _FEWEST_CANDIDATES:
            raise InputError(f"Ivy needs at least {_FEWEST_CANDIDATES} candidates, not {count}.")
        if self.screen and count > _MOST_SCREENED:
            raise InputError(
                f"Ivy screens at most {_MOST_SCREENED} candidates, and there are {count:,}. "
                "Choose covariates, or pass screen=False."
            )


def accuracies(correlation: Array, dependent: Mask) -> Array:
    """corr(w_j, z), up to one sign, from corr(w_i, w_j) = corr(w_i, z) · corr(w_j, z).

    That is linear in the logarithms, and holds for pairs that are independent given z.
    """
    # The logarithm of a small correlation is noisy, so pairs are weighted by their precision.
    # Dependent pairs keep a trace of weight, for a candidate that has no others.
    trust = np.where(dependent, 1e-6, 1.0) * (1 - np.eye(len(correlation)))
    size = np.abs(correlation).clip(min=1e-6)
    weights = trust * size**2
    normal_matrix = weights + np.diag(weights.sum(axis=1))
    logs = np.linalg.lstsq(normal_matrix, (weights * np.log(size)).sum(axis=1), rcond=None)[0]
    signs = np.sign(np.linalg.eigh(trust * correlation)[1][:, -1])
    return signs * np.exp(logs.clip(max=-0.01))


def _cuts(column: Array) -> Array:
    levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    if len(levels) == 1:
        # Only whether it is missing varies, so it abstains or votes 1.
        return np.full(2, -np.inf)
    between = (levels[:-1] + levels[1:]) / 2
    if len(levels) <= 3:
        return between[[0, -1]]
    shares = np.cumsum(counts)[:-1] / counts.sum()
    return between[[np.abs(shares - third).argmin() for third in (1 / 3, 2 / 3)]]


def _votes(values: Array, cuts: Array) -> Array:
    return (values > cuts[1]).astype(float) - (values < cuts[0])
