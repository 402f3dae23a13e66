"""A regression's marginal likelihood as a function of its prior scales."""

import numpy as np
import torch
from torch import Tensor

from pyro_cocoiv.outcomes.process.triangular import inverse_diagonal
from pyro_cocoiv.regression.linalg import Array, Mask

# Added to a Gram matrix, as a share of its diagonal, so that rounding leaves it positive.
_JITTER = 1e-12
# No residual is taken to be under this share of the target's sum of squares.
_EXACT_FIT = 1e-10
# The least scale, as a share of the noise. It stands for zero, which has no reciprocal.
FAINTEST = 1e-30


def factor(gram: Tensor, scales: Tensor) -> Tensor:
    """The lower Cholesky factor of the weights' precision, gram + diag(scales)⁻²."""
    # It is symmetric, and its transpose is laid out as LAPACK needs to work in place.
    precision = gram.clone(memory_format=torch.contiguous_format).T
    precision.diagonal().mul_(1 + _JITTER).add_(scales**-2)
    return torch.linalg.cholesky(precision, out=precision)


class MarginalLikelihood:
    """log p(t) for t ~ Normal(0, σ²·(I + F·diag(scales)²·Fᵀ)), at the σ that is likeliest.

    It reads the rows only through the Gram matrix of [F, t], on whatever device that lies. The
    features that are not ``learned`` keep their ``scales``, and are integrated out once.
    """

    def __init__(self, gram: Tensor, scales: Array, learned: Mask, dof: float) -> None:
        fixed, rest = (
            torch.tensor(np.flatnonzero(chosen), device=gram.device)
            for chosen in (~learned, np.append(learned, True))
        )
        held = torch.tensor(scales[~learned].clip(min=FAINTEST), device=gram.device)
        lower = factor(gram[fixed[:, None], fixed], held)
        shared = torch.linalg.solve_triangular(lower, gram[fixed[:, None], rest], upper=False)
        self.gram = gram[rest[:, None], rest]
        self.gram.diagonal().mul_(1 + _JITTER)
        self.gram -= shared.T @ shared
        self.dof, self.floor = dof, _EXACT_FIT * gram[-1, -1]
        self.constant = -float((lower.diagonal() * held).log().sum())

    def __call__(self, scales: Tensor) -> Tensor:
        """The evidence, up to a constant of the rows, for the learned features' ``scales``."""
        logs = scales.log()
        with torch.no_grad():
            placed = scales.to(self.gram.device)
            lower, pull = factor(self.gram[:-1, :-1], placed), self.gram[:-1, -1]
            mean = torch.cholesky_solve(pull[:, None], lower)[:, 0]
            squares = (self.gram[-1, -1] - mean @ pull).clamp(min=0) + self.floor
            value = -(lower.diagonal() * placed).log().sum() - self.dof / 2 * squares.log()
            slope = (mean**2 * self.dof / squares + inverse_diagonal(lower)) / placed**2 - 1
        # The slope is known in closed form, which is much quicker than a factorisation's own.
        return self.constant + value.cpu() + slope.cpu() @ (logs - logs.detach())
