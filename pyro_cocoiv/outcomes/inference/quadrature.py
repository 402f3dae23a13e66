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
        Points (k, n, m) that stand for a standard normal, and their log probabilities (k, n).
    """

    kinds: Sites
    mean: Tensor
    root: Tensor
    log_volume: Tensor
    points: Tensor
    log_masses: Tensor

    @classmethod
    def of(cls, discrete: Sites, present: Tensor) -> "Quadrature":
        """Nodes at the priors' centres, for these sites' values and each row's axes (n, m)."""
        combinations = list(product(*discrete.values()))
        kinds = dict(zip(discrete, map(torch.stack, zip(*combinations, strict=True)), strict=True))
        mean = torch.zeros(len(combinations), *present.shape)
        return cls(
            kinds, mean, torch.diag_embed(mean + 1), mean.sum(-1), *_standard_points(present)
        )

    @property
    def cost(self) -> int:
        """The nodes that a row with every axis takes. Masks save nodes, but each has more sites."""
        return len(self.mean) * _usual_count(self.mean.shape[-1])

    def nodes(self) -> tuple[Tensor, Sites, Tensor]:
        """The coordinates (c·k, n, m), the discrete values (c·k,) and the log weights (c·k, n)."""
        # With the rows last in memory, each site's values are contiguous.
        free, points = self.mean.mT.contiguous()[:, None], self.points.mT.contiguous()
        for column, along in zip(self.root.movedim(-1, 0).mT, points.unbind(1), strict=True):
            free = free.addcmul(column[:, None], along[:, None])
        kinds = {name: own.repeat_interleave(len(self.points)) for name, own in self.kinds.items()}
        against = points.square().sum(1) / 2 + self.log_masses
        weights = self.log_volume[:, None] + against
        return free.flatten(0, 1).mT, kinds, weights.flatten(0, 1)

    def randomized(self, pairs: int) -> "Quadrature":
        """The same with points drawn afresh, so that choosing one by its weight is a draw.

        They come in opposite pairs, which to first order follow a shift or a skew exactly.
        """
        rows, size = self.points.shape[1:]
        if not size:
            return self
        # torch draws single precision several times as fast.
        half = torch.randn(pairs, size, rows, dtype=torch.float32).to(self.points)
        masses = self.log_masses.new_full([2 * pairs, rows], -log(2 * pairs))
        return replace(self, points=torch.cat([half, -half]).mT, log_masses=masses)

    def adapted(self, log_joint: Callable[[Tensor], Tensor]) -> "Quadrature":
        """The nodes moved to the modes of ``log_joint``, which takes (c, n, m) to (c, n)."""
        mean, root = self.mean, self.root
        for _ in range(_NEWTON_STEPS if mean.numel() else 0):
            value, slope, hessian = _derivatives(log_joint, mean)
            values, vectors = torch.linalg.eigh(-hessian.nan_to_num())
            spreads = values.abs().clamp(min=_LEAST_CURVATURE).rsqrt()
            # The symmetric root keeps the axes that a row lacks apart from those that it has.
            root = vectors * spreads[..., None, :] @ vectors.mT
            white = root.mT @ slope.nan_to_num()[..., None]
            if white.abs().max() < 0.02:
                break
            step = (root @ white)[..., 0]
            for _ in range(_HALVINGS):
                if (better := log_joint(mean + step) >= value - 1e-9).all():
                    break
                step = torch.where(better[..., None], step, step / 4)
            mean = mean + step
        # The rows go last in memory, as ``nodes`` reads them.
        root = root.movedim(1, -1).contiguous().movedim(-1, 1)
        return replace(self, mean=mean, root=root, log_volume=torch.linalg.slogdet(root).logabsdet)


def _standard_points(present: Tensor) -> tuple[Tensor, Tensor]:
    """Points (k, n, m) and their log masses (k, n), along the axes (n, m) that each row has.

    There are enough for the typical row to have its usual rule, and for each to have the normal's
    first three moments. A row that needs fewer gives the rest no mass.
    """
    sizes = present.sum(1)
    typical, most = int(sizes.median()), int(sizes.max())
    count = _usual_count(most)
    if most not in _POINTS:
        count = min(count, max(_usual_count(typical), _usual_count(len(_POINTS)), 2 * most))
    points = torch.zeros(count, *present.shape)
    log_masses = torch.full([count, len(present)], -torch.inf)
    for size in sizes.unique().tolist():
        rows = sizes == size
        own, masses = _rule(int(rows.sum()), size, count)
        points[: len(own), present & rows[:, None]] = own.flatten(1)
        log_masses[: len(own), rows] = masses[:, None]
    return points, log_masses


def _usual_count(size: int) -> int:
    return _POINTS[size] ** size if size in _POINTS else 4 * size


def _rule(rows: int, size: int, count: int) -> tuple[Tensor, Tensor]:
    """At most ``count`` points (k, rows, size) for a standard normal, and their log masses (k,)."""
    if size in _POINTS:
        side = max(side for side in range(1, _POINTS[size] + 1) if side**size <= count)
        points, masses = np.polynomial.hermite_e.hermegauss(side)
        chosen = np.array(list(product(range(side), repeat=size)), np.intp)
        grid = torch.tensor(points[chosen])[:, None].expand(-1, rows, -1)
        return grid, torch.tensor(np.log(masses / masses.sum())[chosen].sum(axis=1))
    # Pairs with the normal's first three moments. Each row has its own, so errors average out.
    pairs = count // 2
    half = torch.linalg.qr(torch.randn(rows, pairs, size)).Q.transpose(0, 1) * pairs**0.5
    return torch.cat([half, -half]), torch.full([2 * pairs], -log(2 * pairs))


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
