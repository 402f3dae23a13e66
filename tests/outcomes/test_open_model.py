"""What an outcome model can see, the example models, and the names in their export."""

import arviz
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from linearmodels.iv import IV2SLS

from experiments.outcomes import cases
from models.effect_by_group import EffectByGroup
from models.imputation import Imputation
from models.measurement_error import MeasurementError
from models.mixture_errors import MixtureErrors
from pyro_cocoiv import InputError, Priors, load, outcomes
from pyro_cocoiv.findings.headline import effect_of


class Exposure(outcomes.Normal):
    """It reads a column that is no covariate."""

    def baseline(self, rows):
        return super().baseline(rows) + pyro.sample("rate", dist.Normal(0, 9)) * rows.column("days")


@pytest.fixture(scope="module")
def gappy():
    frame = cases.drawn("gaps_by_outcome", 200, rows=1200).frame
    return frame.assign(w=50 + 10 * frame["w"]).set_axis(frame.index + 100)


@pytest.fixture(scope="module")
def imputed(quick, gappy):
    return quick(outcome_model=Imputation()).fit(gappy, "x", "y", instruments="z")


def test_measurement_error_is_2sls_with_one_copy_as_the_others_instrument(modelled):
    frame = cases.drawn("mismeasured", 200).frame.eval("w2 = 7 - 30 * w2").assign(one=1)
    oracle = IV2SLS(frame["y"], frame["one"], frame[["x", "w1"]], frame[["z", "w2"]]).fit()
    estimation = modelled(frame, MeasurementError(["w1", "w2"]))
    effect, error = effect_of(estimation), oracle.std_errors["x"]
    assert effect.estimate == pytest.approx(oracle.params["x"], abs=error)
    assert 0.6 * error < effect.std_error < 1.05 * error
    assert effect.verdict == "identified"
    assert effect_of(estimation, "2sls").interval[0] > 1.05


def test_mixture_errors_halve_the_interval_where_errors_are_skewed(modelled):
    frame = cases.drawn("even skewed_noise, mixture", 200).frame
    estimation = modelled(frame, MixtureErrors())
    effect = effect_of(estimation)
    assert effect.std_error < 0.55 * effect_of(estimation, "2sls").std_error
    assert effect.estimate == pytest.approx(1, abs=3 * effect.std_error)


class TestImputation:
    def test_it_sees_the_rows_that_the_default_drops(self, imputed, gappy):
        rows = imputed.outcome_posterior.rows
        assert imputed.study.rows == gappy["w"].count() < len(rows) == len(gappy)
        np.testing.assert_allclose(rows.column("w"), gappy["w"])
        assert "handles w itself, and uses 1,200 rows" in " ".join(imputed.summary().split())

    def test_it_agrees_with_the_em_algorithm(self, imputed, gappy):
        table, gaps = gappy[["w", "z", "x", "y"]].assign(one=1.0), gappy["w"].isna()
        others = table.drop(columns="w")
        # w is missing at random given the rest, so one regression on complete rows is the M step.
        slopes, squares = np.linalg.lstsq(others[~gaps], table["w"][~gaps], rcond=None)[:2]
        table["w"] = table["w"].fillna(others @ slopes)
        gram = table.T @ table
        gram.loc["w", "w"] += gaps.sum() * squares[0] / (~gaps).sum()
        given = ["z", "w", "one"]
        expected = np.linalg.solve(gram.loc[given, ["x", "w", "one"]], gram.loc[given, "y"])
        effect, posterior = imputed.effect(), imputed.to_arviz().posterior
        assert effect.estimate == pytest.approx(expected[0], abs=0.15 * effect.std_error)
        filled = posterior["w_filled"].mean(("chain", "draw")).to_series()
        np.testing.assert_allclose(filled.loc[gappy.index], table["w"], atol=1.0)
        assert posterior["baseline_coefficients"].sel(baseline_coefficients_dim="w").mean() == (
            pytest.approx(expected[1], rel=0.03)
        )

    @pytest.mark.parametrize("rows", [False, True])
    def test_it_is_saved_with_no_rows_value_and_opens_whole(self, imputed, gappy, tmp_path, rows):
        imputed.save(tmp_path / "fit", rows=rows)
        assert load(tmp_path / "fit").summary() == imputed.summary()
        loaded = load(tmp_path / "fit", frame=None if rows else gappy)
        assert not [
            own for own in loaded.outcome_posterior.draws.latents.values() if 1200 in own.shape
        ]
        assert loaded.to_dict()["today"] is None
        assert loaded.to_arviz(draws=20).posterior.equals(imputed.to_arviz(draws=20).posterior)

    def test_checks_and_priors_work(self, imputed, gappy):
        assert imputed.check(gappy, draws=99)["p_value"].median() > 0.1
        table = imputed.prior_sensitivity({"sceptic": Priors(effect=(0, 0.001))})
        assert abs(table["estimate"]["sceptic"]) < 0.01

    def test_gaps_in_the_instrument_and_in_several_controls(self, modelled):
        rng, frame = np.random.default_rng(0), cases.drawn("gaps_by_outcome", 200, 800).frame
        frame["z"] = frame["z"].where(rng.random(800) > 0.2)
        frame["v"] = np.where(rng.random(800) > 0.2, rng.normal(size=800), np.nan)
        estimation = modelled(frame, Imputation())
        effect = effect_of(estimation)
        assert len(estimation.posterior.rows) == 800
        assert effect.estimate == pytest.approx(1, abs=3 * effect.std_error)
        assert effect.std_error < 1.1 * effect_of(estimation, "2sls").std_error


def test_any_column_is_read_by_name_in_the_users_units(quick, tmp_path):
    frame = cases.drawn("sites", 200, rows=600).frame
    frame["days"] = np.random.default_rng(0).integers(1, 300, 600)
    frame["y"] += 0.05 * frame["days"]
    frame.loc[::7, "y"] = np.nan
    question = {"instruments": "z", "controls": "w"}
    quick(outcome_model=Exposure()).fit(frame, "x", "y", **question).save(tmp_path / "a", rows=True)
    posterior = load(tmp_path / "a").outcome_posterior
    assert np.median(posterior.draws.latents["rate"]) == pytest.approx(0.05, abs=0.002)
    assert "site" not in posterior.rows.covariates
    with pytest.raises(InputError, match="no column 'days'"):
        quick(outcome_model=Exposure()).fit(frame.drop(columns="days"), "x", "y", **question)


def test_the_export_names_coefficients_and_groups(quick, tmp_path):
    frame = cases.drawn("sites", 200, rows=900).frame
    frame = frame.assign(site=frame["site"].str[-1].radd("Ward "), w=frame["w"] / 100)
    frame["sex"] = np.where(frame.index % 2, "F", "M")
    question = {"instruments": "z", "controls": ["w", "sex"]}
    fit = quick(outcome_model=EffectByGroup("site")).fit(frame, "x", "y", **question)
    fit.to_arviz(max_rows=5).to_netcdf(tmp_path / "draws.nc")
    posterior = arviz.from_netcdf(tmp_path / "draws.nc").posterior.mean(("chain", "draw"))
    inputs = pd.get_dummies(
        frame[["z", "w", "sex"]], prefix_sep=" = ", drop_first=True, dtype=float
    )
    expected = np.linalg.lstsq(inputs.assign(one=1), frame["x"], rcond=None)[0][:-1]
    found = posterior["first_stage_coefficients"].to_series()[inputs.columns]
    np.testing.assert_allclose(found * inputs.std(), expected * inputs.std(), atol=0.015)
    assert list(posterior["group_effect"].to_series().index) == sorted(set(frame["site"]))
