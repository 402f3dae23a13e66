"""Draws of an outcome model's latents, by Laplace's approximation or by NUTS."""

from typing import Literal

import numpy as np
import torch
from pyro.infer import MCMC, NUTS
from scipy import optimize, stats

from pyro_cocoiv.errors import TrainingError
from pyro_cocoiv.outcomes.density import Density
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array

Sampler = Literal["laplace", "nuts"]

DRAWS = 1000
_CHAINS = 4
_WARM_UP = 100
_STEP = 1e-5
# In posterior standard deviations. A longer step would see the tails, and not the skew.
_SKEW_STEP = 0.1
# A unimodal law has its mean within √3 deviations of its mode, which is this in log density.
_FARTHEST_MEAN = 1.5
# A sandwich within this factor of the posterior's own spread is no sign of a wrong model.
_NOISE = 1.15


class Laplace:
    """A normal approximation: vector = mean + root · widening · ε, with ε ~ Normal(0, I).

    ``root`` (size, size) has root · rootᵀ = H⁻¹, for the potential's Hessian H at the ``mode``.
    ``widening`` stretches ε to the sandwich covariance (Müller 2013), in each direction where
    that is wider. It is what honours clusters and weights, and noise that the model lacks.

    Raises
    ------
    TrainingError
        If the optimiser stops where H is not positive definite, or the gradient is not small.
    """

    def __init__(self, density: Density, design: SamplingDesign) -> None:
        self.density, self.mode = density, _mode(density)
        steps = np.eye(density.size) * _STEP
        gradient = density.gradient(self.mode)[1]
        hessian = np.array([density.gradient(self.mode + step)[1] - gradient for step in steps])
        values, vectors = np.linalg.eigh((hessian + hessian.T) / (2 * _STEP))
        if values[0] <= 0 or np.sum((gradient @ vectors) ** 2 / values) > 0.1:
            raise TrainingError(
                f"The posterior of {density.model!r} has no clear mode on this table. The family "
                "may not suit the outcome, or the instruments may be too weak for it."
            )
        self.root = vectors / np.sqrt(values)
        self.mode -= self.root @ (gradient @ self.root)

        at_mode = density.by_row(self.mode)
        slopes = np.array(
            [density.by_row(self.mode + step) - at_mode for step in _STEP * self.root.T]
        )
        scores, self._effect = (
            slopes[:, :-1].T / _STEP,
            slopes[:, -1] / np.linalg.norm(slopes[:, -1]),
        )
        meat = design.outer([(slice(None), scores)]) * design.units / (design.units - 1)
        self.widening = np.eye(density.size)
        plain = design.clusters is None and design.weights is None
        if not plain or self._effect @ meat @ self._effect > _NOISE**2:
            values, vectors = np.linalg.eigh(meat)
            self.widening = vectors * np.sqrt(values.clip(min=1)) @ vectors.T

    @property
    def factor(self) -> float:
        """How much wider the sandwich makes the effect's posterior."""
        return float(np.linalg.norm(self.widening @ self._effect))

    @property
    def mean(self) -> Array:
        """The mode, moved by the third derivatives (Tierney and Kadane 1986).

        A skewed latent, such as a count's concentration, takes the effect's mean off its mode.
        On a curved ridge, as in a hierarchical model, the series fails, and the mode is kept.
        """
        steps = _SKEW_STEP * self.root.T
        around = [self.density.gradient(self.mode + step)[1] for step in (*steps, *-steps)]
        lowest, gradient = self.density.gradient(self.mode)
        skew = np.sum(around - gradient, axis=0) / (2 * _SKEW_STEP**2)
        mean = self.mode - self.root @ (skew @ self.root)
        return mean if self.density.gradient(mean)[0] - lowest < _FARTHEST_MEAN else self.mode

    def draws(self, count: int, seed: int) -> Array:
        """Vectors (1, count, size). Along the effect they are exact quantiles, in random order."""
        rng, along = np.random.default_rng(seed), self.widening @ self._effect / self.factor
        normals = rng.normal(size=(count, len(along)))
        exact = rng.permutation(stats.norm.ppf((np.arange(count) + 0.5) / count))
        normals += np.outer(exact - normals @ along, along)
        return (self.mean + normals @ self.widening @ self.root.T)[None]

    def chains(self, count: int) -> tuple[Array, int]:
        """NUTS's vectors (chains, draws, size) and divergences, sampled in whitened coordinates."""
        mode, root = torch.tensor(self.mode), torch.tensor(self.root)
        chains, divergences = [], 0
        for _ in range(_CHAINS):
            kernel = NUTS(
                potential_fn=lambda point: self.density.potential(mode + root @ point["white"]),
                step_size=0.5,
                adapt_mass_matrix=False,
                max_tree_depth=8,
            )
            # Chains start farther apart than the posterior is wide, so that R-hat can tell.
            start = {"white": 1.5 * torch.randn(len(mode))}
            run = MCMC(kernel, count // _CHAINS, _WARM_UP, start, disable_progbar=True)
            with torch.enable_grad():
                run.run()
            chains.append(run.get_samples()["white"].numpy())
            divergences += len(run.diagnostics()["divergences"]["chain 0"])
        white = np.array(chains)
        center = white.mean(axis=(0, 1))
        return self.mode + (center + (white - center) @ self.widening) @ self.root.T, divergences


def _mode(density: Density) -> Array:
    """The first stage is fitted alone first. From zero, the outcome can pull it the wrong way."""
    vector, rows = np.zeros(density.size), len(density.rows)

    def per_row(point: Array, first_stage: bool) -> tuple[float, Array]:
        value, gradient = density.gradient(point, first_stage)
        return value / rows, gradient / rows

    for first_stage, tolerance in ((True, 1e-3), (False, 1e-7)):
        with np.errstate(all="ignore"):
            best = optimize.minimize(per_row, vector, (first_stage,), "BFGS", True, tol=tolerance)
        vector = best.x
    return vector
