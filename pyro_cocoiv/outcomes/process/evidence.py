"""A regression's marginal likelihood as a function of its prior scales, and SVI's steps on it."""

from typing import Any

import numpy as np
import torch
from pyro.optim import PyroOptim
from torch import Tensor

from pyro_cocoiv.regression.linalg import Array, Mask

# Added to a Gram matrix, as a share of its diagonal, so that rounding leaves it positive.
_JITTER = 1e-12
# No residual is taken to be under this share of the target's sum of squares.
_EXACT_FIT = 1e-10


def factor(gram: Tensor, scales: Tensor) -> Tensor:
    """The lower Cholesky factor of I + diag(scales)·gram·diag(scales)."""
    precision = gram * scales[:, None] * scales
    precision.diagonal().mul_(1 + _JITTER).add_(1)
    return torch.linalg.cholesky(precision)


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
        held = torch.tensor(scales[~learned], device=gram.device)
        lower = factor(gram[fixed][:, fixed], held)
        shared = torch.linalg.solve_triangular(
            lower, held[:, None] * gram[fixed][:, rest], upper=False
        )
        self.gram = gram[rest][:, rest]
        self.gram.diagonal().mul_(1 + _JITTER)
        self.gram -= shared.T @ shared
        self.dof, self.floor = dof, _EXACT_FIT * gram[-1, -1]
        self.constant = -float(lower.diagonal().log().sum())

    def __call__(self, scales: Tensor) -> Tensor:
        """The evidence, up to a constant of the rows, for the learned features' ``scales``."""
        logs = scales.log()
        with torch.no_grad():
            placed = scales.to(self.gram.device)
            lower, pull = factor(self.gram[:-1, :-1], placed), placed * self.gram[:-1, -1]
            mean = torch.cholesky_solve(pull[:, None], lower)[:, 0]
            squares = (self.gram[-1, -1] - mean @ pull).clamp(min=0) + self.floor
            value = -lower.diagonal().log().sum() - self.dof / 2 * squares.log()
            slope = mean**2 * self.dof / squares + torch.cholesky_inverse(lower).diagonal() - 1
        # The slope is known in closed form, which is much quicker than a factorisation's own.
        return self.constant + value.cpu() + slope.cpu() @ (logs - logs.detach())


class Rprop(PyroOptim):
    """Riedmiller's steps: each grows while its gradient keeps its sign, and halves when it turns.

    They suit log scales, whose gradients differ by orders of magnitude. Pyro's own class would
    import torch's compiler, which takes as long as the fit.
    """

    def __init__(self) -> None:
        self.steps: dict[Tensor, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        for value in params:
            size, last = self.steps.get(value, (torch.full_like(value, 0.3), 0 * value))
            # A slope this slight is not worth a step, and its sign may be rounding's.
            sign = value.grad.sign() * (value.grad.abs() > 0.01)
            turned = sign * last
            size = (size * (1 + 0.2 * (turned > 0) - 0.5 * (turned < 0))).clamp(max=1.0)
            sign *= turned >= 0
            value -= size * sign
            self.steps[value], value.grad = (size, sign), None
