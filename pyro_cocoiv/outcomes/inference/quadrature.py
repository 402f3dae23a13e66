"""Nodes over which each row's own latents are summed or integrated out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from math import log

import numpy as np
import torch
from torch import Tensor

from pyro_cocoiv.outcomes.tracing import Sites

# Gauss-Hermite points on each axis, by the number of axes. More axes get random points.
_POINTS = {0: 1, 1: 7, 2: 5}
_NEWTON_STEPS, _HALVINGS = 15, 6
# A tenth of a prior's precision, in the coordinates' units.
_LEAST_CURVATURE = 0.004


@dataclass(frozen=True)
class Quadrature:
    """Every combination of the discrete latents, with a normal around the continuous ones' mode.

    This is adaptive Gauss-Hermite quadrature (Liu and Pierce 1994), for c combinations, n rows, m
    coordinates and k points.

    Attributes
    ----------
    kinds
        Each discrete site's value (c,) in each combination.
    mean, root, log_volume
        The normal's mean (c, n, m), a root (c, n, m, m) of its covariance, and the root's log
        determinant (c, n).
    points, log_masses
        Points (k, n, m) that stand for a standard normal, and their log probabilities (k,).
    """

    kinds: Sites
    mean: Tensor
    root: Tensor
    log_volume: Tensor
    points: Tensor
    log_masses: Tensor

    @classmethod
    def of(cls, discrete: Sites, rows: int, size: int) -> "Quadrature":
        """Nodes at the priors' centres, for these sites' values and so many coordinates."""
        combinations = list(product(*discrete.values()))
        kinds = dict(zip(discrete, map(torch.stack, zip(*combinations, strict=True)), strict=True))
        mean = torch.zeros(len(combinations), rows, size)
        return cls(
            kinds, mean, torch.diag_embed(mean + 1), mean.sum(-1), *_standard_points(rows, size)
        )

    def __len__(self) -> int:
        return len(self.mean) * len(self.points)

    def nodes(self) -> tuple[Tensor, Sites, Tensor]:
        """The coordinates (c·k, n, m), the discrete values (c·k,) and the log weights (c·k, n)."""
        free = self.mean[:, None] + (self.root[:, None] * self.points[:, :, None]).sum(-1)
        kinds = {name: own.repeat_interleave(len(self.points)) for name, own in self.kinds.items()}
        against = self.points.square().sum(-1) / 2 + self.log_masses[:, None]
        weights = self.log_volume[:, None] + against
        return free.flatten(0, 1), kinds, weights.flatten(0, 1)

    def randomized(self) -> "Quadrature":
        """The same with points drawn afresh, so that choosing one by its weight is a draw."""
        count = len(self.points) + 1 if self.points.shape[-1] else 1
        points = torch.randn(count, *self.points.shape[1:])
        return replace(self, points=points, log_masses=torch.full([count], -log(count)))

    def adapted(self, log_joint: Callable[[Tensor], Tensor]) -> "Quadrature":
        """The nodes moved to the modes of ``log_joint``, which takes (c, n, m) to (c, n)."""
        mean, root = self.mean, self.root
        for _ in range(_NEWTON_STEPS if mean.numel() else 0):
            value, slope, hessian = _derivatives(log_joint, mean)
            values, vectors = torch.linalg.eigh(-hessian.nan_to_num())
            root = vectors / values.abs().clamp(min=_LEAST_CURVATURE).sqrt()[..., None, :]
            white = root.mT @ slope.nan_to_num()[..., None]
            if white.abs().max() < 0.02:
                break
            step = (root @ white)[..., 0]
            for _ in range(_HALVINGS):
                if (better := log_joint(mean + step) >= value - 1e-9).all():
                    break
                step = torch.where(better[..., None], step, step / 4)
            mean = mean + step
        return replace(self, mean=mean, root=root, log_volume=torch.linalg.slogdet(root).logabsdet)


def _standard_points(rows: int, size: int) -> tuple[Tensor, Tensor]:
    if size in _POINTS:
        points, masses = np.polynomial.hermite_e.hermegauss(_POINTS[size])
        chosen = np.array(list(product(range(len(points)), repeat=size)), np.intp)
        grid = torch.tensor(points[chosen])[:, None].expand(-1, rows, -1)
        return grid, torch.tensor(np.log(masses / masses.sum())[chosen].sum(axis=1))
    # Pairs with the normal's first three moments. Each row has its own, so errors average out.
    half = torch.linalg.qr(torch.randn(rows, 2 * size, size)).Q.transpose(0, 1) * (2 * size) ** 0.5
    return torch.cat([half, -half]), torch.full([4 * size], -log(4 * size))


@torch.enable_grad()
def _derivatives(function: Callable[[Tensor], Tensor], at: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's value, gradient and Hessian. Rows are independent, so sums give them all."""
    point = at.clone().requires_grad_()
    value = function(point)
    (slope,) = torch.autograd.grad(value.sum(), point, create_graph=True)
    hessian = [
        torch.autograd.grad(own.sum(), point, retain_graph=True)[0]
        for own in (slope + 0 * point).unbind(-1)
    ]
    return value.detach(), slope.detach(), torch.stack(hessian, -1)
