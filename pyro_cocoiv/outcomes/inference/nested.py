"""Laplace's approximation given each value of one latent, as in INLA (Rue and others 2009).

A hierarchical model is far from normal, but nearly normal given its spread. So is a model whose
effect only a prior identifies, given the strength of the confounding.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline

from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.outcomes.inference.importance import Proposal
from pyro_cocoiv.outcomes.inference.laplace import Gaussian, hessian
from pyro_cocoiv.regression.linalg import Array

_TRIAL_DRAWS, _AXES = 60, 3
# The grid goes on until the log density has fallen this far, in at most so many steps each way.
_FALL, _STEPS = 9.0, 25
_NEWTON_STEPS, _FINE = 6, 2000
# Each slice takes a Hessian or two. Past so many likelihoods in one, the grid would take minutes.
_MAX_WORK = 4_000_000


@dataclass(frozen=True)
class _Slice:
    """The mode given one coordinate, the others' root (size − 1, size − 1), and the log density."""

    mode: Array
    root: Array
    log_density: float


def nested(density: Density, normal: Gaussian) -> Iterator[Proposal]:
    """Draws along each of the few coordinates that most bend the posterior."""
    if density.size * density.cells > _MAX_WORK:
        return
    for axis in _bending(density, normal)[:_AXES]:
        if (slices := _slices(density, normal, axis)) is not None:
            yield _proposal(slices, axis)


def _slices(density: Density, normal: Gaussian, axis: int) -> list[_Slice] | None:
    """The slices in order along an ``axis``. None if one has no mode, or they never end."""
    covariance = normal.root @ normal.root[axis]
    if (middle := _slice(density, normal.mean, axis)) is None:
        return None
    slices = [middle]
    for side in (1, -1):
        last, step = middle, side * 0.7 * covariance / np.sqrt(covariance[axis])
        for _ in range(_STEPS):
            if (following := _slice(density, last.mode + step, axis)) is None:
                return None
            slices.append(following)
            if following.log_density < max(own.log_density for own in slices) - _FALL:
                break
            # Where the density is flat, the normal was too narrow.
            flat = abs(following.log_density - last.log_density) < 0.5
            last, step = following, (following.mode - last.mode) * (1.4 if flat else 1.0)
        else:
            return None
    return sorted(slices, key=lambda own: own.mode[axis])


def _bending(density: Density, normal: Gaussian) -> list[int]:
    """The single latents, by how even the importance weights are once each is held fixed."""
    singles = [name for name, size in density.shared.sizes.items() if size == 1]
    normals, unevenness = torch.randn(_TRIAL_DRAWS, density.size).numpy(), {}
    for axis in np.flatnonzero(density.shared.among(singles)).tolist():
        direction = normal.root[axis] / np.linalg.norm(normal.root[axis])
        white = normals - np.outer(normals @ direction, direction)
        log_weights = np.sum(white**2, axis=1) / 2 - density.potential(
            normal.mean + white @ normal.root.T
        )
        unevenness[axis] = log_weights.std()
    return sorted(unevenness, key=unevenness.__getitem__)


def _slice(density: Density, vector: Array, axis: int) -> _Slice | None:
    others = np.arange(density.size) != axis
    for _ in range(_NEWTON_STEPS):
        value, slope, curvature = hessian(density, vector)
        try:
            root = np.linalg.inv(np.linalg.cholesky(curvature[np.ix_(others, others)])).T
        except np.linalg.LinAlgError:
            return None
        white = slope[others] @ root
        vector = vector - np.insert(root @ white, axis, 0.0)
        if white @ white < 0.5:
            return _Slice(vector, root, white @ white / 2 - value + np.log(root.diagonal()).sum())
    return None


def _proposal(slices: list[_Slice], axis: int) -> Proposal:
    grid = [own.mode[axis] for own in slices]
    modes, roots, curve = (
        CubicSpline(grid, [getattr(own, name) for own in slices])
        for name in ("mode", "root", "log_density")
    )
    fine = np.linspace(grid[0], grid[-1], _FINE)
    mass = np.cumsum(np.exp(curve(fine) - curve(fine).max()))

    def draws(count: int) -> tuple[Array, Array]:
        values = np.interp((np.arange(count) + 0.5) / count * mass[-1], mass, fine)
        normals = torch.randn(count, len(slices[0].root)).numpy()
        vectors, log_density = modes(values), curve(values) - np.sum(normals**2, axis=1) / 2
        for number, (value, white) in enumerate(zip(values, normals, strict=True)):
            root = roots(value)
            vectors[number] += np.insert(root @ white, axis, 0.0)
            log_density[number] -= np.log(np.abs(root.diagonal())).sum()
        return vectors, log_density

    return draws
