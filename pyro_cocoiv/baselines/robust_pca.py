"""Split a symmetric matrix into a low-rank part and a sparse part."""

import numpy as np

from pyro_cocoiv.regression.linalg import Array

_MAX_STEPS = 500
_TOLERANCE = 1e-5


def robust_pca(matrix: Array) -> tuple[Array, Array]:
    """L and S that minimise ‖L‖* + ‖S‖₁ / √p subject to L + S = matrix.

    This is principal component pursuit (Candès et al., 2011), by alternating directions.
    """
    size, step = len(matrix), np.linalg.norm(matrix, 2) / 10
    sparse, multiplier = np.zeros_like(matrix), np.zeros_like(matrix)
    for _ in range(_MAX_STEPS):
        values, vectors = np.linalg.eigh(matrix - sparse + multiplier)
        low_rank = (vectors * _shrunk(values, step)) @ vectors.T
        before, sparse = sparse, _shrunk(matrix - low_rank + multiplier, step / np.sqrt(size))
        gap = matrix - low_rank - sparse
        multiplier += gap
        if max(np.abs(gap).max(), np.abs(sparse - before).max()) < _TOLERANCE * step:
            break
    return low_rank, sparse


def _shrunk(values: Array, amount: float) -> Array:
    return np.sign(values) * (np.abs(values) - amount).clip(min=0)
