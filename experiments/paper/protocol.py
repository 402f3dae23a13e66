"""The six estimators as the paper runs them, and its error metric.

The library does four things otherwise. Here 2SLS and GMM have no intercept, and DML shrinks
towards zero. Poly2SLS regresses on powers of x̂, which are not E[xᵏ | z]. KernelIV picks its second
penalty by how well it predicts y from the confounded x.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from linearmodels.iv import IV2SLS, IVGMM
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import PolynomialFeatures

from pyro_cocoiv import InputError
from pyro_cocoiv.estimators.orthogonal import ortho, plain_dml
from pyro_cocoiv.moments.linear import Estimate
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, orthonormal, residual

Curve = Callable[[Array], Array]

_RIDGE_PENALTIES = np.logspace(-5, 5, 11)
_KERNEL_PENALTIES = np.logspace(-2, -10, 50)
_KERNEL_SHARE, _KERNEL_ROWS = 0.6, 1000


class Rows(NamedTuple):
    """The test rows: outcome and treatment (rows,), instruments and controls (rows, any)."""

    y: Array
    x: Array
    z: Array
    controls: Array


def through_the_origin(estimator: Any, rows: Rows) -> float:
    """The treatment's coefficient, with no intercept."""
    controls = _basis(rows.controls)
    z = orthonormal(residual(_basis(rows.z), controls))
    if not z.shape[1]:
        raise InputError("The instruments add nothing to the controls.")
    exogenous = controls if controls.shape[1] else None
    return float(estimator(rows.y, exogenous, rows.x, z).fit().params.iloc[-1])


def residualized(estimator: Callable[[Moments], Estimate], rows: Rows) -> float:
    """econml's DML or Ortho. Residualising gives them an intercept in the paper too."""
    return estimator(Moments.of(*rows, SamplingDesign(len(rows.y)))).value


def plug_in_polynomial(rows: Rows) -> Curve:
    """Ridge of x on a polynomial of z, and then of y on a polynomial of x̂."""
    first = np.hstack([rows.z, rows.controls])
    predicted = _polynomial_ridge(first, rows.x)(first)
    second = _polynomial_ridge(np.column_stack([predicted, rows.controls]), rows.y)
    return lambda x: second(np.column_stack([x, rows.controls]))


def kernel(rows: Rows) -> Curve:
    """Exact kernel IV, on the authors' subsample, with each penalty chosen on the other half."""
    used = min(round(_KERNEL_SHARE * len(rows.y)), _KERNEL_ROWS)
    one, two = np.array_split(np.random.default_rng(0).permutation(len(rows.y))[:used], 2)
    x, z = np.column_stack([rows.x, rows.controls]), np.hstack([rows.z, rows.controls])
    x_map, z_map = _kernel_features(x[one]), _kernel_features(z[one])
    x_one, x_two, z_two = x_map(x[one]), x_map(x[two]), z_map(z[two])
    embedded = _best_ridge(z_map(z[one]), x_one, z_two, x_two)
    weights = _best_ridge(z_two @ embedded, rows.y[two, None], x_one, rows.y[one, None])
    return lambda values: x_map(np.column_stack([values, rows.controls])) @ weights[:, 0]


ESTIMATORS: dict[str, Callable[[Rows], float | Curve]] = {
    "2sls": partial(through_the_origin, IV2SLS),
    "gmm": partial(through_the_origin, IVGMM),
    "dml": partial(residualized, plain_dml),
    "ortho": partial(residualized, ortho),
    "poly2sls": plug_in_polynomial,
    "kernel_iv": kernel,
}


def reported(estimator: str, answer: float | Curve, x: Array, response: str | None) -> float:
    """The paper's error for one estimator's answer. For real data it is the effect itself."""
    if callable(answer):
        if response is None:
            low = np.zeros_like(x) if np.isin(x, (0, 1)).all() else x - 0.5
            return float(np.mean(answer(low + 1) - answer(low)))
        return float(np.abs(answer(x) - (3 * x if response == "linear" else np.exp(x / 2))).mean())
    if response is None:
        return answer
    if response == "nonlinear":
        return abs(answer - float(np.expm1(0.5)))
    return abs(answer - 3) * (float(np.abs(x).mean()) if estimator in ("2sls", "gmm") else 1.0)


def _basis(columns: Array) -> Array:
    """Orthonormal columns with the same span. They are not centred, which would add a constant."""
    size = np.sqrt((columns**2).mean(axis=0))
    return orthonormal(columns / np.where(size > 0, size, 1.0))


def _polynomial_ridge(inputs: Array, target: Array) -> Curve:
    """Degree 1 or 2, and the penalty, by five-fold validation."""
    # One copy of the target for each penalty fits them all at once.
    copies, tried = np.tile(target[:, None], len(_RIDGE_PENALTIES)), []
    for degree in (1, 2):
        powers = PolynomialFeatures(degree, include_bias=False).fit(inputs)
        ridge = Ridge(_RIDGE_PENALTIES, solver="svd")
        held_out = cross_val_predict(ridge, powers.transform(inputs), copies, cv=5)
        errors = ((held_out - copies) ** 2).mean(axis=0)
        tried.append((errors.min(), powers, _RIDGE_PENALTIES[errors.argmin()]))
    _, powers, penalty = min(tried, key=lambda choice: choice[0])
    fitted = Ridge(penalty, solver="svd").fit(powers.transform(inputs), target)
    return lambda values: fitted.predict(powers.transform(values))


def _kernel_features(points: Array) -> Curve:
    """Features whose inner products with those of ``points`` are exp(−distance² / its median)."""
    width = np.median(pdist(points, "sqeuclidean")) or 1.0

    def gram(values: Array) -> Array:
        return np.exp(-cdist(values, points, "sqeuclidean") / width)

    values, vectors = np.linalg.eigh(gram(points))
    kept = values > 1e-13 * values[-1]
    return lambda new: gram(new) @ (vectors[:, kept] / np.sqrt(values[kept]))


def _best_ridge(inputs: Array, targets: Array, new_inputs: Array, new_targets: Array) -> Array:
    """The ridge coefficients whose penalty does best on the new rows."""
    left, sizes, right = np.linalg.svd(inputs, full_matrices=False)
    rotated, new = left.T @ targets, new_inputs @ right.T
    # The squared error is a quadratic in the filter, so no penalty needs a pass over the rows.
    quadratic, linear = (
        (new.T @ new) * (rotated @ rotated.T),
        (new.T @ new_targets * rotated).sum(1),
    )
    filters = sizes / (sizes**2 + len(inputs) * _KERNEL_PENALTIES[:, None])
    best = min(filters, key=lambda kept: kept @ quadratic @ kept - 2 * kept @ linear)
    return right.T @ (best[:, None] * rotated)
