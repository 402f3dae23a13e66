"""The sandwich posterior, which honours clusters, weights and noise that the model lacks."""

import numpy as np

from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.outcomes.inference.laplace import STEP, Gaussian
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array

# A sandwich within this factor of the posterior's own spread is no sign of a wrong model.
_NOISE = 1.15
# Draws that follow the normal spread less than this many of its deviations, in every direction.
_REACH = 3.0


def sandwiched(
    vectors: Array, density: Density, normal: Gaussian, design: SamplingDesign
) -> tuple[Array, float]:
    """Draws (..., size) with the sandwich's covariance in each direction where that is the wider.

    It is one linear map of all the latents (Müller 2013; Shaby 2014), so they stay joint. Also
    returns the factor by which it widens the effect's posterior.
    """
    by_row = density.by_row(np.vstack([normal.mean, normal.mean + STEP * normal.root.T]))
    scores = (by_row[1:] - by_row[0]).T * (design.root**2 / STEP)[:, None]
    meat = design.outer([(slice(None), scores)]) * design.units / (design.units - 1)
    plain = design.clusters is None and design.weights is None
    if plain and normal.along @ meat @ normal.along < _NOISE**2:
        return vectors, 1.0
    values, axes = np.linalg.eigh(meat)
    widening = axes * np.sqrt(values.clip(min=1)) @ axes.T
    flat = vectors.reshape(-1, density.size)
    white = _within_reach(np.linalg.solve(normal.root, (flat - flat.mean(axis=0)).T).T)
    added = (white @ widening - white) @ normal.root.T
    return vectors + added.reshape(vectors.shape), float(np.linalg.norm(widening @ normal.along))


def _within_reach(white: Array) -> Array:
    """Centred draws (count, size) in the normal's deviations, shrunk where they spread far past it.

    Draws along a curved ridge can lie hundreds of deviations away. The sandwich was measured at the
    normal, and a stretch in proportion to that distance would throw them off the ridge.
    """
    variances, axes = np.linalg.eigh(white.T @ white / len(white))
    return white @ (axes * _REACH / np.sqrt(variances.clip(min=_REACH**2))) @ axes.T
