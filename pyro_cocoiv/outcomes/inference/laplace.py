"""Normal approximations, and Laplace's: the curvature at the posterior's mode."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import optimize, stats

from pyro_cocoiv.outcomes.inference.density import OUTCOME, Density
from pyro_cocoiv.outcomes.tracing import traced
from pyro_cocoiv.regression.linalg import Array, Mask

STEP = 1e-5
# In posterior standard deviations. A longer step would see the tails, and not the skew.
_SKEW_STEP = 0.1
# A unimodal law has its mean within √3 deviations of its mode, which is this in log density.
_FARTHEST_MEAN = 1.5
# The nodes of the rows' latents follow the search, after every so many of its steps.
_ROUNDS, _STEPS = 30, 8


@dataclass(frozen=True)
class Gaussian:
    """vector = mean + root · ε, with ε ~ Normal(0, I).

    ``along`` is the unit vector of ε in which the effect rises fastest, and ``spread`` how fast.
    """

    mean: Array
    root: Array
    along: Array
    spread: float

    @classmethod
    def of(cls, density: Density, mean: Array, root: Array) -> "Gaussian":
        """The normal with this mean and any root (size, size) of its covariance."""
        # Eigenvectors' signs differ between machines, and a triangular root's do not.
        lower = np.linalg.qr(root.T).R.T
        lower *= np.sign(lower.diagonal())
        effects = density.effect(np.vstack([mean, mean + STEP * lower.T]))
        along = np.nan_to_num(effects[1:] - effects[0]) + 1e-100
        length = float(np.linalg.norm(along))
        return cls(mean, lower, along / length, length / STEP)

    def draws(self, count: int) -> tuple[Array, Array]:
        """Vectors (count, size) and their log densities, at exact quantiles along the effect."""
        normals = torch.randn(count, len(self.mean)).numpy()
        exact = stats.norm.ppf((np.arange(count) + 0.5) / count)
        normals += np.outer(exact - normals @ self.along, self.along)
        return self.mean + normals @ self.root.T, -np.sum(normals**2, axis=1) / 2


def start(density: Density) -> Array:
    """The mode, given that the scales of any hierarchical priors are at their own priors' centres.

    A joint mode can shrink such a scale to nothing. The first stage is fitted alone first, since
    from zero the outcome can pull it the wrong way.
    """
    held = _prior_scales(density)
    # Exact zeros would be a saddle for a model with a symmetry.
    vector = torch.randn(density.size).numpy() / 100
    vector = _mode(Density(density.model, density.rows, OUTCOME), vector, held, 1e-3)
    return _mode(density, vector, held, 1e-6)


def hessian(density: Density, vector: Array) -> tuple[float, Array, Array]:
    """The potential, its gradient and its Hessian, which comes from differences."""
    values, slopes = density.gradient(np.vstack([vector, vector + STEP * np.eye(density.size)]))
    changes = (slopes[1:] - slopes[0]) / STEP
    return values[0], slopes[0], (changes + changes.T) / 2


def curvature(density: Density, vector: Array) -> tuple[Array, bool]:
    """A root of the inverse Hessian, made positive, and whether ``vector`` is a clear mode."""
    _, slope, matrix = hessian(density, vector)
    values, vectors = np.linalg.eigh(matrix)
    root = vectors / np.sqrt(np.abs(values).clip(min=0.01))
    return root, bool(values[0] > 0 and np.sum((slope @ root) ** 2) < 0.1)


def laplace(density: Density, vector: Array) -> Gaussian | None:
    """The normal at the mode nearest ``vector``. None if there is no clear mode.

    Its mean is moved by the third derivatives (Tierney and Kadane 1986), since a skewed latent
    takes the effect's mean off its mode. On a curved ridge that series fails, and is not used.
    """
    mode = _mode(density, vector, np.zeros(density.size, bool), 1e-6)
    root, clear = curvature(density, mode)
    if not clear:
        return None
    steps = _SKEW_STEP * root.T
    values, slopes = density.gradient(np.vstack([mode, mode + steps, mode - steps]))
    skew = np.sum(slopes[1:] - slopes[0], axis=0) / (2 * _SKEW_STEP**2)
    mean = mode - root @ ((slopes[0] + skew) @ root)
    near = density.potential(mean[None])[0] - values[0] < _FARTHEST_MEAN
    return Gaussian.of(density, mean if near else mode, root)


def _mode(density: Density, vector: Array, held: Mask, tolerance: float) -> Array:
    def per_row(point: Array) -> tuple[float, Array]:
        value, slope = density.gradient(point[None])
        return value[0] / len(density.rows), np.where(held, 0.0, slope[0]) / len(density.rows)

    options: dict = {"maxiter": _STEPS} if density.own.size else {"maxiter": _STEPS * 60}
    for _ in range(_ROUNDS if density.own.size else 1):
        density.adapt(vector)
        with np.errstate(all="ignore"):
            best = optimize.minimize(
                per_row, vector, (), "BFGS", True, tol=tolerance, options=options
            )
        vector, inverse = best.x, (best.hess_inv + best.hess_inv.T) / 2
        if best.nit < 2:
            break
        usable = np.isfinite(inverse).all() and np.linalg.eigvalsh(inverse)[0] > 1e-12
        options["hess_inv0"] = inverse if usable else None
    return vector


@torch.enable_grad()
def _prior_scales(density: Density) -> Mask:
    """The coordinates of the bounded sites that another shared site's prior depends on."""
    vector, sites = torch.zeros(density.size, requires_grad=True), density.shared.sites
    values = density.shared.latents(vector)[0]
    nodes = traced(density.model, density.rows, values).nodes
    priors = [nodes[name]["fn"].log_prob(value.detach()).sum() for name, value in values.items()]
    slope = torch.autograd.grad(sum(priors, 0 * vector.sum()), vector)[0].numpy()
    bounded = [name for name, site in sites.items() if site.bounded]
    return (slope != 0) & density.shared.among(bounded)
