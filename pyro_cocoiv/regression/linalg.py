"""Least-squares building blocks shared by the role step and the estimators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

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


def standardized(matrix: Array) -> Array:
    """Columns of mean zero and variance one. Constant columns become zero."""
    centered = matrix - matrix.mean(axis=0)
    spread = centered.std(axis=0)
    return centered / np.where(spread > 0, spread, 1.0)


def unusual_rows(values: Array) -> int:
    """How many rows differ from the median row."""
    return int((values != np.median(values, axis=0)).any(axis=1).sum())


def new_directions(gram: Array, groups: Sequence[Indices]) -> list[Array]:
    """For each group of columns, orthonormal combinations that earlier groups do not span."""
    # A Cholesky factor grown one group at a time; each row is a direction found so far.
    factor, rank, found = np.zeros_like(gram), 0, []
    for own in groups:
        unexplained = gram[own] - factor[:rank, own].T @ factor[:rank]
        weights = whitener(unexplained[:, own], 100 * RANK_TOLERANCE)
        factor[rank : rank + weights.shape[1]] = weights.T @ unexplained
        rank += weights.shape[1]
        found.append(weights / np.linalg.norm(weights, axis=0))
    return found


def log(values: Any) -> Any:
    """The logarithm, with no warning at zero."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def log_sum(values: Array) -> Array:
    """log Σ exp over the first axis. scipy's handles signs too, at several times the cost."""
    peak = np.nan_to_num(values.max(axis=0, initial=-np.inf), neginf=0.0)
    return peak + log(np.exp(values - peak).sum(axis=0))
