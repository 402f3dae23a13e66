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
# The least share that a column can add to others, and still leave a direction above that.
FAINTEST = 4 * RANK_TOLERANCE
# Past this many columns, arithmetic costs more than the calls do.
LARGE = 200
_SMALL = 40
_CACHED_CELLS, _FEWEST_ROWS = 500_000, 2000


def side_by_side(blocks: Sequence[Array], rows: int) -> Array:
    """Join matrices and vectors as columns. No blocks give a matrix with no columns."""
    columns = [np.atleast_2d(np.transpose(block)) for block in blocks]
    # Column by column in memory: NumPy is several times slower along short rows.
    joined = np.empty((sum(map(len, columns)), rows))
    return np.concatenate([joined[:0], *columns], out=joined).T


def combined(matrix: Array, weights: Array) -> Array:
    """``matrix @ weights``, laid out as :func:`side_by_side` lays it."""
    if matrix.shape[1] == 1 and weights.ndim == 2:
        # BLAS is several times slower at an outer product.
        return (weights.T * matrix.T).T
    return (weights.T @ matrix.T).T


def subtracted(values: Array, matrix: Array, weights: Array) -> Array:
    """Take ``matrix @ weights`` from ``values`` in place, with no array of their size between."""
    step = max(_CACHED_CELLS * len(values) // max(values.size, 1), _FEWEST_ROWS)
    for start in range(0, len(values), step):
        values[start : start + step] -= combined(matrix[start : start + step], weights)
    return values


def products(first: Array, second: Array) -> Array:
    """All products of columns, (n, a) and (n, b) to (n, a·b). ``second`` varies fastest."""
    each = np.multiply(first.T[:, None], second.T, order="C")
    return each.reshape(first.shape[1] * second.shape[1], len(first)).T


def whitener(gram: Array, floor: float = RANK_TOLERANCE) -> Array:
    """W with Wᵀ·gram·W = I, leaving out directions whose eigenvalue is below ``floor``."""
    if len(gram) > LARGE and (weights := _cholesky_whitener(gram, floor)) is not None:
        return weights
    return np.ascontiguousarray(principal_axes(gram, floor)[:, ::-1])


def _cholesky_whitener(gram: Array, floor: float) -> Array | None:
    """R⁻¹ for gram = RᵀR, or None unless trace(gram⁻¹) rules out eigenvalues below ``floor``."""
    try:
        inverse = _triangular_inverse(np.asarray(np.linalg.cholesky(gram), float).T)
    except np.linalg.LinAlgError:
        return None
    return inverse if floor * np.vdot(inverse, inverse) < 1 else None


def _triangular_inverse(upper: Array) -> Array:
    """By halves. SciPy has this, but its BLAS threads and NumPy's then fight for the cores."""
    if len(upper) <= _SMALL:
        return np.asarray(np.linalg.inv(upper), float)
    inverse, half = np.zeros(upper.shape), len(upper) // 2
    first = inverse[:half, :half] = _triangular_inverse(upper[:half, :half])
    second = inverse[half:, half:] = _triangular_inverse(upper[half:, half:])
    inverse[:half, half:] = -first @ upper[:half, half:] @ second
    return inverse


def any_whitener(gram: Array, floor: float = RANK_TOLERANCE) -> Array:
    """A quicker :func:`whitener`, for results that no rotation of its columns can change."""
    weights = _cholesky_whitener(gram, floor) if len(gram) else None
    return principal_axes(gram, floor) if weights is None else weights


def principal_axes(gram: Array, floor: float = RANK_TOLERANCE) -> Array:
    """A :func:`whitener` whose columns give the principal components, from the largest down."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > floor
    return (vectors[:, kept] / np.sqrt(values[kept]))[:, ::-1]


def orthonormal(matrix: Array, floor: float = RANK_TOLERANCE) -> Array:
    """A basis B (n, rank) of ``matrix``, with BᵀB = n·I. Its columns must be of order one."""
    return combined(matrix, whitener(matrix.T @ matrix / len(matrix), floor))


def residual(values: Array, basis: Array) -> Array:
    """What is left of ``values`` after regression on a basis from :func:`orthonormal`."""
    return subtracted(values.copy(order="F"), basis, basis.T @ values / len(basis))


def standardized(matrix: Array) -> Array:
    """Columns of mean zero and variance one. Constant columns become zero."""
    centered = matrix - matrix.mean(axis=0)
    spread = np.sqrt(np.einsum("i...,i...->...", centered, centered) / len(centered))
    return np.divide(centered, np.where(spread > 0, spread, 1.0), out=centered)


def mid_ranks(values: Array) -> Array:
    """Ranks from 1, with ties at their mean. SciPy's stable sort takes five times as long."""
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[level]


def unit_columns(matrix: Array) -> Array:
    """Columns of mean square one. Those of zeros stay so."""
    return matrix / np.sqrt(np.mean(matrix**2, axis=0)).clip(min=RANK_TOLERANCE)


def quadratic_form(sums: Array, covariance: Array) -> Array:
    """sᵀ·V⁻¹·s over the last axes. A slight ridge covers a V from too few clusters."""
    ridge = 1e-12 * np.trace(covariance, axis1=-2, axis2=-1)[..., None, None] + 1e-300
    solved = np.linalg.solve(covariance + ridge * np.eye(sums.shape[-1]), sums[..., None])
    return np.sum(sums * solved[..., 0], axis=-1)


def unusual_rows(values: Array) -> int:
    """How many rows differ from the median row."""
    # NumPy sorts faster than it selects.
    middle = np.sort(values, axis=0)[[(len(values) - 1) // 2, len(values) // 2]].mean(axis=0)
    return int((values != middle).any(axis=1).sum())


def new_directions(gram: Array, groups: Sequence[Indices], floor: float = FAINTEST) -> list[Array]:
    """For each group of columns, orthonormal combinations that earlier groups do not span."""
    if len(gram) > LARGE and _cholesky_whitener(gram, floor) is not None:
        return [np.eye(len(group)) for group in groups]
    # A Cholesky factor grown one group at a time; each row is a direction found so far.
    factor, rank, directions = np.zeros_like(gram), 0, []
    for group in groups:
        unexplained = gram[group] - factor[:rank, group].T @ factor[:rank]
        weights = whitener(unexplained[:, group], floor)
        factor[rank : rank + weights.shape[1]] = weights.T @ unexplained
        rank += weights.shape[1]
        directions.append(weights / np.linalg.norm(weights, axis=0))
    return directions


def independent_columns(matrix: Array) -> Indices:
    """The positions of the columns that earlier ones do not span. They must be of order one."""
    directions = new_directions(
        matrix.T @ matrix / len(matrix), list(np.arange(matrix.shape[1])[:, None])
    )
    return np.flatnonzero([block.shape[1] for block in directions])


def log(values: Any) -> Any:
    """The logarithm, with no warning at zero."""
    with np.errstate(divide="ignore"):
        return np.log(values)
