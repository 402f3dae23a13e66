"""The confidence set: against ivmodels and Wald's interval, and its coverage on hard designs."""

import numpy as np
import pandas as pd
import pytest
from ivmodels.tests import anderson_rubin_test, inverse_anderson_rubin_test
from scipy import signal, stats

from experiments.declared.designs import DESIGNS, Draw, confounded
from pyro_cocoiv import screen
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.jackknife import score_of
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.design import SamplingDesign


def simulated(slopes, rows=20_000):
    """Even rows. ``slopes`` (instruments, treatments) is the first stage, and each effect is 1."""
    rng, slopes = np.random.default_rng(0), np.array(slopes)
    z, (w, u) = rng.normal(size=(rows, len(slopes))), rng.normal(size=(2, rows, 1))
    x = rng.normal(z @ slopes + w + u)
    moments = Moments.of(rng.normal(x.sum(axis=1) + (w + u)[:, 0]), x, z, w, SamplingDesign(rows))
    return moments, score_of(moments, FirstStage(moments).index)


@pytest.mark.parametrize(
    "slopes", [[[0.05]], [[0.5]], [[0.3, 0.1], [0.0, 0.3]], [[0.3, 0.25], [0.0, 0.06]]], ids=str
)
def test_it_is_the_anderson_rubin_set_of_ivmodels(slopes):
    moments, score = simulated(slopes)
    for j, x in enumerate(moments.treatments.T):
        others = np.delete(moments.treatments, j, axis=1)
        columns = moments.instruments, x[:, None], moments.outcome
        given = {"W": others if others.size else None, "C": moments.controls}
        expected = inverse_anderson_rubin_test(*columns, **given)
        (ends,) = score.confidence_set(0.95, j)
        for end, outward in zip(ends, np.ptp(ends) * np.array([[-0.02], [0.02]]), strict=True):
            assert expected(end - outward) < 0 < expected(end + outward)
        _, p_value = anderson_rubin_test(*columns, np.ones(1), **given)
        assert score.p_value(1.0, j) == pytest.approx(p_value, abs=0.01)


@pytest.mark.parametrize("slopes", [[[1.0]], [[1.0], [0.5], [0.0], [0.0]], [[1, 0.3], [0, 1]]])
def test_with_strong_instruments_it_is_nearly_walds(slopes):
    moments, score = simulated(slopes, rows=4000)
    error = np.sqrt(moments.covariance(moments.influence)[0, 0])
    (ends,) = score.confidence_set(0.95)
    wald = stats.norm.interval(0.95, moments.slopes[0], error)
    assert ends == pytest.approx(wald, abs=0.2 * error)
    assert np.ptp(ends) == pytest.approx(np.ptp(wald), rel=0.01)


@pytest.mark.parametrize("level", [0.8, 0.99])
@pytest.mark.parametrize("slopes", [[[0.4]], [[0.3], [0.2], [0.1]], [[0.6, 0.2], [0.0, 0.5]]])
def test_p_values_invert_it(slopes, level):
    _, score = simulated(slopes, rows=500)
    for j, estimate in enumerate(score.estimates):
        (ends,) = score.confidence_set(level, j)
        assert [score.p_value(end, j) for end in ends] == pytest.approx([1 - level] * 2)
        assert score.p_value(estimate, j) == pytest.approx(1)


def idle_judges(rng):
    judge = rng.integers(60, size=1200)
    frame = confounded(rng, 0.0 * judge, 0.0, z=pd.Categorical(judge), g=judge, court=judge // 5)
    return Draw(frame, arguments={"cluster": "g", "absorb": "court"})


def test_judges_who_move_nothing_bound_nothing():
    draws = (idle_judges(np.random.default_rng(seed)) for seed in range(20))
    effects = [screen(**draw.question).effect() for draw in draws]
    assert sum(effect.verdict == "identified" for effect in effects) <= 3
    assert sum(np.isfinite(effect.interval).all() for effect in effects) <= 3
    assert max(effect.first_stage_f for effect in effects) < 2


@pytest.mark.parametrize("using", ["both", "linear"])
def test_one_treated_cluster_bounds_nothing(using):
    draw = DESIGNS["one_treated_cluster"](np.random.default_rng(1))
    effect = screen(**draw.question).effect(using=using)
    assert (effect.interval, effect.p_value) == ((-np.inf, np.inf), 1)


def middling_f(rng):
    z, v, e = rng.normal(size=(3, 400))
    x = np.sqrt(22 / 400) * z + v
    return Draw(pd.DataFrame({"x": x, "y": x + 0.95 * v + 0.3 * e, "z": z}))


def heavy_weights(rng):
    z, w = rng.normal(size=(2, 800))
    frame = confounded(rng, 0.6 * z + w, w, z=z, w=w, weight=np.where(np.arange(800) < 3, 800, 1))
    return Draw(frame, arguments={"weights": "weight"})


def giant_cluster(rng):
    cluster = np.maximum(0, np.arange(1600) // 8 - 100)
    z, shock = rng.normal(size=(2, 100))[:, cluster]
    return Draw(confounded(rng, z + shock, shock, z=z, g=cluster), arguments={"cluster": "g"})


def curved_cut_off(rng):
    w, (u, v) = rng.uniform(-1, 1, 2000), rng.normal(size=(2, 2000))
    x = (w > 0) + w + 0.5 * u + 0.3 * v
    y = x + np.sin(2.5 * w) + w**2 + 0.5 * u
    return Draw(pd.DataFrame({"x": x, "y": y, "z": w > 0, "w": w}))


def floored_dose(rng):
    z, w, u, e = rng.normal(size=(4, 2000))
    x = np.maximum(0, z + 0.3 * w + u)
    return Draw(pd.DataFrame({"x": x, "y": x + w + 2 * u + e, "z": z, "w": w}))


def time_series(rng):
    z, u, e = signal.lfilter([0.19**0.5], [1, -0.9], rng.normal(size=(3, 550)))[:, 50:]
    x = rng.normal(z + u)
    frame = pd.DataFrame({"x": x, "y": x + u + e, "z": z, "t": np.arange(500)})
    return Draw(frame, arguments={"time": "t"})


def weak_second_treatment(rng):
    z, z2, u = rng.normal(size=(3, 600))
    x, x2 = rng.normal(0.6 * z + u), rng.normal(0.5 * z + 0.05 * z2 - u)
    frame = pd.DataFrame({"x": x, "x2": x2, "y": rng.normal(x - 2 * x2 + u), "z": z, "z2": z2})
    arguments = {"treatment": ["x", "x2"], "instruments": ["z", "z2"]}
    return Draw(frame, arguments=arguments, other_effects={"x2": -2.0})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "bounded"),
    [
        (middling_f, 35),
        (heavy_weights, 0),
        (giant_cluster, 0),
        (curved_cut_off, 35),
        (floored_dose, 40),
        (time_series, 30),
        (weak_second_treatment, 0),
    ],
)
def test_coverage(design, bounded):
    """Under 33 of 40 has a chance of under 0.1% at a rate of 95%, and of 94% at a rate of 70%."""
    draws = [design(np.random.default_rng(seed)) for seed in range(40)]
    answers = [screen(**draw.question) for draw in draws]
    for name, truth in {"x": 1.0, **draws[0].other_effects}.items():
        sets = [answer.effect(treatment=name).confidence_set for answer in answers]
        assert sum(any(low <= truth <= high for low, high in pieces) for pieces in sets) >= 33
        assert sum(np.isfinite(pieces).all() for pieces in sets) >= bounded
    if design is floored_dose:
        assert max(abs(answer.effect().estimate - 1) for answer in answers) < 0.5
        assert sum(answer.findings.curved for answer in answers) <= 1
