from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import datasets, screen
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.response import Response
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.roles.nonlinearity import nonlinearity


def respond(seed, curve, spread=1.0, rows=2000):
    rng = np.random.default_rng(seed)
    z, w, u, first, second = rng.normal(size=(5, rows, 1))
    x = (z + spread * w + u + 0.5 * first)[:, 0]
    y, design = curve(x) + (w + u + 0.5 * second)[:, 0], SamplingDesign(rows)
    found = nonlinearity(x, y, np.hstack([z, w]), design)
    return x, Response(Moments.of(y - (found(x) if found else 0), x, z, w, design), found)


def declared(**columns):
    return screen(pd.DataFrame(columns), "x", "y", instruments=["z"], progress=False)


def test_a_line_gets_no_curve():
    assert (
        sum(respond(seed, lambda x: 2 * x)[1].nonlinearity is not None for seed in range(20)) <= 1
    )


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


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spread", [4, 9])
def test_an_outcome_over_many_orders_of_magnitude_does_not_blow_up(spread, seed):
    x, response = respond(seed, lambda x: np.exp(x / 2), spread)
    error = np.abs(response.curve(x)[0] - np.exp(x / 2))
    assert error.mean() < 0.02 * np.exp(x / 2).mean()


@pytest.mark.parametrize("seed", range(3))
def test_nonlinear_confounding_is_proposed_and_then_given_no_weight(seed):
    rng = np.random.default_rng(seed)
    z, u = rng.normal(size=(4000, 3)), rng.normal(size=4000)
    x = 0.5 * z.sum(axis=1) + u + 0.5 * rng.normal(size=4000)
    y, design = x + u**2 + u + rng.normal(size=4000), SamplingDesign(4000)
    assert nonlinearity(x, y, z, design).weighed(x, y, z, z[:, :0], design).weight == 0
    effect = screen(pd.DataFrame(z).assign(x=x, y=y), "x", "y", progress=False).effect()
    assert len(effect.instruments) == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_slope_that_varies_with_a_control_is_no_curve(seed):
    z, w, u, noise = np.random.default_rng(seed).normal(size=(4, 4000))
    x = z + w + u
    assert not declared(x=x, y=(1 + w / 2) * x + u + noise, z=z, w=w).findings.curved


@pytest.mark.parametrize("seed", range(3))
def test_the_curve_never_shortens_the_interval(seed):
    z, u, noise = np.random.default_rng(seed).normal(size=(3, 3000))
    x = z + u + 0.3 * noise
    answer = declared(x=x, y=x**2 + x + u, z=z)
    effect, textbook = answer.effect(), answer.effect(using="linear")
    assert answer.findings.curved
    assert effect.std_error < textbook.std_error / 2
    assert np.ptp(effect.interval) > 0.95 * np.ptp(textbook.interval)
    assert effect.interval[0] < np.mean(2 * x + 1) < effect.interval[1]


def test_a_screenings_band_leaves_room_for_a_curve_that_the_instruments_cannot_see():
    covered = []
    for seed in range(10):
        z, u, noise = np.random.default_rng(seed).normal(size=(3, 2000))
        x, grid = 0.2 * z + u, np.linspace(-2, 2, 9)
        band = declared(x=x, y=np.cos(2 * x) + u + noise / 2, z=z).response(grid)
        covered.append((band["lower"] < np.cos(2 * grid)) & (np.cos(2 * grid) < band["upper"]))
    assert np.mean(covered) > 0.9


def test_the_estimate_is_the_average_derivative_of_a_steep_curve():
    truth = datasets.paper(3000, seed=203, response="nonlinear")
    answer = screen(truth.frame, "x", "y", progress=False)
    assert answer.effect().estimate == pytest.approx(truth.effect, rel=0.1)


def test_a_curve_of_next_to_no_weight_adds_next_to_nothing_to_the_error():
    _, response = respond(0, lambda x: 2 * np.sin(x))
    faint = replace(response.nonlinearity, weight=0.01, doubt=0.99)
    added = Response(response.moments, faint).average_derivative().std_error
    assert added < 1.2 * response.slope.std_error
