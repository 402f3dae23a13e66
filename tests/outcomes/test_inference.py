"""The kinds of inference, against closed forms and against each other."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import Predictive, Trace_ELBO, TraceEnum_ELBO, config_enumerate
from pyro.infer.autoguide import AutoDelta, AutoMultivariateNormal, AutoNormal, init_to_value
from scipy import stats

from experiments.outcomes import cases
from experiments.outcomes.designs import FAMILIES, simulate
from models.effect_by_group import EffectByGroup
from models.imputation import Imputation
from models.measurement_error import MeasurementError
from models.mixture_errors import MixtureErrors
from pyro_cocoiv import InputError, outcomes
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.outcomes.inference import guided
from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.outcomes.inference.importance import weighed
from pyro_cocoiv.outcomes.tracing import in_double, traced


class Centred(EffectByGroup):
    """The same model, in the form whose joint mode has no spread at all."""

    def slope(self, rows):
        group, count = rows.groups(self.column)
        mean, unit = outcomes.Normal.slope(self, rows), rows.outcome_scale / rows.treatment_scale
        spread = pyro.sample("spread", self.noise_prior(unit / 4))
        with pyro.plate("groups", count):
            return pyro.sample("group_effect", dist.Normal(mean, spread))[group]


class RowShocks(outcomes.Normal):
    """Normal errors in several parts, of which all but one are each row's own latents."""

    def __init__(self, parts):
        self.parts = parts

    def baseline(self, rows):
        with pyro.plate("anything", len(rows)):
            shocks = pyro.sample("shocks", dist.Normal(0.0, 0.2).expand([self.parts]).to_event(1))
        return super().baseline(rows) + shocks.sum(-1)


@pytest.fixture(scope="module")
def plain():
    return simulate("normal", "continuous", 200, rows=400).frame


@pytest.fixture(scope="module")
def sites():
    return cases.drawn("sites", 200).frame


@pytest.fixture(scope="module")
def hierarchical(modelled, sites):
    return modelled(sites, EffectByGroup("site")).posterior


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(guided, "_STEPS", 300)


def spread_by_meta_analysis(frame):
    """Quantiles of the spread, from each site's slope in a control function and a grid."""
    dummies = np.eye(cases.SITES)[frame["site"].factorize()[0]]
    exogenous = np.column_stack([dummies, frame[["z", "w"]]])
    hidden = frame["x"] - exogenous @ np.linalg.lstsq(exogenous, frame["x"], rcond=None)[0]
    inputs = np.column_stack([dummies * frame[["x"]].to_numpy(), dummies, frame["w"], hidden])
    weights, squares = np.linalg.lstsq(inputs, frame["y"], rcond=None)[:2]
    covariance = np.linalg.inv(inputs.T @ inputs)[:20, :20] * squares / (len(frame) - 42)
    grid = np.geomspace(0.02, 3, 400)
    density = [
        stats.multivariate_normal.pdf(weights[:20], cov=covariance + s**2 * np.eye(20) + 100)
        for s in grid
    ] * stats.norm.pdf(np.log(grid), np.log(frame["y"].std() / frame["x"].std() / 4), 1.25)
    return np.interp([0.05, 0.5, 0.95], density.cumsum() / density.sum(), grid)


def test_the_default_finds_the_spread_of_a_hierarchical_model(modelled, sites, hierarchical):
    expected = spread_by_meta_analysis(sites)
    for posterior in (hierarchical, modelled(sites, Centred("site")).posterior):
        found = np.quantile(posterior.draws.latents["spread"], [0.05, 0.5, 0.95])
        assert not posterior.failure
        np.testing.assert_allclose(found, expected, rtol=0.08)


def test_the_sandwich_does_not_throw_draws_off_a_curved_ridge(modelled):
    frame = cases.drawn("sites", 200, rows=6000).frame.assign(village=np.arange(6000) // 10)
    estimation = modelled(frame, EffectByGroup("site"), cluster="village")
    robust = effect_of(replace(estimation, posterior=None)).std_error
    assert estimation.posterior.draws.diagnostics.sampler == "nested"
    assert estimation.posterior.effect().std() == pytest.approx(robust, rel=0.12)


def test_laplace_alone_misses_it_and_says_so(modelled, sites):
    estimation = modelled(sites, EffectByGroup("site"), "laplace")
    assert np.median(estimation.posterior.draws.latents["spread"]) > 0.7
    assert "fails its check by importance weights" in effect_of(estimation).reason


def test_a_guide_that_sits_in_one_stretch_of_a_ridge_is_not_believed(modelled, monkeypatch):
    # Its weights pass in about one table in eight. Here they always do.
    monkeypatch.setattr("pyro_cocoiv.outcomes.inference.importance._EXACT", 0)
    frame = cases.drawn("direct_effect", 200).frame
    estimation = modelled(frame, cases.DirectEffect(1.0), "svi")
    assert estimation.posterior.effect().std() < 1
    assert estimation.posterior.failure
    assert np.ptp(effect_of(estimation).interval) > 6


def test_nuts_is_the_last_resort(modelled, plain, monkeypatch):
    quick = modelled(plain, outcomes.Normal()).posterior
    monkeypatch.setattr("pyro_cocoiv.outcomes.inference.importance._EXACT", 2)
    monkeypatch.setattr("pyro_cocoiv.outcomes.inference.importance._EFFECTIVE", 1e9)
    exact = modelled(plain, outcomes.Normal()).posterior
    assert [own.draws.diagnostics.sampler for own in (quick, exact)] == ["laplace", "nuts"]
    assert stats.ks_2samp(quick.effect(), exact.effect()).statistic < 0.08


@pytest.mark.parametrize(("width", "holds"), [(1.4, True), (0.3, False)])
def test_weights_mend_a_wide_proposal_and_refuse_a_narrow_one(width, holds):
    class StandardNormal:
        size = 2

        def potential(self, vectors):
            return np.sum(vectors**2, axis=1) / 2

    def proposal(count):
        normals = torch.randn(count, 2).numpy()
        return 0.3 + width * normals, -np.sum(normals**2, axis=1) / 2

    with in_double(0):
        result = weighed(StandardNormal(), proposal, 1000)
    assert result.holds == holds
    assert (stats.kstest(result.vectors[:, 0], "norm").statistic < 0.07) == holds


@pytest.mark.parametrize("parts", [1, 2, 5])
def test_a_rows_own_latents_are_integrated_out_exactly(modelled, plain, parts):
    posterior = modelled(plain, RowShocks(parts)).posterior.thinned(5)
    latents = {k: v[0] for k, v in posterior.samples.items()} | {"shocks": torch.zeros(400, parts)}
    with in_double(0):
        given = traced(posterior.model, posterior.rows, latents).nodes["outcome"]["fn"]
    spread = np.hypot(given.scale.numpy(), 0.2 * np.sqrt(parts))
    expected = stats.norm.logpdf(plain["y"], given.loc, spread)
    np.testing.assert_allclose(posterior.log_likelihood()[0], expected, atol=0.02)


def test_they_are_drawn_from_their_posterior(modelled, plain):
    posterior = modelled(plain, RowShocks(1)).posterior
    inputs = plain.drop(columns="y").assign(one=1)
    errors = plain["y"] - inputs @ np.linalg.lstsq(inputs, plain["y"], rcond=None)[0]
    share, shocks = 0.04 / errors.var(), posterior.own["shocks"][0, :, :, 0]
    np.testing.assert_allclose(shocks.mean(axis=0), share * errors, atol=0.035)
    assert shocks.std(axis=0).mean() == pytest.approx(0.2 * np.sqrt(1 - share), rel=0.03)


def test_a_discrete_latent_is_summed_out_as_pyro_does(modelled, own_state):
    frame = cases.drawn("even skewed_noise, mixture", 200, rows=300).frame
    posterior = modelled(frame, MixtureErrors(2), "laplace").posterior
    with in_double(0):
        density = Density(posterior.model, posterior.rows)
        vectors, gaps = torch.randn(2, density.size), []
        for vector in vectors:
            latents, jacobians = density.shared.latents(vector)
            story = config_enumerate(pyro.condition(posterior.model, latents))
            loss = TraceEnum_ELBO(max_plate_nesting=1).loss(story, lambda rows: None, density.rows)
            gaps.append(loss - sum(jacobians.values()) - density.potential(vector[None].numpy())[0])
    np.testing.assert_allclose(gaps, 0, atol=1e-6)


@pytest.mark.usefixtures("brief")
class TestGuides:
    def test_a_full_rank_guide_agrees_with_laplace_in_any_units(self, modelled, plain, monkeypatch):
        monkeypatch.undo()
        frame = plain.assign(y=1e5 * plain["y"])
        guide, exact = (
            modelled(frame, outcomes.Normal(), *way).posterior.effect()
            for way in (("svi", AutoMultivariateNormal), ("laplace",))
        )
        assert guide.mean() == pytest.approx(exact.mean(), abs=0.2 * exact.std())
        assert guide.std() == pytest.approx(exact.std(), rel=0.2)

    @pytest.mark.parametrize("guide", [AutoNormal, AutoDelta])
    def test_one_that_is_too_narrow_does_not_narrow_the_interval(self, modelled, plain, guide):
        estimation = modelled(plain, outcomes.Normal(), "svi", guide)
        effect, linear = effect_of(estimation), effect_of(estimation, "2sls")
        assert estimation.posterior.effect().std() < 0.6 * linear.std_error
        assert np.ptp(effect.interval) >= np.ptp(linear.interval)
        assert "SVI fails its check" in effect.reason

    def test_nor_does_it_where_only_a_prior_identifies_the_effect(self, modelled):
        frame = cases.drawn("direct_effect", 200, rows=400).frame
        exact, guide = (
            effect_of(modelled(frame, cases.DirectEffect(1.0), *way))
            for way in ((), ("svi", AutoNormal))
        )
        assert np.ptp(guide.interval) == pytest.approx(np.ptp(exact.interval), rel=0.15)

    def test_auto_moves_on_from_a_guide_that_fails(self, modelled, plain):
        estimation = modelled(plain, outcomes.Normal(), "auto", AutoDelta)
        assert effect_of(estimation).std_error == pytest.approx(
            effect_of(estimation, "2sls").std_error, rel=0.15
        )
        assert not estimation.posterior.failure

    def test_an_amortized_guide_learns_a_rows_posterior(self, modelled, plain):
        guides = []

        class Amortized(pyro.nn.PyroModule):
            def __init__(self, model):
                super().__init__()
                self.line = pyro.nn.PyroModule[torch.nn.Linear](6, 1)
                self.scale = pyro.nn.PyroParam(torch.tensor(0.5), dist.constraints.positive)
                guides.append(self)

            def forward(self, rows):
                inputs = torch.column_stack(
                    [rows.outcome, rows.treatment, *map(rows.column, ["w", "z1", "z2", "z3"])]
                )
                with pyro.plate("rows", len(rows)):
                    pyro.sample("shocks", dist.Normal(self.line(inputs), self.scale).to_event(1))

        effect = effect_of(modelled(plain, RowShocks(1), "svi", Amortized))
        linear = effect_of(modelled(plain, outcomes.Normal()))
        assert effect.interval == pytest.approx(linear.interval, abs=0.5 * linear.std_error)
        assert float(guides[-1].scale_unconstrained.detach().exp()) == pytest.approx(0.19, abs=0.02)

    def test_an_autoguide_takes_the_rows_latents_too(self, modelled, plain):
        posterior = modelled(plain, RowShocks(1), "svi", AutoNormal).posterior
        assert np.median(posterior.effect()) == pytest.approx(0.5, abs=0.2)

    @pytest.mark.parametrize(
        ("site", "shape", "message"),
        [("sloap", [], "no latent site 'sloap'"), ("slope", [3], r"'slope' has shape \(\)")],
    )
    def test_a_mismatch_names_the_site(self, modelled, plain, site, shape, message):
        def guide(rows):
            pyro.sample(site, dist.Normal(torch.zeros(shape), 1.0).to_event())

        with pytest.raises(InputError, match=message):
            modelled(plain, outcomes.Normal(), "svi", lambda model: guide)


@pytest.mark.parametrize(
    ("frame", "model"),
    [
        (simulate("count", "binary", 200, rows=200).frame, FAMILIES["count"]),
        (simulate("censored", "continuous", 200, rows=200).frame, FAMILIES["censored"]),
        (cases.drawn("sites", 200, rows=300).frame, EffectByGroup("site")),
        (cases.drawn("mismeasured", 200, rows=200).frame, MeasurementError(["w1", "w2"])),
        (cases.drawn("gaps_by_outcome", 200, rows=200).frame, Imputation()),
    ],
    ids=lambda own: type(own).__name__,
)
def test_stock_pyro_runs_many_draws_at_once(modelled, frame, model, own_state):
    posterior = modelled(frame, model, "laplace").posterior.thinned(4)
    rows, samples = posterior.rows, posterior.samples
    drawn = Predictive(model, samples, parallel=True)(replace(rows, outcome=None))
    assert drawn["outcome"].shape == (4, len(rows))
    np.testing.assert_allclose(drawn["effect"].flatten()[-4:], posterior.effect(), rtol=1e-4)

    point = AutoDelta(model, init_to_value(values={k: v[0] for k, v in samples.items()}))
    losses = [
        Trace_ELBO(3, max_plate_nesting=1, vectorize_particles=together).loss(model, point, rows)
        for together in (False, True)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def broken(make):
    class Broken(outcomes.Normal):
        def baseline(self, rows):
            return super().baseline(rows) + make(rows)

    return Broken()


def by_row(rows, prior):
    with pyro.plate("rows", len(rows)):
        return pyro.sample("culprit", prior)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rows: pyro.sample("culprit", dist.Bernoulli(0.5)), "is discrete"),
        (lambda rows: by_row(rows, dist.Poisson(1.0)), "is discrete"),
        (lambda rows: pyro.param("culprit", torch.zeros(())), "pyro.param"),
        (lambda rows: by_row(rows, dist.Normal(0.0, 1.0)).cumsum(0), "those of other rows"),
        (
            lambda rows: pyro.sample("culprit", dist.Normal(torch.zeros(3), 1.0)),
            "fails at or after",
        ),
        (lambda rows: pyro.sample("culprit", dist.Normal(rows.column("gappy"), 1.0)), "no finite"),
        (lambda rows: pyro.sample("culprit", dist.Normal(0, 1), obs=rows.column("gappy")), "a gap"),
        (
            lambda rows: pyro.sample("culprit", dist.Gamma(1, 1), obs=rows.column("w")),
            "cannot produce",
        ),
        (
            lambda rows: by_row(rows, dist.Normal(torch.zeros(20), 1).to_event(1)).sum(-1),
            "limit is 16",
        ),
    ],
)
def test_a_model_that_cannot_be_fitted_has_its_site_named(modelled, plain, make, message):
    frame = plain.assign(gappy=plain["w"].where(plain.index > 5))
    with pytest.raises(InputError, match=message) as refusal:
        modelled(frame, broken(make), controls="w")
    assert "'culprit'" in str(refusal.value)
