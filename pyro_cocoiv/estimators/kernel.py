"""Kernel instrumental-variable regression (Singh, Sahani and Gretton, 2019), in Nyström form."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import norm
from scipy.spatial.distance import pdist

from pyro_cocoiv.estimators.series import SeriesCurve
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.linalg import Array, Mask, standardized

_PENALTIES = [10.0**power for power in range(-7, 1)]
_START_FEATURES = 10
_ROWS_AT_ONCE = 2000
# The penalty that predicts best shrinks enough to flatten the second stage's curve.
_UNDERSMOOTHING = 0.01


def nystrom(landmarks: Array) -> Callable[[Array], Array]:
    """Features whose inner products are an RBF kernel, exactly so at the ``landmarks`` (m, any).

    The length scale is the landmarks' median distance. The features are their principal axes, from
    the largest down, without those that only rounding fills.
    """
    from sklearn.kernel_approximation import Nystroem
    from sklearn.metrics.pairwise import rbf_kernel

    distances = pdist(landmarks)
    length = np.quantile(distances[distances > 0], 0.5, method="lower")
    kernel = Nystroem(gamma=0.5 / length**2, n_components=len(landmarks), random_state=0)
    _, sizes, axes = np.linalg.svd(kernel.fit_transform(landmarks))
    # Nystroem's own transform would work out every feature, of which few are kept.
    weights = (axes[sizes > 1e-5 * sizes[0]] @ kernel.normalization_).T

    def features(points: Array) -> Array:
        parts = np.array_split(points, len(points) // _ROWS_AT_ONCE + 1)
        return np.vstack(
            [rbf_kernel(own, kernel.components_, kernel.gamma) @ weights for own in parts]
        )

    return features


def kernel_iv(moments: Moments, seed: int = 0, landmarks: int = 200) -> SeriesCurve:
    """Two ridge stages on separate halves of the rows, run both ways round and averaged.

    It is fitted to what the 2SLS line leaves, so that the penalty shrinks towards that line and
    not towards no effect. What the controls predict of x joins the first stage's inputs, since
    the same push bends a curve differently from different starting points.
    """
    x, design = moments.treatments[:, 0], moments.design
    chosen = np.random.default_rng(seed).permutation(design.rows)[:landmarks]

    def feature_map(points: Array) -> Callable[[Array], Array]:
        # The extremes keep the landmarks distinct when one value is rare.
        return nystrom(points[[*chosen, points[:, 0].argmin(), points[:, 0].argmax()]])

    z = moments.z / design.root[:, None]
    if moments.span.rank:
        start = standardized(moments.baseline)
        smooth = feature_map(start)(start)[:, :_START_FEATURES]
        moments = moments.with_controls(smooth)
        z = np.hstack([z, start])
    x_map, z_map = feature_map(x[:, None]), feature_map(z)
    line = moments.slope_weights[:, 0]
    x_features, z_features = moments.partial(x_map(x[:, None])), moments.partial(z_map(z))
    rest = moments.residuals

    half = design.folds(2, seed) == 0
    operator = np.empty_like(x_features)
    for first in (half, ~half):
        operator[~first] = _tuned_operator(x_features, z_features, rest, first) / 2
    bend = operator - np.outer(line, moments.x.T @ operator)

    def features(values: Array) -> Array:
        return np.column_stack([values, x_map(values[:, None])])

    return SeriesCurve(moments, features, np.column_stack([line, bend]))


def _ridge_inverse(inputs: Array) -> Callable[[float], Array]:
    """(XᵀX + n·λ·I)⁻¹ for the ``inputs`` X (n, any), as a function of the penalty λ per row."""
    gram, unit = inputs.T @ inputs, len(inputs) * np.eye(inputs.shape[1])
    return lambda penalty: np.asarray(np.linalg.inv(gram + penalty * unit), float)


def _tuned_operator(x: Array, z: Array, y: Array, first: Mask) -> Array:
    """The second stage's operator. Each stage's penalty is chosen on the other stage's rows."""
    (x1, z1, y1), (x2, z2, y2) = ((x[rows], z[rows], y[rows]) for rows in (first, ~first))

    def embedding(inputs: Array, targets: Array, others: Array) -> Callable[[float], Array]:
        """E[x's features | z] for the ``others``, by penalty."""
        inverse, cross = _ridge_inverse(inputs), inputs.T @ targets
        return lambda penalty: others @ (inverse(penalty) @ cross)

    forward, backward = embedding(z1, x1, z2), embedding(z2, x2, z1)
    best = min(_PENALTIES, key=lambda penalty: norm(x2 - forward(penalty)))
    embedded, held_out = forward(_UNDERSMOOTHING * best), backward(_UNDERSMOOTHING * best)
    # Scored through the embedding: scoring on x itself would reward fitting the confounding.
    inverses, cross = map(_ridge_inverse(embedded), _PENALTIES[2:]), embedded.T @ y2
    return embedded @ min(inverses, key=lambda inverse: norm(y1 - held_out @ (inverse @ cross)))
