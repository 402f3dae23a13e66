"""Clusters, weights and fixed effects, against regressions with everything written out."""

import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS
from pyfixest import feols

from pyro_cocoiv import InputError, load, screen
from pyro_cocoiv.data.preparation import prepare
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
    stated, effect = fit.effect(using="linear"), fit.effect(using="terms")
    assert effect.instruments == ("offer",)
    assert [stated.estimate, effect.estimate] == pytest.approx([expected.params["x"]] * 2)
    assert stated.std_error == pytest.approx(expected.std_errors["x"])
    # The default's error allows for leverage, which the textbook's sandwich leaves out.
    assert 1 < effect.std_error / stated.std_error < 1.25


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
    assert (
        np.corrcoef(fit.estimation.representation.instruments["z_prediction"], a[10:])[0, 1] > 0.9
    )


@pytest.mark.slow
def test_coverage_on_a_clustered_design():
    question = {"candidates": ["offer", "age"], **DESIGN}
    fits = (screen(villages(seed), "x", "y", **question) for seed in range(100, 160))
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


def panel(seed=0, units=150, years=4):
    """People in households of three, seen for some years. The effect is 2."""
    rng = np.random.default_rng(seed)
    person, year = np.divmod(np.arange(units * years), years)
    talent, (u, age) = rng.normal(size=units)[person], rng.normal(size=(2, len(year)))
    offer = rng.normal(talent + 0.3 * year)
    x = rng.normal(offer + talent + u)
    columns = {"x": x, "y": rng.normal(2 * x + talent + year + age + u), "offer": offer, "age": age}
    return pd.DataFrame({**columns, "person": person, "home": person // 3, "year": year})


STATED = {"instruments": ["offer"], "controls": ["age"]}


def linear(frame, **design):
    return screen(frame, "x", "y", **STATED, **design).effect(using="linear")


@pytest.mark.parametrize(
    ("cluster", "vcov"),
    [
        (None, "hetero"),
        ("home", {"CRV1": "home"}),
        (["home", "year"], {"CRV1": "home+year"}),
        (["year", "home"], {"CRV1": "home+year"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*singleton")
def test_absorbed_and_two_way_errors_equal_pyfixests(cluster, vcov):
    frame = panel(years=12).sample(frac=0.25, random_state=0)
    expected = feols("y ~ age | person + year | x ~ offer", frame, vcov=vcov, fixef_tol=1e-10)
    effect = linear(frame, cluster=cluster, absorb=["person", "year"])
    assert effect.estimate == pytest.approx(expected.coef()["x"], rel=1e-6)
    assert effect.std_error == pytest.approx(expected.se()["x"], rel=0.002)


@pytest.mark.parametrize("cluster", [None, "person"])
def test_singletons_and_a_redundant_effect_change_nothing(cluster):
    frame = panel()
    strays = panel(1, units=400, years=1).assign(person=lambda t: -1 - t["person"], home=-1)
    expected = linear(frame, cluster=cluster, absorb="person")
    padded = screen(
        pd.concat([frame, strays]), "x", "y", **STATED, cluster=cluster, absorb="person"
    )
    nested = linear(frame, cluster=cluster, absorb=["home", "person"])
    for effect in (padded.effect(using="linear"), nested):
        for field in ("estimate", "std_error", "first_stage_f", "interval"):
            assert getattr(effect, field) == pytest.approx(getattr(expected, field))
    assert "400 rows were dropped: an absorbed group to themselves" in padded.summary()
    assert ("in 150 clusters" in padded.summary()) == (cluster is not None)


def test_a_weight_can_be_a_control_too():
    frame = villages(0)
    effect = screen(frame, "x", "y", instruments="offer", controls=["age", "w"], weights="w")
    controls = frame[["age", "w"]].assign(one=1)
    expected = IV2SLS(frame["y"], controls, frame["x"], frame["offer"], weights=frame["w"]).fit()
    assert effect.effect(using="linear").estimate == pytest.approx(expected.params["x"])


class TestPartOfAPanel:
    @pytest.fixture(scope="class")
    @classmethod
    def fit(cls, quick):
        seen = panel(years=5).query("year < 4")
        return quick().fit(seen, "x", "y", **STATED, absorb=["person", "year"])

    @pytest.mark.parametrize("rows", ["year == 2", "year == 2 and person == 7"])
    def test_the_fits_own_rows_keep_their_values(self, fit, rows):
        seen = panel(years=5).query("year < 4")
        part = seen.query(rows)
        pd.testing.assert_frame_equal(fit.instruments(part), fit.instruments(seen).loc[part.index])
        assert np.isfinite(fit.score(part, draws=25).drop("pareto_k")).all()

    def test_a_new_period_takes_the_fits_effects(self, fit):
        new = panel(years=5).query("year == 4")
        earlier = panel(years=5).query("year < 4").groupby("person")["offer"].mean()
        within = new["offer"] - earlier[new["person"]].to_numpy()
        assert abs(fit.instruments(new)["terms_1"].corr(within)) > 0.99
        scores = (fit.score(frame, draws=25)["treatment_from_z"] for frame in (new, None))
        assert next(scores) < 2 * next(scores)

    def test_a_file_with_its_rows_knows_the_groups_too(self, fit, tmp_path):
        new = panel(years=5).query("year == 4")
        fit.save(tmp_path / "fit", rows=True)
        pd.testing.assert_frame_equal(load(tmp_path / "fit").instruments(new), fit.instruments(new))
