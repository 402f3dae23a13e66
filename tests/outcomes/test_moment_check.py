"""Every outcome model is held to the moment condition."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, stats

from experiments.outcomes import cases
from experiments.outcomes.designs import FAMILIES, simulate
from pyro_cocoiv import CoCoIV, Priors, outcomes
from pyro_cocoiv.findings.curves import response_table
from pyro_cocoiv.findings.draws import effect_draws
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.outcomes.distributions import Overdispersed, Probit, Tobit, curved


class Unconfounded(outcomes.Normal):
    def confounding(self, rows):
        return lambda hidden: 0 * hidden


def contains(outer, inner):
    return outer[0] <= inner[0] and inner[1] <= outer[1]


@pytest.mark.parametrize(
    "name", ["skewed_spending", "frail_counts", "skewed_noise, Student", "skewed_noise, mixture"]
)
def test_a_family_that_does_not_fit_claims_no_more_than_2sls(modelled, name):
    estimation = modelled(cases.drawn(name, 200).frame, cases.CASES[name][1], "laplace")
    effect, own = effect_of(estimation), np.quantile(estimation.posterior.effect(), [0.025, 0.975])
    assert estimation.posterior.moment_check.doubt > 0.9
    assert contains(effect.interval, effect_of(estimation, "2sls").interval)
    assert contains(effect.interval, own)
    assert "The interval covers both" in effect.reason


def test_a_model_that_ignores_the_confounding_is_overruled(modelled):
    frame = simulate("normal", "continuous", 200).frame
    estimation = modelled(frame, Unconfounded())
    effect, linear = effect_of(estimation), effect_of(estimation, "2sls")
    assert effect.verdict == "ambiguous"
    assert "correlated with the instruments" in effect.reason
    assert np.median(estimation.posterior.effect()) > linear.interval[1]
    assert effect.estimate == pytest.approx(linear.estimate, abs=0.2 * linear.std_error)

    draws = effect_draws(estimation, 1000)
    assert draws.joint == 0
    assert stats.kstest(draws.effect, "norm", (linear.estimate, linear.std_error)).statistic < 0.1
    band = response_table(estimation, effect, frame["x"].mean() + np.array([0, 3]))
    assert np.diff(band["estimate"]) / 3 == pytest.approx(effect.estimate, abs=0.01)
    assert band["lower"].iloc[1] < band["estimate"].iloc[0] + 3 * linear.interval[0] + 0.05


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_that_is_right_is_seldom_doubted(modelled, family):
    tables = (simulate(family, "continuous", seed, rows=800).frame for seed in range(200, 206))
    doubts = [modelled(t, FAMILIES[family], "laplace").posterior.moment_check.doubt for t in tables]
    assert np.mean(doubts) < 0.2


def test_the_moment_is_carried_to_the_scale_before_a_limit(modelled):
    frame = simulate("censored", "continuous", 200, rows=4000).frame
    check = modelled(frame, FAMILIES["censored"]).posterior.moment_check
    assert check.unit == pytest.approx(1 / np.mean(frame["y"] < 1), rel=0.1)
    assert check.estimate == pytest.approx(0.5, abs=3 * check.std_error)


def test_uneven_noise_is_no_conflict_for_a_model_that_agrees_with_2sls(modelled):
    estimation = modelled(cases.drawn("skewed_noise, Student", 200).frame, outcomes.Normal())
    effect, linear = effect_of(estimation), effect_of(estimation, "2sls")
    assert estimation.posterior.moment_check.doubt > 0.9
    assert effect.verdict == "identified"
    assert effect.interval == pytest.approx(linear.interval, abs=0.3 * linear.std_error)


def test_a_skewed_hidden_cause_is_learned(modelled):
    rng = np.random.default_rng(0)
    z, hidden = rng.normal(size=(2, 4000))
    frame = pd.DataFrame({"z": z, "x": z + hidden})
    frame["y"] = rng.normal(frame["x"] + 3 * np.tanh(hidden / 2) ** 2, 0.3).clip(min=0)
    draws = modelled(frame, outcomes.Censored(lower=0)).posterior.draws
    assert np.median(draws.latents["noise"]) == pytest.approx(0.3, rel=0.06)
    assert np.median(draws.effect) == pytest.approx(1, abs=3 * draws.effect.std())


def test_the_curves_have_variance_one_and_no_line():
    nodes, masses = np.polynomial.hermite_e.hermegauss(60)
    curves = [curved(torch.tensor(nodes), weights).numpy() for weights in torch.eye(3).double()]
    terms = np.column_stack([nodes**0, nodes, *curves])
    np.testing.assert_allclose(terms.T * masses / masses.sum() @ terms, np.eye(5), atol=1e-6)


def test_the_families_densities_and_means_are_scipys():
    index, counts = torch.tensor([-1.0, 0.5, 2.0]), torch.tensor([0.0, 3.0, 20.0])
    expected = stats.nbinom.logpmf(counts, 4, 4 / (4 + index.exp().numpy()))
    np.testing.assert_allclose(
        Overdispersed(index, torch.tensor(4.0)).log_prob(counts), expected, 1e-5
    )
    np.testing.assert_allclose(
        Probit(index).log_prob(torch.zeros(3)), stats.norm.logsf(index), 1e-5
    )
    np.testing.assert_allclose(Probit(index).mean, stats.norm.cdf(index), 1e-5)
    mean = integrate.quad(lambda y: np.clip(y, -1, 2) * stats.norm.pdf(y, 0.3, 2), -20, 20)[0]
    assert float(Tobit(torch.tensor(0.3), torch.tensor(2.0), -1, 2).mean) == pytest.approx(
        mean, 1e-4
    )


class TestDirectEffects:
    @pytest.fixture
    def frame(self):
        """x curves in z, so a curve of z would identify the effect with no help from the prior."""
        frame = cases.direct_effect(np.random.default_rng(0), 2000, 0.1).frame
        return frame.assign(x=frame["x"] + frame["z"] ** 2, y=frame["y"] + frame["z"] ** 2)

    @staticmethod
    def first_stage(frame):
        return np.linalg.lstsq(frame[["z", "w"]].assign(one=1), frame["x"], rcond=None)[0][0]

    def test_a_learned_z_excludes_nothing_that_the_user_did_not(self, quick, frame):
        model = cases.DirectEffect(0.3)
        fit = quick(outcome_model=model).fit(frame, "x", "y", instruments="z")
        assert fit.effect("2sls").std_error < 0.1
        assert fit.effect().std_error == pytest.approx(0.3 / self.first_stage(frame), rel=0.15)
        assert fit.effect().verdict == "identified"

    def test_the_prior_of_exclusion_is_that_same_model(self, modelled, frame):
        priors = Priors(exclusion={"z": (0.2, 0.3)})
        estimation = modelled(frame, outcomes.Normal(), priors=priors)
        effect, linear = effect_of(estimation), effect_of(estimation, "2sls")
        assert effect.interval == pytest.approx(linear.interval, abs=0.35 * linear.std_error)

    def test_through_a_link_it_is_in_the_outcomes_units(self, modelled):
        frame = simulate("count", "continuous", 200).frame
        exact, shifted = (
            modelled(frame, outcomes.Count(), instruments="z1", priors=Priors(exclusion=given))
            for given in ({}, {"z1": (0.2, 0)})
        )
        moved = [
            effect_of(shifted, e).estimate - effect_of(exact, e).estimate for e in (None, "2sls")
        ]
        assert moved[0] == pytest.approx(moved[1], rel=0.2)


def test_a_family_with_no_mean_is_checked_by_its_draws(modelled):
    class Meanless(dist.Normal):
        @property
        def mean(self):
            raise NotImplementedError

        def expand(self, batch_shape):
            return Meanless(self.loc.expand(batch_shape), self.scale)

    class Own(Unconfounded):
        def family(self, rows):
            noise = pyro.sample("noise", self.noise_prior(rows.outcome_scale))
            return lambda index: Meanless(index, noise)

        def expectation(self, index, family):
            return index

    frame = simulate("normal", "continuous", 200, rows=500).frame
    assert effect_of(modelled(frame, Own())).verdict == "ambiguous"


@pytest.mark.parametrize(
    "arguments",
    [{"inference": "mcmc"}, {"inference": "svi"}, {"outcome_guide": dict}],
)
def test_inference_needs_a_model_and_a_known_name(arguments):
    with pytest.raises(ValueError, match=r"needs an outcome_model|must be one of"):
        CoCoIV(**arguments)
