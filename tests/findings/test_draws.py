"""Draws of the effect, and a prior on it."""

import arviz
import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS
from scipy import stats

from experiments.declared.designs import DESIGNS
from pyro_cocoiv import InputError, Priors, load, plots, screen
from pyro_cocoiv.findings.draws import effect_draws


def draws(answer):
    return effect_draws(answer.estimation, 1000).effect


def ends(answer):
    return np.quantile(draws(answer), [0.025, 0.975])


def linear_table(slopes, direct=0.0, rows=2000):
    """The instruments are z0, z1 and so on, and the effect is 3.

    The noise in x is orthogonal to them, so that the slopes set their strength in every draw.
    """
    rng = np.random.default_rng(0)
    z, noise = rng.normal(size=(rows, len(slopes))), rng.normal(size=rows)
    noise -= z @ np.linalg.lstsq(z, noise, rcond=None)[0]
    x = z @ slopes + noise
    y = rng.normal(3 * x + direct * z[:, 0] + 0.5 * noise)
    return pd.DataFrame(z).add_prefix("z").assign(x=x, y=y)


def by_linearmodels(frame, instruments):
    """The 2SLS estimate and its standard error, with every other column as a control."""
    controls = frame.drop(columns=["x", "y", *instruments]).assign(one=1)
    fitted = IV2SLS(frame["y"], controls, frame["x"], frame[instruments]).fit(debiased=True)
    return fitted.params["x"], fitted.std_errors["x"]


def test_arviz_has_the_effect_and_the_roles(strong_fit):
    data, effect = strong_fit.to_arviz(draws=100, max_rows=3), strong_fit.effect()
    summary = arviz.summary(data, var_names=["effect", "is_instrument"], kind="stats", round_to=9)
    assert summary["mean"]["effect"] == pytest.approx(effect.estimate, abs=0.3 * effect.std_error)
    shares = data.posterior["is_instrument"].mean(("chain", "draw")).to_series()
    np.testing.assert_allclose(shares, strong_fit.roles["instrument_probability"], atol=0.1)


def test_a_strong_instrument_gives_the_normal_of_2sls():
    frame = linear_table([1.0])
    found = draws(screen(frame, "x", "y", instruments="z0"))
    assert stats.kstest(found, stats.norm(*by_linearmodels(frame, ["z0"])).cdf).statistic < 0.01


def test_with_a_prior_they_are_the_normal_normal_posterior():
    frame = linear_table([1.0])
    data, error = by_linearmodels(frame, ["z0"])
    mean, sd = data - 2 * error, 2 * error
    answer = screen(frame, "x", "y", instruments="z0", priors=Priors(effect=(mean, sd)))
    variance = 1 / (error**-2 + sd**-2)
    posterior = stats.norm(variance * (data / error**2 + mean / sd**2), np.sqrt(variance))
    assert stats.kstest(draws(answer), posterior.cdf).statistic < 0.04


def test_with_a_weak_instrument_they_end_where_the_reduced_form_starts_to_reject():
    frame = linear_table([0.08])
    answer = screen(frame, "x", "y", instruments="z0")
    assert answer.effect().weak
    regressors = frame[["z0"]].assign(one=1)
    statistics = [
        IV2SLS(frame["y"] - end * frame["x"], regressors, None, None).fit().tstats["z0"]
        for end in ends(answer)
    ]
    assert statistics == pytest.approx([1.96, -1.96], abs=0.05)


def test_instruments_that_contradict_each_other_each_get_a_mode():
    frame = linear_table([1.0, 1.0], direct=1.0)
    found = draws(screen(frame, "x", "y", instruments=["z0", "z1"]))
    for name in ("z0", "z1"):
        alone, _ = by_linearmodels(frame, [name])
        assert np.mean(np.abs(found - alone) < 0.2) > 0.25


def test_inferred_roles_centre_on_2sls_with_the_true_instruments_and_claim_no_more():
    frame = linear_table([0.5, 0.6, 0.7, 0.8, 0.9, 1.0])
    found = draws(screen(frame, "x", "y"))
    known, error = by_linearmodels(frame, list(frame.filter(like="z")))
    assert np.median(found) == pytest.approx(known, abs=error)
    assert 0.9 * error < stats.iqr(found, scale="normal") < 2 * error


def test_where_the_table_sets_no_bound_they_favour_no_sign_and_no_size():
    confounded = linear_table([1.0], direct=2.0)
    rare = screen(**DESIGNS["one_treated_cluster"](np.random.default_rng(0)).question)
    for answer in (screen(confounded, "x", "y"), screen(linear_table([0.0]), "x", "y"), rare):
        study, found = answer.study, draws(answer)
        assert np.isinf(answer.effect().interval).all()
        assert np.mean(found > 0) == pytest.approx(0.5, abs=0.1)
        assert np.ptp(ends(answer)) > 50 * study.schema.effect_unit * study.y.std() / study.x.std()


def test_the_export_says_what_its_draws_are(quick, mixed_table):
    fit = quick().fit(mixed_table, "x", "y")
    posterior, effect = fit.to_arviz(draws=200, max_rows=2).posterior, fit.effect()
    assert (posterior.attrs["verdict"], posterior.attrs["reason"]) == ("unconfirmed", effect.reason)
    assert "does not bound the effect" in posterior["effect"].attrs["effect_draws"]
    assert "Not joint with the latents" in posterior.attrs["effect_draws"]
    given = posterior["effect_given_instruments"].quantile([0.025, 0.975]).to_numpy()
    assert given == pytest.approx(effect.conditional_interval, abs=0.2 * effect.std_error)


def test_few_clusters_give_students_tails_at_every_level():
    frame = linear_table([1.0]).assign(group=lambda own: own.index % 6)
    answer = screen(frame, "x", "y", instruments="z0", cluster="group")
    for level in (0.5, 0.95, 0.99):
        effect = answer.effect(level=level)
        found = np.quantile(draws(answer), [(1 - level) / 2, (1 + level) / 2])
        assert found == pytest.approx(effect.interval, abs=0.06 * np.ptp(effect.interval))


@pytest.mark.parametrize("width", [0.001, 1, 1000])
def test_a_prior_gives_the_conjugate_posterior(mixed_table, width):
    vague = screen(mixed_table, "x", "y", instruments="offer")
    data = vague.effect().estimate
    # The likelihood is a normal on each side of the estimate, which reaches that end of the set.
    below = (data - vague.effect().interval[0]) / 1.96
    mean, sd = data - 20 * below, width * below
    answer = screen(mixed_table, "x", "y", instruments="offer", priors=Priors(effect=(mean, sd)))
    variance = 1 / (below**-2 + sd**-2)
    ends = np.array([-1.96, 1.96]) * np.sqrt(variance)
    expected = variance * (data / below**2 + mean / sd**2) + ends
    # A wide prior leaves mass on both sides, and so the set as it was.
    expected = vague.effect().interval if width == 1000 else expected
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
