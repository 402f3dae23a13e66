"""Least-squares building blocks shared by the role step and the estimators."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

# A direction that keeps less than this share of its variance is rounding error.
RANK_TOLERANCE = 1e-9


def side_by_side(blocks: Sequence[Array], rows: int) -> Array:
    """Join matrices and vectors as columns. No blocks give a matrix with no columns."""
    return np.column_stack([np.empty((rows, 0)), *blocks])


def whitener(gram: Array, floor: float = RANK_TOLERANCE) -> Array:
    """W with Wᵀ·gram·W = I, leaving out directions whose eigenvalue is below ``floor``."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > floor
    return vectors[:, kept] / np.sqrt(values[kept])


def orthonormal(matrix: Array, floor: float = RANK_TOLERANCE) -> Array:
    """Uncorrelated columns of mean square one that span ``matrix``, itself of order one."""
    return matrix @ whitener(matrix.T @ matrix / len(matrix), floor)


def residual(values: Array, basis: Array) -> Array:
    """What is left of ``values`` after regression on a basis from :func:`orthonormal`."""
    return values - basis @ (basis.T @ values / len(basis))


def basis_with_intercept(matrix: Array) -> Array:
    """An orthonormal basis of a constant and the columns of ``matrix``, in any units."""
    return np.column_stack([np.ones(len(matrix)), orthonormal(standardized(matrix))])


def standardized(matrix: Array) -> Array:
    """Columns of mean zero and variance one. Constant columns become zero."""
    centered = matrix - matrix.mean(axis=0)
    spread = centered.std(axis=0)
    return centered / np.where(spread > 0, spread, 1.0)


def cluster_sums(scores: Array, clusters: Indices | None) -> Array:
    """Add up rows within clusters, so that the rows of the result are independent."""
    if clusters is None:
        return scores
    rows = np.arange(len(clusters))
    return sparse.csr_array((np.ones(len(rows)), (clusters, rows))) @ scores


def score_statistic(scores: Array, clusters: Indices | None) -> tuple[float, int]:
    """The robust chi-squared statistic that ``scores`` have mean zero, and its rank."""
    sums = cluster_sums(scores, clusters)
    gram = sums.T @ sums
    whitened = sums.sum(axis=0) @ whitener(gram, RANK_TOLERANCE * np.trace(gram))
    return float(whitened @ whitened), len(whitened)
