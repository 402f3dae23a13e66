"""Kernel instrumental-variable regression (Singh, Sahani and Gretton, 2019), in Nyström form."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.estimators.series import SeriesCurve
from pyro_cocoiv.linalg import Array, standardized

_PENALTIES = [10.0**power for power in range(-7, 1)]
_START_FEATURES = 10
# The penalty that predicts best shrinks enough to flatten the second stage's curve.
_UNDERSMOOTHING = 0.01


class Nystrom:
    """Features whose inner products are an RBF kernel, exactly so at the landmarks.

    The length scale is the median distance between landmarks.
    """

    def __init__(self, landmarks: Array) -> None:
        self.landmarks = torch.from_numpy(landmarks)
        distances = torch.pdist(self.landmarks)
        self.length = distances[distances > 0].median()
        values, vectors = torch.linalg.eigh(self._kernel(self.landmarks))
        kept = values > 1e-10 * values[-1]
        self.projection = vectors[:, kept] / values[kept].sqrt()

    def __call__(self, points: Array) -> Array:
        return (self._kernel(torch.tensor(points)) @ self.projection).numpy()

    def _kernel(self, points: Tensor) -> Tensor:
        return torch.exp(-0.5 * (torch.cdist(points, self.landmarks) / self.length) ** 2)


def kernel_iv(problem: Problem, seed: int = 0, landmarks: int = 200) -> SeriesCurve:
    """Two ridge stages on separate halves of the rows, run both ways round and averaged.

    It is fitted to what the 2SLS line leaves, so that the penalty shrinks towards that line and
    not towards no effect. What the controls predict of x joins the first stage's inputs, since
    the same push bends a curve differently from different starting points.
    """
    x, sample = problem.treatment, problem.sample
    chosen = np.random.default_rng(seed).permutation(sample.rows)[:landmarks]

    def feature_map(points: Array) -> Nystrom:
        # The extremes keep the landmarks distinct when one value is rare.
        return Nystrom(points[[*chosen, points[:, 0].argmin(), points[:, 0].argmax()]])

    z = problem.z / sample.root[:, None]
    if problem.span.rank:
        start = standardized(problem.unmoved)[:, None]
        smooth = feature_map(start)(start)[:, -_START_FEATURES:]
        problem = replace(problem, controls=np.hstack([problem.controls, smooth]))
        z = np.hstack([z, start])
    x_map, z_map = feature_map(x[:, None]), feature_map(z)
    line = problem.slope_weights
    arrays = problem.partial(x_map(x[:, None])), problem.partial(z_map(z))
    x_features, z_features = map(torch.from_numpy, arrays)
    rest = torch.from_numpy(problem.y - (line @ problem.y) * problem.x)

    half = torch.from_numpy(sample.folds(2, seed) == 0)
    operator = torch.empty_like(x_features)
    for first in (half, ~half):
        operator[~first] = _tuned_operator(x_features, z_features, rest, first) / 2
    bend = operator.numpy() - np.outer(line, problem.x @ operator.numpy())

    def features(values: Array) -> Array:
        return np.column_stack([values, x_map(values[:, None])])

    return SeriesCurve(problem, features, np.column_stack([line, bend]))


def ridge_operator(inputs: Tensor, penalty: float) -> Tensor:
    """A with ridge coefficients Aᵀ · targets, for a penalty per row."""
    gram = inputs.T @ inputs + len(inputs) * penalty * torch.eye(
        inputs.shape[1], dtype=inputs.dtype
    )
    return inputs @ torch.linalg.inv(gram)


def _tuned_operator(x: Tensor, z: Tensor, y: Tensor, first: Tensor) -> Tensor:
    """The second stage's operator. Each stage's penalty is chosen on the other stage's rows."""
    second = ~first

    def embed(fitted_on: Tensor, penalty: float) -> Tensor:
        """E[x's features | z] for the other rows."""
        return z[~fitted_on] @ (ridge_operator(z[fitted_on], penalty).T @ x[fitted_on])

    best = min(_PENALTIES, key=lambda penalty: float((x[second] - embed(first, penalty)).norm()))
    embedded, held_out = (embed(rows, _UNDERSMOOTHING * best) for rows in (first, second))
    # Scored through the embedding: scoring on x itself would reward fitting the confounding.
    return min(
        (ridge_operator(embedded, penalty) for penalty in _PENALTIES[2:]),
        key=lambda operator: float((y[first] - held_out @ (operator.T @ y[second])).norm()),
    )
