"""Each estimator against an oracle, and all six on one fit."""

import numpy as np
import pytest
from econml.iv.dml import OrthoIV
from linearmodels.iv import IV2SLS, IVGMM
from scipy.spatial.distance import cdist, pdist
from sklearn.linear_model import LinearRegression

from pyro_cocoiv import InputError, datasets
from pyro_cocoiv.estimators import NAMES, estimate
from pyro_cocoiv.estimators.kernel import Nystrom, ridge_operator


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
    assert effect.interval[0] < effect.estimate < effect.interval[1] < effect.interval[0] + 0.6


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

    copies = {key: np.repeat(values[:300], 5, axis=0) for key, values in simulated(0).items()}
    clustered = estimate(name, **copies, clusters=np.arange(1500) // 5)
    assert clustered.std_error == pytest.approx(
        estimate(name, **copies).std_error * 5**0.5, rel=0.25
    )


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


@pytest.mark.parametrize("name", ["poly2sls", "kernel_iv"])
def test_curves_follow_a_bend(name):
    result = estimate(name, **simulated(0, rows=8000, curve=lambda x: 0.5 * (x - 4) ** 2))
    grid = np.linspace(2, 6, 9)
    values = result.curve(grid)[0]
    assert np.abs(values - values[4] - 0.5 * (grid - 4) ** 2).mean() < 0.3


def test_nystrom_stages_equal_the_exact_kernel_formula():
    y, x, z, _ = simulated(0, rows=80).values()
    x, first, second = x[:, None], slice(40), slice(40, None)
    lengths = [np.quantile(pdist(v[first]), 0.5, method="lower") for v in (x, z)]
    k_x, k_z = (
        np.exp(-0.5 * (cdist(v[first], v) / s) ** 2) for v, s in zip((x, z), lengths, strict=True)
    )
    gamma = np.linalg.solve(k_z[:, first] + 40 * 0.01 * np.eye(40), k_z[:, second])
    # α = (WWᵀ + mξK)⁺Wy with W = KΓ, in the dual form, which is better conditioned.
    alpha = gamma @ np.linalg.solve(
        gamma.T @ k_x[:, first] @ gamma + 40 * 0.001 * np.eye(40), y[second]
    )

    phi, psi = (Nystrom(v[first])(v) for v in (x, z))
    embedded = psi[second] @ ridge_operator(psi[first], 0.01).T @ phi[first]
    ours = phi @ ridge_operator(embedded, 0.001).T @ y[second]
    np.testing.assert_allclose(ours, alpha @ k_x, atol=0.01)


def test_bad_requests_are_named(strong_fit):
    with pytest.raises(InputError, match="must be one of 2sls, gmm"):
        strong_fit.effect("liml")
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
        assert np.abs(errors).mean() < 0.03 * truth.response(x).mean()
