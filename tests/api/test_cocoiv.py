"""The whole path, from a table to an effect."""

import numpy as np
import pandas as pd
import pytest
import torch
from linearmodels.iv import IV2SLS
from sklearn.base import clone

from pyro_cocoiv import CoCoIV, Guide, InputError, datasets


def test_recovers_an_effect_that_ols_gets_wrong(strong, strong_fit):
    effect = strong_fit.effect()
    # Three instruments that agree are confirmed in only about two draws of three.
    assert effect.verdict in ("identified", "unconfirmed")
    assert set(effect.instruments) == set(strong.instruments)
    assert abs(effect.estimate - 3) < 3.5 * effect.std_error
    assert abs(effect.estimate - 3) < 0.1
    assert (abs(strong_fit.comparisons["estimate"].filter(like="OLS") - 3) > 0.2).all()


def test_z_alone_recovers_the_effect(strong_fit):
    from_z, from_terms = (strong_fit.effect(using=using) for using in ("z", "terms"))
    assert abs(from_z.estimate - 3) < 2.5 * from_z.std_error < 4 * from_terms.std_error
    assert from_z.estimate != from_terms.estimate


def test_the_estimate_depends_on_the_guide(quick, strong, strong_fit):
    class Blind(Guide):
        def z_dist(self, inputs):
            return super().z_dist(torch.zeros_like(inputs))

    blind = quick(guide=Blind).fit(strong.frame, "x", "y")
    assert blind.effect(using="z").std_error > 5 * strong_fit.effect(using="z").std_error


@pytest.mark.slow
def test_401k_without_being_told_the_instrument():
    frame = datasets.load_401k()
    fit = CoCoIV(progress=False).fit(frame, treatment="p401k", outcome="pira")
    assert fit.roles["instrument_probability"]["e401k"] > 0.5
    assert -0.01 < fit.effect().estimate < 0.07
    # Another library, given no controls, must get the same answer.
    outside = IV2SLS(frame["pira"], np.ones(len(frame)), frame["p401k"], fit.instruments(frame))
    assert outside.fit().params["p401k"] == pytest.approx(fit.effect().estimate, abs=1e-5)


@pytest.mark.parametrize("binary_outcome", [False, True])
def test_binary_treatment(quick, binary_outcome):
    rng = np.random.default_rng(3)
    (offer, other), u = rng.random((2, 4000)) < 0.5, rng.uniform(-1, 1, 4000)
    x = rng.random(4000) < 0.3 + 0.4 * offer + 0.3 * u
    mean = 0.35 + 0.2 * x + 0.1 * other + 0.35 * u
    y = rng.random(4000) < mean if binary_outcome else mean + 0.1 * rng.normal(size=4000)
    fit = quick().fit(pd.DataFrame({"x": x, "y": y, "offer": offer, "other": other}), "x", "y")
    effect = fit.effect()
    assert effect.instruments == ("offer",)
    assert abs(effect.estimate - 0.2) < 3.5 * effect.std_error < 0.15
    assert fit.comparisons["estimate"]["OLS, plain"] > 0.3
    steps = [fit.response([0, 1], name)["estimate"].diff().iloc[1] for name in ("2sls", None)]
    assert steps[0] == pytest.approx(effect.estimate)
    assert steps[1] == pytest.approx(effect.estimate, abs=effect.std_error / 4)


def test_units_column_order_and_row_labels_do_not_matter(quick, mixed_table):
    expected = quick().fit(mixed_table, "x", "y")
    changed = mixed_table[mixed_table.columns[::-1]].copy()
    changed.index = ["a", "b"] * 300
    changed["income"] = changed["income"] * 1e9 + 1e12
    changed["x"], changed["y"] = changed["x"] * 1e-6, changed["y"] * 100 - 7
    original = changed.copy()
    fit = quick().fit(changed, "x", "y")
    assert fit.effect().estimate == pytest.approx(expected.effect().estimate * 1e8, rel=1e-4)
    np.testing.assert_allclose(
        fit.effect().conditional_interval,
        np.multiply(expected.effect().conditional_interval, 1e8),
        1e-4,
    )
    roles = fit.roles.assign(implied_effect=lambda own: own["implied_effect"] / 1e8)
    pd.testing.assert_frame_equal(roles.sort_index(), expected.roles.sort_index(), atol=1e-6)
    pd.testing.assert_frame_equal(changed, original)


def test_every_column_may_be_an_instrument(quick):
    truth = datasets.proxies(1000, seed=202)
    effect = quick().fit(truth.frame, "x", "y", covariates=truth.instruments).effect()
    assert set(effect.instruments) == set(truth.instruments)
    assert effect.conditional_interval[0] < 3 < effect.conditional_interval[1]


class TestPaper:
    @pytest.fixture(scope="class")
    @classmethod
    def fit(cls, strong):
        estimator = CoCoIV.paper(pretrain_epochs=2, epochs=3, progress=False, device="cpu")
        return estimator.fit(strong.frame, "x", "y")

    def test_it_claims_nothing_about_roles(self, fit):
        assert fit.effect().verdict == "unchecked"
        assert fit.roles["instrument_probability"].isna().all()
        assert "unchecked" in fit.summary()

    def test_the_effect_is_2sls_on_the_posterior_mean(self, fit, strong):
        frame = strong.frame
        z = fit.instruments(frame)
        expected = IV2SLS(frame["y"], np.ones(len(frame)), frame["x"], z).fit(debiased=True)
        assert z.shape == (len(frame), 3)
        assert fit.effect().estimate == pytest.approx(expected.params["x"])
        assert fit.effect().std_error == pytest.approx(expected.std_errors["x"])

    def test_draws_scatter_around_the_mean(self, fit, strong):
        rows = strong.frame.head(5)
        draws = fit.instruments(rows, draws=2000).T.groupby("coordinate")
        assert (draws.std() > 0.5).all(axis=None)
        np.testing.assert_allclose(draws.mean().T, fit.instruments(rows), atol=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epoch": 3}, "no setting 'epoch'"),
        ({"epochs": 0}, "epochs must be a positive whole number"),
        ({"folds": 1}, "at least 2"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"information_form": "cubic"}, "information_form"),
        ({"seed": -1}, "seed"),
        ({"model": Guide}, "subclass of Model"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        CoCoIV(**arguments)


def test_columns_that_overlap_in_part(quick, mixed_table):
    town = mixed_table["region"] + (mixed_table.index % 3).astype(str)
    height = mixed_table["age"] * 0 + np.random.default_rng(1).normal(size=600)
    table = mixed_table.assign(town=town, height=height)
    effect = quick().fit(table, "x", "y").effect()
    assert effect.instruments == ("offer",)
    assert effect.conditional_interval[0] < 2 < effect.conditional_interval[1]


def test_scikit_learn_can_clone_it():
    original = CoCoIV.paper(seed=4, epochs=7)
    copy = clone(original)
    assert copy.get_params() == original.get_params()
    assert copy.set_params(seed=5, hidden=9).settings.hidden == 9
    assert (original.seed, original.settings.hidden, copy.settings.epochs) == (4, 200, 7)
