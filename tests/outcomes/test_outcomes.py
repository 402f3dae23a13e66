"""The outcome models, against oracles and as a modeller would use them."""

from dataclasses import replace

import arviz
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, stats

from experiments.declared import curves
from experiments.declared.designs import DESIGNS, confounded
from experiments.outcomes import studies
from experiments.outcomes.designs import FAMILIES, INSTRUMENTS, TREATMENTS, simulate
from models.effect_by_group import EffectByGroup
from pyro_cocoiv import CoCoIV, InputError, Priors, load, outcomes, screen
from pyro_cocoiv.findings.draws import effect_draws
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.outcomes.distributions import Averaged, Threshold, Tobit
from pyro_cocoiv.outcomes.fitting import with_posterior


class Robust(outcomes.Outcome):
    def __init__(self, dof):
        self.dof = dof

    def family(self, rows):
        noise = pyro.sample("noise", self.noise_prior(rows.outcome_scale))
        return lambda index: dist.StudentT(self.dof, index, noise)


@pytest.fixture(scope="module")
def censored():
    return simulate("censored", "continuous", 200, rows=1000).frame


@pytest.fixture(scope="module")
def fits(quick, censored):
    return {
        name: quick(outcome_model=FAMILIES[name]).fit(censored, "x", "y", instruments=INSTRUMENTS)
        for name in ("normal", "censored")
    }


def test_the_tobit_density_is_scipys():
    loc, values = torch.tensor([0.3, 0.3, 0.3]), torch.tensor([-1.0, 0.5, 2.0])
    expected = [
        stats.norm.logcdf(-1, 0.3, 2),
        stats.norm.logpdf(0.5, 0.3, 2),
        stats.norm.logsf(2, 0.3, 2),
    ]
    np.testing.assert_allclose(
        Tobit(loc, torch.tensor(2.0), -1, 2).log_prob(values), expected, 1e-6
    )


@pytest.mark.parametrize(("treated", "limits"), [(1.0, (0.7, 9)), (0.0, (-9, 0.7))])
def test_the_hidden_cause_is_summed_out_as_an_integral_would(treated, limits):
    hidden, masses = Threshold(torch.tensor([-0.7], dtype=float)).hidden(torch.tensor([treated]))
    averaged = Averaged(lambda index: dist.Normal(index, 1.0), 1.2 * hidden, masses)
    found = averaged.log_prob(torch.tensor([0.4])).exp()
    joint = integrate.quad(lambda u: stats.norm.pdf(u) * stats.norm.pdf(0.4, 1.2 * u), *limits)[0]
    assert float(found) == pytest.approx(joint / np.ptp(stats.norm.cdf(limits)), rel=1e-3)


@pytest.mark.parametrize("treatment", TREATMENTS)
@pytest.mark.parametrize("family", ["censored", "count", "binary"])
def test_each_family_finds_its_estimand(modelled, family, treatment):
    truth = simulate(family, treatment, 201, rows=3000)
    estimation = modelled(truth.frame, FAMILIES[family])
    effect = effect_of(estimation)
    assert abs(effect.estimate - truth.effect) < 3 * effect.std_error < truth.effect
    if family == "count":
        ratio, slope = (
            estimation.posterior.draws.derived["ratio"],
            estimation.posterior.draws.latents["slope"],
        )
        np.testing.assert_allclose(ratio, np.exp(slope))


@pytest.mark.parametrize("design", ["clusters/100", "uneven_compliance/stratified"])
def test_normal_is_2sls_under_clusters_weights_and_fixed_effects(modelled, design):
    table = DESIGNS[design](np.random.default_rng(0))
    frame = table.frame.assign(weight=1 + table.frame.index % 7, year=table.frame.index % 3)
    estimation = modelled(
        frame,
        outcomes.Normal(),
        **{"instruments": "z", **table.arguments},
        weights="weight",
        absorb="year",
    )
    effect, linear = effect_of(estimation), effect_of(estimation, "2sls")
    assert effect.estimate == pytest.approx(linear.estimate, abs=0.1 * linear.std_error)
    assert effect.std_error == pytest.approx(linear.std_error, rel=0.12)


def test_normal_keeps_the_defaults_estimate_and_doubt_at_a_curved_cut_off():
    table = curves.DESIGNS["curved_cutoff"](np.random.default_rng(200))
    base = screen(**table.question).estimation
    default, normal = effect_of(base), effect_of(with_posterior(base, outcomes.Normal()))
    assert abs(normal.estimate - default.estimate) < 0.2 * default.std_error
    assert np.ptp(normal.interval) > 0.9 * np.ptp(default.interval)


def test_units_do_not_matter(modelled, censored):
    plain = effect_of(modelled(censored, outcomes.Censored(upper=1)))
    scaled = censored.assign(y=1e4 * censored["y"] + 1 / 3, x=censored["x"] / 50 + 7)
    other = effect_of(modelled(scaled, outcomes.Censored(upper=1e4 + 1 / 3)))
    assert np.divide(other.interval, 5e5) == pytest.approx(
        plain.interval, abs=0.1 * plain.std_error
    )


def test_a_prior_on_the_effect_is_on_the_outcomes_own_scale(modelled):
    frame = simulate("count", "continuous", 200, rows=600).frame
    vague = effect_of(modelled(frame, outcomes.Count()))
    prior = Priors(effect=(vague.estimate - 2 * vague.std_error, vague.std_error))
    effect = effect_of(modelled(frame, outcomes.Count(), priors=prior))
    assert effect.estimate == pytest.approx(
        vague.estimate - vague.std_error, abs=0.2 * vague.std_error
    )


def test_doubt_about_the_instruments_carries_over(modelled, censored):
    weak = censored.assign(z=np.random.default_rng(0).normal(censored["z1"], 12))
    estimation = modelled(weak, outcomes.Normal(), instruments="z", controls="w")
    assert (effect_of(estimation).verdict, effect_of(estimation).interval) == (
        "ambiguous",
        (-np.inf, np.inf),
    )
    assert np.ptp(np.quantile(effect_draws(estimation, 400).effect, [0.25, 0.75])) > 3


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_simulation_based_calibration(family):
    kinds = TREATMENTS[: 1 if family == "normal" else 2]
    ranks = [
        studies.rank(family, kinds[seed % len(kinds)], seed, 300)["rank"]
        for seed in range(200, 224)
    ]
    assert stats.kstest((np.array(ranks) + 0.5) / studies.RANKS, "uniform").pvalue > 0.01


@pytest.mark.slow
def test_nuts_has_real_chains_and_agrees(quick, censored, fits):
    estimator = quick(outcome_model=FAMILIES["censored"], inference="nuts")
    fit = estimator.fit(censored, "x", "y", instruments=INSTRUMENTS)
    exact, approximate = fit.effect(), fits["censored"].effect()
    assert approximate.estimate == pytest.approx(exact.estimate, abs=0.2 * exact.std_error)
    assert approximate.std_error == pytest.approx(exact.std_error, rel=0.15)
    data = fit.to_arviz(max_rows=10)
    assert data.posterior["effect"].shape == (4, 250)
    assert float(arviz.rhat(data, var_names=["effect"])["effect"]) < 1.03


class TestOnCensoredData:
    def test_the_effect_is_the_posteriors(self, fits):
        fit, draws = fits["censored"], fits["censored"].to_arviz().posterior["effect"].to_numpy()
        ends = np.quantile(draws, [0.025, 0.975])
        assert fit.effect().interval == pytest.approx(ends, abs=0.2 * draws.std())
        exported = fit.to_arviz().posterior
        assert (exported.attrs["verdict"], exported.attrs["effect_is_joint"]) == ("identified", 1)
        np.testing.assert_allclose(draws, exported["slope"], rtol=1e-6)
        assert fit.effect().interval[0] < 0.5 < fit.effect().interval[1]
        assert max(fit.effect("2sls").interval[1], fits["normal"].effect().interval[1]) < 0.4
        assert np.diff(fit.response([0, 1])["estimate"]) == pytest.approx(
            fit.effect().estimate, abs=0.01
        )
        assert "before its limit, under the outcome model Censored(upper=1.0)" in " ".join(
            fit.summary().split()
        )

    def test_the_check_fails_for_normal_and_passes_for_censored(self, fits):
        assert fits["normal"].check()["p_value"].min() < 0.01
        assert fits["censored"].check()["p_value"].min() > 0.05
        own = {"at the cap": lambda table: np.mean((table["y"] == 1) & (table["w"] > 0))}
        assert fits["normal"].check(joint=own)["upper"]["y", "at the cap"] == 0

    @pytest.mark.filterwarnings("ignore:Estimated shape")
    def test_loo_compares_densities_of_the_outcome_in_its_own_units(self, fits, censored):
        data = {name: fit.to_arviz() for name, fit in fits.items()}
        assert arviz.compare(data).index[0] == "censored"
        uncertain = data["censored"].log_likelihood["y"].mean(("chain", "draw")) < -0.01
        assert arviz.loo(data["censored"], pointwise=True).pareto_k[uncertain].max() < 0.7
        inputs = np.column_stack([censored.drop(columns="y"), np.ones(len(censored))])
        errors = censored["y"] - inputs @ np.linalg.lstsq(inputs, censored["y"], rcond=None)[0]
        total = data["normal"].log_likelihood["y"].sum("row").mean()
        assert float(total) == pytest.approx(
            stats.norm.logpdf(errors, 0, errors.std()).sum(), rel=0.03
        )

    def test_do_moves_the_outcome_by_the_effect_and_not_by_the_confounding(self, fits, censored):
        posterior = fits["normal"].outcome_posterior.thinned(200)
        step = np.mean(posterior.predict(censored["x"] + 1) - posterior.predict())
        assert step == pytest.approx(fits["normal"].effect().estimate, abs=0.01)

    def test_it_is_an_ordinary_pyro_program(self, fits, own_state):
        posterior = fits["censored"].outcome_posterior.thinned(5)
        story = pyro.do(posterior.model, {"treatment": torch.full((1000,), 9.0)})
        drawn = pyro.infer.Predictive(story, posterior.samples)(
            replace(posterior.rows, outcome=None)
        )
        assert (drawn["outcome"] == 1).float().mean() > 0.95

    def test_priors_can_be_varied(self, fits):
        table = fits["censored"].prior_sensitivity({"sceptic": Priors(effect=(0, 0.001))})
        assert abs(table["estimate"]["sceptic"]) < 0.01


def test_a_family_of_ones_own_is_saved_exported_and_reported(quick, censored, tmp_path, recwarn):
    fit = quick(outcome_model=Robust(4)).fit(censored, "x", "y", instruments=INSTRUMENTS)
    fit.save(tmp_path / "fit")
    fit.report(tmp_path / "report.html")
    assert "outcome_model=Robust(dof=4)" in (tmp_path / "report.html").read_text()
    assert load(tmp_path / "fit").summary() == fit.summary()
    loaded = load(tmp_path / "fit", frame=censored)
    assert not [caught for caught in recwarn if "Today's" in str(caught.message)]
    for group in ("posterior", "log_likelihood"):
        assert loaded.to_arviz(draws=20)[group].equals(fit.to_arviz(draws=20)[group])
    assert "z" in loaded.to_arviz(draws=2, max_rows=9, stage="networks").posterior


def test_loo_survives_rows_far_past_the_limit(quick):
    rng = np.random.default_rng(1)
    z, hidden = rng.normal(size=(2, 600))
    x = rng.normal(3 * z + hidden, 0.5)
    frame = pd.DataFrame({"x": x, "y": rng.normal(2 * x + hidden, 0.5).clip(max=1), "z": z})
    fit = quick(outcome_model=outcomes.Censored(upper=1)).fit(frame, "x", "y", instruments="z")
    pointwise = fit.outcome_posterior.log_likelihood()
    assert (np.ptp(np.exp(pointwise), axis=0) == 0).any()
    loo = arviz.loo(fit.to_arviz(), pointwise=True)
    total = loo.elpd_loo if arviz.__version__.startswith("0.") else loo.elpd
    assert total == pytest.approx(pointwise.sum(axis=1).mean(), abs=8)
    assert np.isfinite(loo.pareto_k).all()


def test_the_example_finds_each_groups_effect(modelled):
    rng = np.random.default_rng(0)
    z, group = rng.normal(size=3000), rng.integers(3, size=3000)
    frame = confounded(rng, z, 0.0, z=z, group=pd.Categorical(group))
    frame["y"] += group * frame["x"]
    draws = modelled(frame, EffectByGroup("group"), instruments="z").posterior.draws
    np.testing.assert_allclose(
        np.median(draws.derived["group_effect"], axis=(0, 1)), [1, 2, 3], atol=0.15
    )
    assert np.median(draws.effect) == pytest.approx(1 + group.mean(), abs=0.1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (outcomes.Count(), r"which Count\(\) cannot produce"),
        (outcomes.Binary(), r"which Binary\(\) cannot produce"),
        (outcomes.Censored(lower=0), r"which Censored\(lower=0.0\) cannot produce"),
        (outcomes.Count, "must be an instance"),
    ],
)
def test_an_unsuited_model_is_refused_before_training(censored, monkeypatch, model, message):
    monkeypatch.delattr("pyro_cocoiv.api.cocoiv.learn")
    with pytest.raises(InputError, match=message):
        CoCoIV(outcome_model=model).fit(censored, "x", "y", instruments=INSTRUMENTS)
