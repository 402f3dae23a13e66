"""The response against known truths. Each claim is a mean over draws, with no networks."""

from functools import partial

import numpy as np
import pytest
import torch

from experiments.response import public, surfaces, traps
from experiments.response.problem import Problem
from pyro_cocoiv import outcomes, screen
from pyro_cocoiv.outcomes.process.fitting import with_surface
from pyro_cocoiv.training.representation import Representation

pytestmark = pytest.mark.slow


def scores(design, draws):
    """The mean error, share covered and doubt."""
    table = []
    for seed in range(draws):
        problem = design(np.random.default_rng(seed))
        estimation = screen(problem.frame, "x", "y", **problem.arguments, progress=False).estimation
        fitted = with_surface(estimation, outcomes.GaussianProcess(), torch.device("cpu"))
        surface, schema, test = fitted.surface.surface, estimation.study.schema, problem.test
        d, none = schema.encode(test, surface.inputs.columns), Representation.empty(len(test))
        features = surface.features(surface.inputs.rows(schema, d, none.controls), test["x"].values)
        estimate, lower, upper = surface.band(*features, surface.margins, surface.level_error**2).T
        error = np.mean((estimate - problem.truth) ** 2) / problem.scale**2
        table.append(
            [error, np.mean((lower < problem.truth) & (problem.truth < upper)), surface.doubt]
        )
    return np.mean(table, axis=0)


def moving_threshold(rng):
    (z, u), w = rng.normal(size=(2, 4000)), rng.normal(size=(3, 4000))
    x = rng.normal(z + u, 0.3)
    named = {f"w{k}": column for k, column in enumerate(w)}
    return Problem.split(2.0 * (x > w[0] + w[1]), rng.normal(u, 0.5), {"z": z}, named, x)


@pytest.mark.parametrize(
    ("design", "bound"),
    [
        (partial(public.demand, rows=1000), 0.08),
        (partial(public.sigmoid, rows=3000), 0.007),
        (partial(public.deepgmm, shape="step"), 0.004),
        (partial(traps.varying_slope, rows=2000), 0.002),
        (surfaces.regions, 0.005),
        (surfaces.take_up, 0.012),
        (surfaces.schools, 0.015),
        (moving_threshold, 0.025),
        (traps.floored, 0.004),
        (partial(traps.no_control_function, kind="square"), 0.005),
    ],
    ids=[
        "demand",
        "sigmoid",
        "step",
        "slope",
        "category",
        "binary",
        "design",
        "ridge",
        "floor",
        "spread",
    ],
)
def test_it_finds_the_response_and_covers_it(design, bound):
    error, covered, doubt = scores(design, 4)
    assert error < bound
    assert covered > 0.8
    assert doubt < 0.5


@pytest.mark.parametrize("kind", ["slope", "side"])
def test_a_broken_control_function_is_noticed_and_the_band_still_covers(kind):
    _, covered, doubt = scores(partial(traps.no_control_function, kind=kind), 4)
    assert doubt > 0.95
    assert covered > 0.9


@pytest.mark.parametrize("causal", [True, False])
def test_a_curve_that_a_modest_instrument_cannot_place_is_covered_either_way(causal):
    assert scores(partial(traps.look_alike, causal=causal), 4)[1] > 0.9


def test_a_weak_instruments_band_holds_what_the_confidence_set_does():
    assert scores(partial(traps.weak, f=8), 10)[1] >= 0.8
