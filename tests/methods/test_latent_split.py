"""Whole fits with split="latent"."""

import json
from dataclasses import replace

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from matplotlib import pyplot

from experiments.features import SENSORS, survey
from pyro_cocoiv import CoCoIV, Guide, InputError, Model, Spec, datasets, load, outcomes, plots
from pyro_cocoiv.cli import main
from pyro_cocoiv.estimators import estimate
from pyro_cocoiv.estimators.registry import NAMES, solve
from pyro_cocoiv.training.crossfit import Run, learn
from pyro_cocoiv.training.sampling import posterior_z

TRUTH = datasets.mixed(4000, seed=202, columns=16, noise=0.3)


@pytest.fixture(scope="module")
def fit(quick):
    return quick(split="latent").fit(TRUTH.frame, "x", "y")


@pytest.mark.parametrize("estimator", NAMES)
def test_every_estimator_covers_with_the_error_in_the_map(fit, estimator):
    effect = fit.effect(estimator)
    default = fit.estimation.specifications["both"]
    # UJIVE has no sandwich of its own.
    bare, _ = solve(estimator.replace("ujive", "2sls"), default.response, default.stage, 0)
    assert effect.conditional_interval[0] < 3 < effect.conditional_interval[1]
    assert 1.1 * bare.std_error * fit.study.schema.effect_unit < effect.std_error < 0.1


def test_the_latents_are_the_true_instruments_and_the_loadings_say_how(fit):
    assert list(fit.latents["candidate"]) == [True] * 3 + [False] * 4
    z = fit.to_arviz(draws=4).posterior["z"].mean(["chain", "draw"]).to_numpy()
    correlations = np.corrcoef(z.T, TRUTH.latents[:, :3].T)[:3, 3:]
    assert np.abs(correlations).max(axis=1).min() > 0.97
    columns = TRUTH.frame[fit.loadings.index]
    expected = np.corrcoef(columns.T, z.T)[:16, 16:]
    np.testing.assert_allclose(fit.loadings.iloc[:, :3], expected, atol=0.03)


def test_svi_turns_a_wrong_start_back_to_the_instruments(fit):
    spec, study = fit.networks.spec, fit.study
    weights, start = spec.unmixing.weights.copy(), spec.unmixing
    weights[:, [0, 3]] = weights[:, [0, 3]] @ np.array([[0.995, -0.1], [0.1, 0.995]])
    turned = replace(start, weights=weights, non_gaussianity=np.full(7, 100.0))
    settings = replace(spec.settings, epochs=6, epoch_steps=20)
    spec = Spec.latent(study.schema, settings, frozenset(), turned)
    (networks,) = learn(study, spec, Run(Model, Guide, torch.device("cpu")), [0])
    assert abs(np.corrcoef(posterior_z(networks, study.d)[:, 0], start(study.d)[:, 3])[0, 1]) < 0.03


def test_the_treatment_and_outcome_have_no_gradient_on_the_map(fit):
    model, guide, d = fit.models[0], fit.guides[0], fit.networks.tensor(fit.study.d[:50])
    z, c = guide.z_inputs(d), guide.c_inputs(d)
    terms = model.prediction_terms(z, c, d[:, 0], d[:, 1])
    total = sum(terms.values()).sum() + model.d_dist(z, c).log_prob(d).sum()
    angles = guide.z_inputs.map.angles
    assert torch.autograd.grad(total, angles, allow_unused=True, retain_graph=True) == (None,)
    assert torch.autograd.grad(model.z_dist(d).log_prob(z).sum(), angles)[0].any()


def test_with_noise_for_z_it_fails_and_says_so(quick):
    class Noise(Guide):
        def z_dist(self, inputs):
            return dist.Normal(torch.zeros_like(inputs), 1).to_event(1)

    effect = quick(split="latent", guide=Noise, epochs=1).fit(TRUTH.frame, "x", "y").effect()
    assert (effect.verdict, effect.estimate) == ("no_instrument", None)
    assert "failed to learn" in effect.reason


def test_its_instruments_give_its_estimate_and_serve_new_rows(fit):
    frame = TRUTH.frame
    z = fit.instruments(frame)
    found = estimate("2sls", outcome=frame["y"], treatment=frame["x"], instruments=z)
    assert found.estimate == pytest.approx(fit.effect().estimate)
    halfway = (frame.iloc[[0]] + frame.iloc[[1]].to_numpy()) / 2
    assert fit.instruments(halfway)["z"].item() == pytest.approx(z["z"].head(2).mean())


@pytest.mark.parametrize("rows", [False, True])
def test_it_saves_and_loads(fit, rows, tmp_path):
    fit.save(tmp_path / "fit", rows=rows)
    bare, whole = load(tmp_path / "fit"), load(tmp_path / "fit", frame=TRUTH.frame)
    assert bare.summary() == fit.summary()
    assert bare.loadings.equals(fit.loadings)
    np.testing.assert_allclose(*(own.instruments(TRUTH.frame[:5]) for own in (bare, fit)))
    assert whole.effect("gmm").std_error == pytest.approx(fit.effect("gmm").std_error)


def test_the_summary_plot_and_report_show_the_latents(fit, tmp_path):
    assert fit.loadings["latent 1"].abs().idxmax() in fit.summary().split("\nlatent 1 ")[1][:70]
    figure = plots.unmixing(fit)
    assert len(figure.axes) == 2 * 6 + 1
    pyplot.close(figure)
    fit.report(tmp_path / "out.html")
    assert "split=&#x27;latent&#x27;" in (tmp_path / "out.html").read_text()
    assert json.dumps(fit.to_dict(), allow_nan=False).count("non_gaussianity") == 7


def test_other_priors_and_levels_keep_the_map(fit):
    assert fit.prior_sensitivity()["estimate"]["as fitted"] == fit.effect().estimate
    low, high = fit.effect(level=0.6827).conditional_interval
    assert (high - low) / 2 == pytest.approx(fit.effect().std_error, rel=0.01)


def test_rows_with_a_gap_are_dropped_and_get_no_instrument(quick):
    frame = TRUTH.frame.assign(d3=TRUTH.frame["d3"].mask(TRUTH.frame.index < 40))
    fit = quick(split="latent", epochs=1).fit(frame, "x", "y")
    assert fit.study.rows == 3960
    assert fit.instruments(frame)["z"].isna().sum() == 40


def test_the_command_line_says_when_there_is_nothing_to_unmix(tmp_path, capsys):
    frame = datasets.none(500).frame.filter(regex="^d")
    frame.assign(x=frame["d0"] + np.sin(frame.index), y=np.cos(frame.index)).to_csv(
        path := tmp_path / "table.csv", index=False
    )
    arguments = ["--treatment", "x", "--outcome", "y", "--save", str(tmp_path / "fit")]
    assert main(["estimate", str(path), *arguments, "--split", "latent", "--json"]) == 0
    assert "close to Gaussian" in json.loads(capsys.readouterr().out)["reason"]
    assert load(tmp_path / "fit").effect().verdict == "no_instrument"


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        ({}, {"instruments": "d0"}, "no column holds"),
        ({}, {"absorb": "group"}, "among the controls"),
        ({}, {"covariates": ["d0"], "controls": "d0"}, "all of these are controls"),
        ({"outcome_model": outcomes.Normal()}, {}, "no outcome_model"),
        ({"z_dim": 2}, {}, "infers its own"),
    ],
)
def test_what_it_cannot_honour_is_refused(estimator, arguments, message):
    frame = TRUTH.frame[:200].assign(group=np.arange(200) % 5)
    with pytest.raises(InputError, match=message):
        CoCoIV(split="latent", **estimator).fit(frame, "x", "y", **arguments)


def test_one_latent_instrument_has_a_summary_and_a_plain_flag(quick):
    fit = quick(split="latent").fit(survey(500), "hours", "earnings", covariates=SENSORS)
    assert (len(fit.effect().instruments), fit.effect().pooled_f) == (1, None)
    assert isinstance(fit.to_dict()["weak"], bool)
    assert "latent 1" in fit.summary()
