"""The published estimators and metric, against their formulas."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from experiments.paper.protocol import ESTIMATORS, Rows, reported


@pytest.fixture
def rows():
    rng = np.random.default_rng(450)
    z, w, u = rng.normal(1, 1, (200, 2)), rng.normal(size=(200, 1)), rng.normal(size=200)
    x = z[:, 0] + z[:, 1] ** 2 / 2 + w[:, 0] + u
    return Rows(4 + np.sin(x) + x + w[:, 0] + u, x, z, w)


def test_the_linear_estimators_have_no_intercept_and_read_the_treatments_coefficient(rows):
    regressors, z = np.column_stack([rows.x, rows.controls]), np.hstack([rows.z, rows.controls])

    def solve(weight):
        moments = regressors.T @ z @ weight
        return np.linalg.solve(moments @ z.T @ regressors, moments @ z.T @ rows.y)

    first = solve(np.linalg.inv(z.T @ z))
    scores = z * (rows.y - regressors @ first)[:, None]
    assert ESTIMATORS["2sls"](rows) == pytest.approx(first[0])
    assert ESTIMATORS["gmm"](rows) == pytest.approx(solve(np.linalg.inv(scores.T @ scores))[0])


def test_the_polynomial_is_two_grid_searches(rows):
    def search(inputs, target):
        grid = {"polynomialfeatures__degree": [1, 2], "ridge__alpha": np.logspace(-5, 5, 11)}
        pipeline = make_pipeline(PolynomialFeatures(), Ridge())
        return GridSearchCV(pipeline, grid, scoring="neg_mean_squared_error").fit(inputs, target)

    predicted = search(rows.z, rows.x).predict(rows.z)
    expected = search(predicted[:, None], rows.y).predict(rows.x[:, None])
    curve = ESTIMATORS["poly2sls"](rows._replace(controls=rows.z[:, :0]))
    np.testing.assert_allclose(curve(rows.x), expected, rtol=1e-6)


def test_the_kernel_estimator_is_singh_et_als_matrix_formula(rows):
    one, two = np.split(np.random.default_rng(0).permutation(200)[:120], 2)
    x, z = np.column_stack([rows.x, rows.controls]), np.hstack([rows.z, rows.controls])
    kx, kz = (
        np.exp(-cdist(v, v[one], "sqeuclidean") / np.median(pdist(v[one], "sqeuclidean")))
        for v in (x, z)
    )
    penalties = 60 * np.logspace(-2, -10, 50)
    gamma = min(
        (np.linalg.solve(kz[one] + penalty * np.eye(60), kz[two].T) for penalty in penalties),
        key=lambda g: np.trace(g.T @ kx[one] @ g - 2 * kx[two] @ g),
    )
    # The paper's α = (WWᵀ + mξK)⁻¹Wy, with W = KΓ, is Γ(ΓᵀKΓ + mξI)⁻¹y. Its own form inverts a
    # matrix as singular as K, so its value depends on the processor's rounding.
    gram = gamma.T @ kx[one] @ gamma
    alpha = min(
        (gamma @ np.linalg.solve(gram + own * np.eye(60), rows.y[two]) for own in penalties),
        key=lambda a: np.linalg.norm(rows.y[one] - kx[one] @ a),
    )
    found = ESTIMATORS["kernel_iv"](rows)(rows.x)
    np.testing.assert_allclose(found, kx @ alpha, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "answer", "response", "expected"),
    [
        ("2sls", 3.5, "linear", 0.5 * 2),
        ("ortho", 3.5, "linear", 0.5),
        ("gmm", 1.0, "nonlinear", 2 - np.exp(0.5)),
        ("poly2sls", lambda x: 3 * x + 1, "linear", 1.0),
        ("kernel_iv", lambda x: np.exp(x / 2) - x, "nonlinear", 2.0),
        ("2sls", -0.3, None, -0.3),
        ("kernel_iv", lambda x: x**2, None, 2.0),
    ],
)
def test_the_metric(estimator, answer, response, expected):
    assert reported(estimator, answer, np.array([-1.0, 3.0]), response) == pytest.approx(expected)
