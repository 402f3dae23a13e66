from functools import partial

import arviz
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from matplotlib import pyplot
from scipy import stats

from models.gaussian_prior import GaussianPriorModel
from models.student_t import StudentTModel
from pyro_cocoiv import Guide, InputError, datasets
from pyro_cocoiv.outcomes.inference.importance import pareto_k

OLD_ARVIZ = arviz.__version__.startswith("0.")


class TestExport:
    @pytest.fixture
    def fit(self, quick, mixed_table):
        mixed_table["y"] = 1000 * mixed_table["y"] + 50_000
        mixed_table.index += 100
        return quick(epochs=5).fit(mixed_table, "x", "y")

    def test_groups_are_in_the_users_units_and_names(self, fit, mixed_table):
        data = fit.to_arviz(draws=30)
        observed, predicted = data.observed_data, data.posterior_predictive
        effects = {"effect", "effect_given_instruments", "is_instrument"}
        assert set(data.posterior.data_vars) == {"z", "c", "component", *effects}
        assert data.posterior["z"].dims[:3] == ("chain", "draw", "row")
        np.testing.assert_array_equal(data.constant_data["fold"], fit.networks.fold)
        assert list(observed["column"].values) == ["offer", "income", "region", "age"]
        np.testing.assert_array_equal(observed["row"], mixed_table.index)
        np.testing.assert_allclose(observed["y"], mixed_table["y"])
        np.testing.assert_allclose(observed["d"].sel(column="age"), mixed_table["age"])
        labels = np.array(observed["d"].attrs["levels of region"])
        assert (
            labels[observed["d"].sel(column="region").astype(int)] == mixed_table["region"]
        ).all()

        assert float(predicted["y"].mean()) == pytest.approx(mixed_table["y"].mean(), abs=500)
        assert float(predicted["d"].sel(column="age").mean()) == pytest.approx(40, abs=3)
        assert set(np.unique(predicted["d"].sel(column="offer"))) == {0, 1}
        assert (predicted["x"].std("draw") > 0.3).all()
        tracking = [
            np.corrcoef(group["x"].mean(("chain", "draw")), mixed_table["x"])[0, 1]
            for group in (predicted, data.prior_predictive)
        ]
        assert tracking[0] > 0.5 > 0.15 > abs(tracking[1])

    def test_log_likelihood_is_the_density_in_the_users_units(self, fit, mixed_table):
        data = fit.to_arviz(draws=1)
        own, column = fit.networks.fold == 1, fit.study.schema.treatment
        z, c = (torch.tensor(data.posterior[name].values[0, 0, own]) for name in "zc")
        with torch.no_grad():
            head = fit.models[1].treatment_from_zc_dist(z, c)
        loc, scale = (
            head.mean.numpy() * column.scale + column.center,
            head.stddev.numpy() * column.scale,
        )
        expected = stats.norm.logpdf(mixed_table["x"][own], loc, scale)
        np.testing.assert_allclose(data.log_likelihood["x"].values[0, 0, own], expected, atol=1e-4)

    def test_component_follows_its_exact_posterior(self, fit):
        posterior = fit.to_arviz(draws=100, max_rows=150).posterior
        own, mixture = posterior["fold"].values == 0, fit.models[0].mixture
        c = torch.tensor(posterior["c"].values[0][:, own]).unsqueeze(-2)
        with torch.no_grad():
            exact = (mixture.component(torch.arange(4)).log_prob(c) + mixture.logits).softmax(-1)
        drawn = np.eye(4)[posterior["component"].values[0][:, own]]
        np.testing.assert_allclose(drawn.mean(0), exact.mean(0), atol=0.2)

    def test_held_out_rows_and_the_row_limit(self, fit, mixed_table):
        new = mixed_table.head(40).assign(income=lambda t: t["income"] + 0.5)
        data = fit.to_arviz(new, draws=2, max_rows=25)
        kept = new.loc[data.observed_data["row"].values]
        assert len(kept) == 25
        np.testing.assert_allclose(data.observed_data["d"].sel(column="income"), kept["income"])

    @pytest.mark.filterwarnings("ignore")
    def test_arviz_takes_it_directly(self, fit):
        data = fit.to_arviz(draws=100, max_rows=20)
        assert len(arviz.summary(data, var_names=["z"])) == 20 * fit.networks.spec.z_dim
        state = np.random.get_state()  # noqa: NPY002
        (arviz.plot_ppc if OLD_ARVIZ else arviz.plot_ppc_dist)(data, var_names=["y"])
        np.random.set_state(state)  # noqa: NPY002  ArviZ's plot draws from it.
        pyplot.close("all")
        loo = arviz.loo(data, var_name="x")
        in_sample = float(data.log_likelihood["x"].mean(("chain", "draw")).sum())
        assert (loo.elpd_loo if OLD_ARVIZ else loo.elpd) == pytest.approx(in_sample, rel=0.1)


@pytest.mark.slow
def test_heavy_tails_fail_a_gaussian_decoder_and_pass_a_student_t(quick):
    rng = np.random.default_rng(0)
    z, u = rng.normal(size=(2, 3000))
    frame = pd.DataFrame(rng.standard_t(3, (3000, 8))).add_prefix("w")
    frame = frame.assign(z=z, x=z + u + rng.normal(size=3000), y=u + rng.normal(size=3000))
    tails = {"tails": lambda v: np.ptp(np.quantile(v, [0.005, 0.995])) / stats.iqr(v)}
    p_values, scores = [], []
    for changes in ({}, {"model": StudentTModel}):
        fit = quick(epochs=12, epoch_steps=20, c_dim=1, **changes).fit(frame, "x", "y")
        p_values.append(fit.check(statistics=tails, stage="networks")["p_value"].filter(like="'w"))
        scores.append(fit.score(draws=50)["log_likelihood"])
    assert len(p_values[0]) == 8
    assert p_values[0].median() < 0.02
    assert p_values[1].median() > 0.1
    assert scores[1] > scores[0] + 0.5


@pytest.mark.parametrize("stage", [None, "networks"])
def test_a_check_is_more_than_a_reconstruction(quick, mixed_table, stage):
    fit = quick(epochs=8).fit(mixed_table, "x", "y")
    treated = mixed_table[mixed_table["offer"]]
    generated, rebuilt = (
        fit.check(treated, draws=99, reconstruct=r, stage=stage) for r in (False, True)
    )
    assert generated["p_value"]["offer", "share of 1"] == pytest.approx(0.02)
    assert (
        generated["upper"]["offer", "share of 1"]
        < 0.65
        < 0.9
        < rebuilt["lower"]["offer", "share of 1"]
    )


def test_scores_match_a_model_with_a_known_likelihood(quick):
    class Linear(GaussianPriorModel):
        def z_dist(self, d):
            return dist.Normal(torch.zeros(len(d), 1), 1.0).to_event(1)

        def d_dist(self, z, c):
            return dist.Normal(0.6 * z.expand(-1, 2), 0.8 + 0 * self.decoder_scale()).to_event(1)

    class Loose(Guide):
        def z_dist(self, inputs):
            return dist.Normal(torch.zeros(len(inputs), 1), 1.0).to_event(1)

        def c_dist(self, inputs, z):
            return dist.Normal(torch.zeros_like(z), 1.0).to_event(1)

    truth = datasets.proxies(500)
    columns = list(truth.controls[:2])
    frame = truth.frame[["x", "y", *columns]]
    fit = quick(model=Linear, guide=Loose, z_dim=1, c_dim=1).fit(frame, "x", "y")
    scale = frame[columns].std(ddof=0).to_numpy()
    marginal = stats.multivariate_normal(
        frame[columns].mean(), (0.36 + 0.64 * np.eye(2)) * np.outer(scale, scale)
    )
    scores = fit.score(draws=400)
    assert scores["log_likelihood"] == pytest.approx(
        marginal.logpdf(frame[columns]).mean(), abs=0.01
    )
    assert scores["elbo"] < scores["log_likelihood"] - 0.3
    assert scores["pareto_k"] < 0.5


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k_recovers_a_known_tail(shape):
    weights = stats.genpareto.rvs(shape, size=50_000, random_state=0)
    assert pareto_k(torch.tensor(weights).log()) == pytest.approx(shape, abs=0.12)


def test_only_instruments_influence_z(strong, strong_fit):
    influence = strong_fit.influence()
    assert (influence[list(strong.instruments)] > 0.05).all()
    assert (influence[list(strong.controls)] == 0).all()


def test_the_export_saves_to_netcdf_whatever_the_names(quick, mixed_table, tmp_path):
    names = {"y": "wage ($/hr)", "x": "% time ", "region": "town/city", "age": ("a", 1)}
    data = quick().fit(mixed_table.rename(columns=names), names["x"], names["y"]).to_arviz(draws=2)
    data.to_netcdf(tmp_path / "draws.nc")
    observed = arviz.from_netcdf(tmp_path / "draws.nc").observed_data
    np.testing.assert_allclose(observed["wage ($_hr)"], mixed_table["y"])
    assert "town/city" in observed["column"]


def test_a_collapsed_table_is_checked_as_the_rows_that_it_stands_for(quick, mixed_table):
    frame = mixed_table.assign(n=mixed_table.index % 4)
    fit = quick(epochs=1).fit(frame, "x", "y", instruments="offer", frequency="n")
    pd.testing.assert_frame_equal(fit.check(frame, draws=3), fit.check(draws=3))
    pd.testing.assert_series_equal(fit.influence(frame), fit.influence())


def test_the_networks_of_several_treatments_are_checked_on_the_first(quick, mixed_table):
    frame = mixed_table.assign(second=mixed_table["income"] + np.sin(mixed_table.index))
    fit = quick(epochs=1).fit(frame, ["x", "second"], "y", instruments=["offer", "income"])
    assert "x" in fit.check(frame, draws=3).index.get_level_values("column")
    assert np.isfinite(fit.score(draws=25, max_rows=30)["elbo"])
    assert "x" in fit.to_arviz(draws=2).observed_data


@pytest.mark.parametrize("design", [{"time": "n", "instruments": "offer"}, {"instruments": "id"}])
def test_a_fit_without_networks_checks_its_tables_alone(quick, mixed_table, design):
    frame = pd.concat([mixed_table] * 6, ignore_index=True)
    frame = frame.assign(n=frame.index // 36, id=[f"judge {n % 600}" for n in frame.index])
    fit = quick().fit(frame, "x", "y", controls="income", **design)
    assert fit.check(draws=3).notna().all(axis=None)
    for ask in (partial(fit.check, stage="networks"), fit.score, fit.to_arviz, fit.influence):
        with pytest.raises(InputError, match=r"runs of periods.*over 500 levels"):
            ask()
