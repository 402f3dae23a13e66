"""Each estimator against an oracle, and all six on one fit."""

import numpy as np
import pytest
from econml.iv.dml import OrthoIV
from linearmodels.iv import IV2SLS, IVGMM
from scipy.spatial.distance import pdist
from sklearn.linear_model import LinearRegression

from pyro_cocoiv import InputError, datasets
from pyro_cocoiv.estimators import NAMES, estimate


def simulated(seed, rows=1500, curve=lambda x: 2 * x):
    rng = np.random.default_rng(seed)
    z, w, u = rng.normal(size=(rows, 2)), rng.normal(size=(rows, 2)), rng.normal(size=rows)
    z += 0.5 * w
    x = 4 + z @ [0.8, 0.5] + w[:, 0] + u + 0.3 * rng.normal(size=rows)
    y = 7 + curve(x) + 2 * w[:, 1] + u * (1 + 0.3 * np.abs(z[:, 0])) + 0.3 * rng.normal(size=rows)
    return {"outcome": y, "treatment": x, "instruments": z, "controls": w}


@pytest.mark.parametrize("name", NAMES)
def test_all_six_recover_the_effect_through_the_fit(strong_fit, name):
    effect = strong_fit.effect(name)
    assert effect.estimate == pytest.approx(3, abs=0.3)
    low, high = effect.conditional_interval
    assert low < effect.estimate < high < low + 0.6


@pytest.mark.parametrize("name", NAMES)
def test_intervals_cover_with_controls_and_an_intercept(name):
    results = [estimate(name, **simulated(seed, rows=500)) for seed in range(40)]
    errors = np.array([(result.estimate - 2) / result.std_error for result in results])
    assert np.mean(np.abs(errors) < 1.96) >= 0.85
    assert 0.6 < errors.std() < 1.4


@pytest.mark.parametrize("name", NAMES)
def test_weights_and_clusters_are_honoured(name):
    data, rng = simulated(0), np.random.default_rng(1)
    heavy = rng.random(1500) < 0.5
    data["outcome"] += 2 * heavy * (data["treatment"] - 4)
    weighted = estimate(name, **data, weights=np.where(heavy, 1, 1e-3))
    assert weighted.estimate == pytest.approx(4, abs=0.2)

    once = simulated(0, rows=300)
    copies = {key: np.repeat(values, 5, axis=0) for key, values in once.items()}
    clustered = estimate(name, **copies, clusters=np.arange(1500) // 5)
    assert clustered.std_error == pytest.approx(estimate(name, **once).std_error, rel=0.1)


def test_gmm_equals_linearmodels_with_the_controls_left_in():
    y, x, z, w = simulated(0).values()
    expected = IVGMM(y, np.column_stack([np.ones(len(y)), w]), x, z).fit(debiased=True)
    result = estimate("gmm", **simulated(0))
    assert result.estimate == pytest.approx(expected.params.iloc[-1], abs=1e-6)
    assert result.std_error == pytest.approx(expected.std_errors.iloc[-1], rel=0.01)


@pytest.mark.parametrize("name", ["dml", "ortho"])
def test_orthogonal_estimators_agree_with_econmls_own_interval(name):
    y, x, z, w = simulated(0, rows=8000).values()
    models = {key: LinearRegression() for key in ("model_y_xw", "model_t_xw", "model_t_xwz")}
    expected = (
        OrthoIV(**models, projection=True, cv=5, random_state=0).fit(y, x, Z=z, W=w).ate_interval()
    )
    np.testing.assert_allclose(
        estimate(name, **simulated(0, rows=8000)).interval, expected, atol=0.005
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_larger_effect_moves_the_interval_and_nothing_else(name):
    """An estimator that shrinks towards zero fails this, and misses large effects."""
    small, large = (estimate(name, **simulated(0, 400, lambda x, b=b: b * x)) for b in (0, 100))
    np.testing.assert_allclose(np.subtract(large.interval, 100), small.interval, atol=1e-5)


def test_poly2sls_is_2sls_on_powers():
    y, x, z, _ = simulated(0, curve=lambda x: 0.5 * x**2).values()
    fitted = LinearRegression().fit(z, x).predict(z)
    expected = (
        IV2SLS(y, np.ones(len(y)), np.c_[x, x**2], np.c_[z, fitted**2]).fit().params.to_numpy()
    )
    result, grid = estimate("poly2sls", outcome=y, treatment=x, instruments=z), np.arange(8.0)
    np.testing.assert_allclose(result.curve(grid)[0], np.polyval(expected[::-1], grid))
    assert result.estimate == pytest.approx(expected[1] + 2 * expected[2] * x.mean())


# A straight line is off by 0.83. The kernel's error runs from 0.05 to 0.65 in single draws.
@pytest.mark.parametrize(("name", "bound"), [("poly2sls", 0.1), ("kernel_iv", 0.5)])
def test_curves_follow_a_bend(name, bound):
    grid, errors = np.linspace(2, 6, 9), []
    for seed in range(5):
        result = estimate(name, **simulated(seed, rows=4000, curve=lambda x: 0.5 * (x - 4) ** 2))
        values = result.curve(grid)[0]
        errors.append(np.abs(values - values[4] - 0.5 * (grid - 4) ** 2).mean())
    assert np.mean(errors) < bound


@pytest.mark.parametrize("seed", range(3))
def test_kernel_iv_is_the_exact_kernel_formula_when_every_row_is_a_landmark(seed):
    # With a few distinct values, each eigenvalue of a kernel matrix is either zero or far from it,
    # so it does not matter where the features cut the spectrum off.
    rng, grid = np.random.default_rng(seed), np.linspace(0, 4, 9)
    z, u = rng.integers(4, size=120), rng.integers(2, size=120)
    x = z + u
    y = rng.normal(0.5 * x**2 + u, 0.3)

    def centred_kernel(points, data):
        distances = pdist(np.c_[[*data, data.min(), data.max()]])
        length = np.quantile(distances[distances > 0], 0.5, method="lower")
        k, own = (np.exp(-0.5 * (np.subtract.outer(v, data) / length) ** 2) for v in (points, data))
        return k - k.mean(axis=1, keepdims=True) - own.mean(axis=0) + own.mean()

    def ridge(gram, penalty, targets):
        # The dual form, in which the penalty bounds the condition number.
        return np.linalg.solve(gram + len(gram) * penalty * np.eye(len(gram)), targets)

    k_x, k_z, penalties = centred_kernel(x, x), centred_kernel(z, z), np.logspace(-7, 0, 8)
    slope = np.cov(z, y)[0, 1] / np.cov(z, x)[0, 1]
    rest = y - y.mean() - slope * (x - x.mean())

    def bend(one, two):
        def embedding(fitted, other, penalty):
            return ridge(k_z[fitted][:, fitted], penalty, k_z[fitted][:, other])

        def first_stage_error(penalty):
            gamma = embedding(one, two, penalty)
            return np.trace(gamma.T @ k_x[one][:, one] @ gamma - 2 * k_x[two][:, one] @ gamma)

        undersmoothed = 0.01 * min(penalties, key=first_stage_error)
        gamma, back = embedding(one, two, undersmoothed), embedding(two, one, undersmoothed)
        gram = gamma.T @ k_x[one][:, one] @ gamma
        alpha = min(
            (gamma @ ridge(gram, penalty, rest[two]) for penalty in penalties[2:]),
            key=lambda own: np.linalg.norm(rest[one] - back.T @ k_x[two][:, one] @ own),
        )
        return centred_kernel(grid, x)[:, one] @ alpha

    half = np.random.default_rng(0).permutation(120) % 2 == 0
    expected = y.mean() + slope * (grid - x.mean()) + (bend(half, ~half) + bend(~half, half)) / 2
    found = estimate("kernel_iv", outcome=y, treatment=x, instruments=z).curve(grid)[0]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


def test_bad_requests_are_named(strong_fit):
    with pytest.raises(InputError, match="must be one of 2sls, gmm"):
        strong_fit.effect("ols")
    with pytest.raises(InputError, match="'gmm' fits no curve"):
        strong_fit.response([0], "gmm")
    with pytest.raises(InputError, match="instruments has shape"):
        estimate("2sls", **{**simulated(0), "instruments": np.ones(3)})


def test_the_curve_estimators_follow_a_steep_tail_through_the_fit(quick):
    truth = datasets.paper(3000, seed=300, response="nonlinear")
    fit, x = quick().fit(truth.frame, "x", "y"), truth.frame["x"]
    assert truth.response(x).max() > 100
    for name in ("poly2sls", "kernel_iv"):
        low, high = fit.effect(name).conditional_interval
        assert low < truth.effect < high < low + 1.5 * np.ptp(fit.effect().conditional_interval)
        errors = fit.response(x, name)["estimate"].to_numpy() - truth.response(x)
        # The share is 0.02 in a typical draw, and 0.1 in a bad one.
        assert np.abs(errors).mean() < 0.15 * truth.response(x).mean()
