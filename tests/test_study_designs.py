"""Clusters, weights and fixed effects, against regressions with everything written out."""

import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS

from pyro_cocoiv import InputError
from pyro_cocoiv.data.study import prepare
from pyro_cocoiv.estimators import NAMES


def villages(seed, count=60, size=15):
    """The effect is 2. ``offer`` is valid only within districts and years."""
    rng = np.random.default_rng(seed)
    village = np.arange(count * size) // size
    rows, district, year = len(village), village // 6, rng.integers(4, size=count * size)
    wealth = rng.normal(size=count)[district] + 0.5 * year
    offer = wealth + rng.normal(size=count)[village] + 0.5 * rng.normal(size=rows)
    u, age = rng.normal(size=count)[village] + rng.normal(size=rows), rng.normal(size=rows)
    x = offer + wealth + u + 0.5 * rng.normal(size=rows)
    y = 2 * x + 3 * wealth + age + u + 0.5 * rng.normal(size=rows)
    design = {
        "village": village,
        "district": district,
        "year": year,
        "w": rng.uniform(0.2, 3, rows),
    }
    return pd.DataFrame({"x": x, "y": y, "offer": offer, "age": age, **design})


DESIGN = {"cluster": "village", "weights": "w", "absorb": ["district", "year"]}


@pytest.fixture(scope="module")
def fit(quick):
    return quick().fit(villages(0), "x", "y", **DESIGN)


def test_the_regressions_equal_weighted_ones_with_dummies(fit):
    frame = villages(0)
    dummies = pd.get_dummies(frame[["district", "year"]].astype(str), drop_first=True, dtype=float)
    model = IV2SLS(
        frame["y"],
        dummies.assign(one=1, age=frame["age"]),
        frame["x"],
        frame["offer"],
        weights=frame["w"],
    )
    expected = model.fit(cov_type="clustered", clusters=frame["village"], debiased=True)
    effect = fit.effect(using="terms")
    assert effect.instruments == ("offer",)
    assert effect.estimate == pytest.approx(expected.params["x"])
    assert effect.std_error == pytest.approx(expected.std_errors["x"])


def test_exported_instruments_need_only_the_weights(fit):
    frame = villages(0)
    model = IV2SLS(
        frame["y"], np.ones(len(frame)), frame["x"], fit.instruments(frame), weights=frame["w"]
    )
    assert model.fit().params["x"] == pytest.approx(fit.effect().estimate)


@pytest.mark.parametrize("name", NAMES)
def test_every_estimator_takes_the_design(fit, name):
    effect = fit.effect(name)
    assert abs(effect.estimate - 2) < 3 * effect.std_error < 1


def test_clusters_stay_in_one_fold_and_the_summary_says_what_was_done(fit):
    assert (pd.Series(fit.networks.fold).groupby(villages(0)["village"]).nunique() == 1).all()
    for note in ("in 60 clusters", "weighted by w", "district, year are absorbed"):
        assert note in fit.summary()


def test_training_is_spared_the_fixed_effects_and_predictions_get_them_back(quick):
    frame = villages(0)
    frame["x"] += 30 * frame["district"]
    fit = quick(epochs=8).fit(frame, "x", "y", absorb="district", covariates=["offer", "age"])
    predicted = fit.to_arviz(draws=20).posterior_predictive["x"].mean(("chain", "draw"))
    assert np.abs(predicted.values - frame["x"]).mean() < 5


def test_weights_reach_the_roles_and_the_networks(quick):
    rng = np.random.default_rng(0)
    (a, b, u), wanted = rng.normal(size=(3, 3000)), rng.random(3000) < 0.5
    x = np.where(wanted, a, -a + 2 * b) + u + 0.3 * rng.normal(size=3000)
    frame = pd.DataFrame({"x": x, "y": x + u + rng.normal(size=3000), "a": a, "b": b})
    frame["w"] = np.where(wanted, 1, 1e-4) * (frame.index >= 10)
    fit = quick().fit(frame, "x", "y", weights="w")
    assert (fit.effect().instruments, fit.study.rows_dropped) == (("a",), 10)
    assert fit.instruments(frame)["z_prediction"].corr(frame["a"]) > 0.9


@pytest.mark.slow
def test_coverage_on_a_clustered_design(quick):
    question = {"candidates": ["offer", "age"], **DESIGN}
    fits = (quick(epochs=1).fit(villages(seed), "x", "y", **question) for seed in range(100, 160))
    intervals = np.array([fit.effect().conditional_interval for fit in fits])
    assert np.mean((intervals[:, 0] < 2) & (intervals[:, 1] > 2)) >= 0.9
    assert np.median(np.diff(intervals)) < 0.7


def test_what_the_fixed_effects_swallow_is_named():
    frame = villages(0).assign(size=lambda t: t["district"] ** 2)
    assert "absorbed effects" in prepare(frame, "x", "y", **DESIGN).unused["size"]
    with pytest.raises(InputError, match="'size' does not vary within the absorbed groups"):
        prepare(frame, "size", "y", **DESIGN)
    for weight, message in ((-1, "none of them negative"), (np.nan, "missing values")):
        with pytest.raises(InputError, match=message):
            prepare(frame.assign(w=frame["w"].mask(frame.index == 3, weight)), "x", "y", **DESIGN)
