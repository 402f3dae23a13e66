"""Products that torch would work out in full, although half of each is known beforehand."""

import torch
from torch import Tensor

# Columns in a block. Narrower ones skip more of the known half, but multiply more slowly.
_BLOCK = 96


def gram_of(columns: Tensor) -> Tensor:
    """columnsᵀ·columns, from the blocks on and below its diagonal."""
    width = columns.shape[1]
    gram = columns.new_empty(width, width)
    for start in range(0, width, _BLOCK):
        end = start + _BLOCK
        gram[start:end, :end] = block = columns[:, start:end].T @ columns[:, :end]
        gram[:start, start:end] = block[:, :start].T
    return gram


def inverse_diagonal(lower: Tensor) -> Tensor:
    """The diagonal of (lower·lowerᵀ)⁻¹, which is the sums of squares of the columns of lower⁻¹."""
    sums = lower.new_empty(len(lower))
    for start in range(0, len(lower), _BLOCK):
        corner = lower[start:, start:]
        units = lower.new_zeros(min(_BLOCK, len(corner)), len(corner)).fill_diagonal_(1).T
        columns = torch.linalg.solve_triangular(corner, units, upper=False)
        sums[start : start + _BLOCK] = columns.square_().sum(0)
    return sums
