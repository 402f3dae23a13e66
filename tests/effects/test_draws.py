"""Draws of the effect, and a prior on it."""

import arviz
import numpy as np
import pytest

from experiments.declared.designs import DESIGNS
from pyro_cocoiv import InputError, Priors, datasets, load, plots, screen


def ends(answer, count=1000):
    return np.quantile(answer.analysis.effect_draws(count).effect, [0.025, 0.975])


def test_arviz_has_the_effect_and_the_roles(strong_fit):
    data, effect = strong_fit.to_arviz(draws=100, max_rows=3), strong_fit.effect()
    summary = arviz.summary(data, var_names=["effect", "is_instrument"], kind="stats", round_to=9)
    assert summary["mean"]["effect"] == pytest.approx(effect.estimate, abs=0.3 * effect.std_error)
    shares = data.posterior["is_instrument"].mean(("chain", "draw")).to_series()
    np.testing.assert_allclose(shares, strong_fit.roles["instrument_probability"], atol=0.1)


@pytest.mark.parametrize("case", ["inferred", "declared", "weak", "contradicted", "prior"])
def test_they_agree_with_a_bounded_interval(strong, case):
    rivals = datasets.rivals(2000, seed=212)
    card = datasets.load_card().rename(columns={"educ": "x", "lwage": "y"})
    frame, arguments = {
        "inferred": (strong.frame, {}),
        "declared": (strong.frame, {"instruments": strong.instruments}),
        "weak": (card, {"instruments": "nearc4"}),
        "contradicted": (rivals.frame, {"instruments": [*rivals.instruments, rivals.controls[0]]}),
        "prior": (strong.frame, {"priors": Priors(effect=(2.9, 0.03))}),
    }[case]
    answer = screen(frame, "x", "y", **arguments)
    interval = answer.effect().interval
    assert ends(answer) == pytest.approx(interval, abs=0.02 * np.ptp(interval))


def test_they_carry_the_doubt_that_leaves_an_interval_unbounded():
    unconfirmed = screen(datasets.observational(seed=200).frame, "x", "y")
    rare = screen(**DESIGNS["one_treated_cluster"](np.random.default_rng(0)).question)
    for answer in (unconfirmed, rare):
        assert np.isinf(answer.effect().interval).all()
        assert np.ptp(ends(answer)) > 2


@pytest.mark.parametrize("width", [0.001, 1, 1000])
def test_a_prior_gives_the_conjugate_posterior(mixed_table, width):
    vague = screen(mixed_table, "x", "y", instruments="offer")
    data, error = vague.effect().estimate, np.ptp(vague.effect().interval) / 3.92
    mean, sd = data - 20 * error, width * error
    answer = screen(mixed_table, "x", "y", instruments="offer", priors=Priors(effect=(mean, sd)))
    variance = 1 / (error**-2 + sd**-2)
    expected = variance * (data / error**2 + mean / sd**2) + np.sqrt(variance) * np.array(
        [-1.96, 1.96]
    )
    assert answer.effect().interval == pytest.approx(expected, abs=0.01 * np.sqrt(variance))
    assert ("conflict" in answer.effect().reason) == (width < 1000)
    assert np.diff(answer.response([0, 1])["estimate"]) == pytest.approx(answer.effect().estimate)
    assert answer.effect(using="linear") == vague.effect(using="linear")


def test_a_prior_bounds_an_unconfirmed_effect_no_more_than_on_its_own(quick, mixed_table, tmp_path):
    fit = quick().fit(mixed_table, "x", "y", priors=Priors(effect=(0, 5)))
    assert fit.effect().verdict == "unconfirmed"
    assert fit.effect().interval == pytest.approx((-9.8, 9.8), abs=0.01)
    fit.save(tmp_path / "fit")
    assert load(tmp_path / "fit", frame=mixed_table).to_dict() == fit.to_dict()


def test_the_sensitivity_table_has_the_answers_that_those_priors_give(mixed_table):
    answer, priors = screen(mixed_table, "x", "y"), Priors(no_instrument=0.01, effect=(1, 0.1))
    expected = screen(mixed_table, "x", "y", priors=priors).effect()
    row = answer.prior_sensitivity({"other": priors}).loc["other"]
    assert tuple(row[["estimate", "lower", "upper"]]) == pytest.approx(
        (expected.estimate, *expected.interval)
    )
    labels = [label.get_text() for label in plots.prior_sensitivity(answer).get_yticklabels()]
    assert (labels[0], len(labels)) == ("as fitted: unconfirmed", 8)


@pytest.mark.parametrize("effect", [1.0, (0, 0), (0, np.inf), (0, 1, 2), "ab"])
def test_a_bad_prior_is_refused(effect):
    with pytest.raises(InputError, match="mean and a positive standard deviation"):
        Priors(effect=effect)
