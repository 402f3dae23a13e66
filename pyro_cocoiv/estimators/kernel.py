"""Kernel instrumental-variable regression (Singh, Sahani and Gretton, 2019), in Nyström form."""

from dataclasses import replace

import numpy as np
from scipy.linalg import norm
from scipy.spatial.distance import cdist, pdist

from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.estimators.series import SeriesCurve
from pyro_cocoiv.regression.linalg import Array, Mask, standardized

_PENALTIES = [10.0**power for power in range(-7, 1)]
_START_FEATURES = 10
# The penalty that predicts best shrinks enough to flatten the second stage's curve.
_UNDERSMOOTHING = 0.01


class Nystrom:
    """Features whose inner products are an RBF kernel, exactly so at the landmarks.

    The length scale is the median distance between landmarks.
    """

    def __init__(self, landmarks: Array) -> None:
        self.landmarks = landmarks
        distances = pdist(self.landmarks)
        self.length = np.quantile(distances[distances > 0], 0.5, method="lower")
        values, vectors = np.linalg.eigh(self._kernel(self.landmarks))
        kept = values > 1e-10 * values[-1]
        self.projection = vectors[:, kept] / np.sqrt(values[kept])

    def __call__(self, points: Array) -> Array:
        return self._kernel(points) @ self.projection

    def _kernel(self, points: Array) -> Array:
        return np.exp(-0.5 * (cdist(points, self.landmarks) / self.length) ** 2)


def kernel_iv(problem: Problem, seed: int = 0, landmarks: int = 200) -> SeriesCurve:
    """Two ridge stages on separate halves of the rows, run both ways round and averaged.

    It is fitted to what the 2SLS line leaves, so that the penalty shrinks towards that line and
    not towards no effect. What the controls predict of x joins the first stage's inputs, since
    the same push bends a curve differently from different starting points.
    """
    x, design = problem.treatment, problem.design
    chosen = np.random.default_rng(seed).permutation(design.rows)[:landmarks]

    def feature_map(points: Array) -> Nystrom:
        # The extremes keep the landmarks distinct when one value is rare.
        return Nystrom(points[[*chosen, points[:, 0].argmin(), points[:, 0].argmax()]])

    z = problem.z / design.root[:, None]
    if problem.span.rank:
        start = standardized(problem.unmoved)[:, None]
        smooth = feature_map(start)(start)[:, -_START_FEATURES:]
        problem = replace(problem, controls=np.hstack([problem.controls, smooth]))
        z = np.hstack([z, start])
    x_map, z_map = feature_map(x[:, None]), feature_map(z)
    line = problem.slope_weights
    x_features, z_features = problem.partial(x_map(x[:, None])), problem.partial(z_map(z))
    rest = problem.y - (line @ problem.y) * problem.x

    half = design.folds(2, seed) == 0
    operator = np.empty_like(x_features)
    for first in (half, ~half):
        operator[~first] = _tuned_operator(x_features, z_features, rest, first) / 2
    bend = operator - np.outer(line, problem.x @ operator)

    def features(values: Array) -> Array:
        return np.column_stack([values, x_map(values[:, None])])

    return SeriesCurve(problem, features, np.column_stack([line, bend]))


def ridge_operator(inputs: Array, penalty: float) -> Array:
    """A with ridge coefficients Aᵀ · targets, for a penalty per row."""
    gram = inputs.T @ inputs + len(inputs) * penalty * np.eye(inputs.shape[1])
    return inputs @ np.linalg.inv(gram)


def _tuned_operator(x: Array, z: Array, y: Array, first: Mask) -> Array:
    """The second stage's operator. Each stage's penalty is chosen on the other stage's rows."""
    second = ~first

    def embed(fitted_on: Mask, penalty: float) -> Array:
        """E[x's features | z] for the other rows."""
        return z[~fitted_on] @ (ridge_operator(z[fitted_on], penalty).T @ x[fitted_on])

    best = min(_PENALTIES, key=lambda penalty: norm(x[second] - embed(first, penalty)))
    embedded, held_out = (embed(rows, _UNDERSMOOTHING * best) for rows in (first, second))
    # Scored through the embedding: scoring on x itself would reward fitting the confounding.
    return min(
        (ridge_operator(embedded, penalty) for penalty in _PENALTIES[2:]),
        key=lambda operator: norm(y[first] - held_out @ (operator.T @ y[second])),
    )
