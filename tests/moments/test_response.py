import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import datasets
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.response import Response, straighten
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.roles.curvature import fit_curvature
from pyro_cocoiv.roles.identification import identify
from pyro_cocoiv.roles.splines import Spline, fit_growth, place_knots


def respond(seed, curve, spread=1.0, rows=2000):
    rng = np.random.default_rng(seed)
    z, w, u, first, second = rng.normal(size=(5, rows, 1))
    x = (z + spread * w + u + 0.5 * first)[:, 0]
    design = SamplingDesign(rows)
    y = curve(x) + (w + u + 0.5 * second)[:, 0]
    curvature = fit_curvature(x, y, np.hstack([z, w]), design)
    return x, Response(straighten(Moments.of(y, x, z, w, design), curvature), curvature)


def test_a_line_stays_a_line():
    assert all(respond(seed, lambda x: 2 * x)[1].curvature is None for seed in range(15))


def test_band_and_average_derivative_cover_a_curved_truth():
    grid, inside, slopes = np.linspace(-3, 3, 7), [], []
    for seed in range(40):
        x, response = respond(seed, lambda x: 2 * np.sin(x) + 0.2 * x**2)
        curve, error = response.curve(grid)
        inside.append(np.abs(curve - 2 * np.sin(grid) - 0.2 * grid**2) < 1.96 * error)
        estimate = response.average_derivative()
        slopes.append((estimate.value - np.mean(2 * np.cos(x) + 0.4 * x)) / estimate.std_error)
        assert error.max() < 0.4
    assert np.mean(inside) > 0.9
    assert 0.6 < np.sqrt(np.mean(np.square(slopes))) < 1.3


@pytest.mark.parametrize("spread", [4, 9])
def test_an_outcome_over_many_orders_of_magnitude_does_not_blow_up(spread):
    x, response = respond(0, lambda x: np.exp(x / 2), spread)
    error = np.abs(response.curve(x)[0] - np.exp(x / 2))
    assert np.median(error) < 0.3
    assert error.mean() < 0.02 * np.exp(x / 2).mean()


def test_spline_slopes_are_its_derivatives():
    x = np.random.default_rng(0).normal(size=500)
    spline, grid = Spline(place_knots(x, 6), fit_growth(x, 1 + np.exp(x))), np.linspace(-5, 5, 41)
    numerical = (spline.basis(grid + 1e-6) - spline.basis(grid - 1e-6)) / 2e-6
    np.testing.assert_allclose(spline.slopes(grid), numerical, atol=1e-5)


def test_nonlinear_confounding_is_not_taken_for_a_curve():
    rng = np.random.default_rng(0)
    z, u = rng.normal(size=(4000, 3)), rng.normal(size=4000)
    x = 0.5 * z.sum(axis=1) + u + 0.5 * rng.normal(size=4000)
    y = x + u**2 + u + rng.normal(size=4000)
    assert fit_curvature(x, y, z, SamplingDesign(4000)) is not None
    found = identify(prepare(pd.DataFrame(z).assign(x=x, y=y), "x", "y"))
    assert (len(found.split), found.curvature) == (3, None)


def test_the_fit_reports_the_curve_in_the_users_units(quick):
    truth = datasets.paper(3000, seed=203, response="nonlinear")
    fit = quick().fit(truth.frame, "x", "y")
    x = truth.frame["x"]
    band = fit.response(x)
    assert np.abs(band["estimate"].to_numpy() - truth.response(x)).mean() < 0.4
    assert ((band["lower"] < band["estimate"]) & (band["estimate"] < band["upper"])).all()
    assert fit.effect().estimate == pytest.approx(truth.effect, rel=0.1)
    assert fit.response([x.max() + 5])["upper"].iloc[0] == np.inf
