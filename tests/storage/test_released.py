"""Files that released code wrote, beside what that code made of them. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyro import poutine

import models.imputation
import models.row_noise
import models.student_t  # noqa: F401  Saved fits find their classes among those imported.
from pyro_cocoiv import InputError, load
from pyro_cocoiv.release import RELEASE

pytestmark = pytest.mark.filterwarnings(
    "ignore:These are the findings", "ignore:This is recomputed"
)

RELEASED = sorted(Path(__file__).with_name("released").glob("*.cocoiv"))
WITH_ROWS = [path for path in RELEASED if "bare" not in path.stem]


def assert_as_reported(fit, expected):
    found = fit.to_dict()
    for key in ("verdict", "reason", "role"):
        assert found[key] == expected[key]
    for key in ("estimate", "std_error", "interval", "conditional_interval"):
        np.testing.assert_allclose(*(np.array(own[key], float) for own in (found, expected)), 1e-6)
    assert found["instrument_probability"] == pytest.approx(expected["instrument_probability"])
    assert [rival["estimate"] for rival in found["rivals"]] == pytest.approx(expected["rivals"])
    others = [other.effect.estimate for other in fit.findings.others]
    assert others == pytest.approx(expected.get("others", []))
    assert fit.history["loss"].tolist() == expected["loss"]


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_released_file_opens_whole(path):
    fit, expected = load(path), json.loads(path.with_suffix(".json").read_text())
    assert_as_reported(fit, expected)
    if expected["estimate"] is not None:
        new = pd.DataFrame(expected["new_rows"])
        np.testing.assert_allclose(fit.instruments(new), expected["instruments"], atol=1e-4)
    if "predictions" in expected:
        np.testing.assert_allclose(fit.predict(new), expected["predictions"], atol=1e-4)
    if "simulated" in expected:
        table = pd.DataFrame(expected["simulated"])
        pd.testing.assert_frame_equal(fit.simulate(len(table)), table, check_dtype=False, rtol=1e-4)
    if "own_rows" in expected:
        fitted = fit.instruments(pd.DataFrame(expected["own_rows"]))
        np.testing.assert_allclose(fitted, expected["own_instruments"], atol=1e-4)


@pytest.mark.parametrize("path", WITH_ROWS, ids=lambda path: path.stem)
def test_what_is_recomputed_from_an_old_fits_rows_says_so(path):
    fit, expected = load(path), json.loads(path.with_suffix(".json").read_text())
    older = fit.to_dict()["release"] != RELEASE
    assert ("recomputed by today's rules" in " ".join(fit.summary().split())) == older
    if not older:
        return
    with pytest.warns(UserWarning, match="recomputed from the fit's rows"):
        effect = fit.effect("gmm")
    if "gmm" in expected and effect.instruments == fit.effect().instruments:
        assert effect.estimate == pytest.approx(
            expected["gmm"], abs=2 * fit.effect("2sls").std_error
        )


def test_an_old_fit_simulates_only_with_its_rows():
    with pytest.raises(InputError, match=r"no table model.*load\(path, frame="):
        load(RELEASED[0].with_name("version_7_bare.cocoiv")).simulate(10)
    fit = load(RELEASED[0].with_name("version_4_rows.cocoiv"))
    schema, table = fit.study.schema, fit.simulate(5000)
    np.testing.assert_allclose(schema.encode(table).mean(0), fit.study.d.mean(0), atol=0.1)


def test_an_old_verdict_is_kept_and_todays_is_given_beside_it():
    with pytest.warns(
        UserWarning, match="release 0.2.0 reported.*give other findings: unconfirmed"
    ):
        fit = load(RELEASED[0].with_name("version_2_rivals.cocoiv"))
    assert (fit.effect().verdict, fit.to_dict()["today"]["verdict"]) == ("ambiguous", "unconfirmed")


def test_a_prior_that_is_gone_is_named_and_the_old_p_value_becomes_the_conditional_one():
    path = RELEASED[0].with_name("version_5_priors_bare.cocoiv")
    fit, expected = load(path), json.loads(path.with_suffix(".json").read_text())
    text = " ".join(fit.summary().split())
    assert "this release lacks: plurality=3.0" in text
    assert "Priors(violation=0.3)" in text
    assert (fit.effect().p_value, fit.effect().conditional_p_value) == (None, expected["p_value"])


def test_its_table_opens_what_a_released_file_withholds():
    path = RELEASED[0].with_name("version_9_bare.cocoiv")
    table = pd.DataFrame(json.loads(path.with_suffix(".json").read_text())["table"])
    for frame in (None, table):
        columns = load(path, frame=frame).findings.question.schema.covariates
        assert any("Opera" in column.levels for column in columns) == (frame is not None)


def test_a_version_1_fit_of_the_papers_method_keeps_its_deeper_head():
    fit = load(RELEASED[0].with_name("version_1_paper.cocoiv"))
    assert len(fit.models[0].zc_head.network.layers) == 2


@pytest.mark.parametrize("rows", [False, True])
@pytest.mark.parametrize("path", WITH_ROWS, ids=lambda path: path.stem)
def test_a_released_file_can_be_saved_again(path, rows, tmp_path):
    load(path).save(tmp_path / "again", rows=rows)
    fit, expected = load(tmp_path / "again"), json.loads(path.with_suffix(".json").read_text())
    assert_as_reported(fit, expected)
    assert fit.to_dict()["release"] == load(path).to_dict()["release"]
    if expected["estimate"] is not None:
        found = fit.instruments(pd.DataFrame(expected["new_rows"]))
        np.testing.assert_allclose(found, expected["instruments"], atol=1e-4 if rows else 0.15)


@pytest.mark.parametrize(
    "path", [p for p in WITH_ROWS if "outcome" in p.stem], ids=lambda p: p.stem
)
def test_an_outcome_models_saved_draws_are_of_the_program_that_opens_them(path, own_state):
    posterior = load(path).outcome_posterior
    sites = poutine.trace(posterior.model).get_trace(posterior.rows).stochastic_nodes
    assert set(sites) - {"rows"} == set(posterior.samples)
    again = posterior.deterministic(by_row=False)["effect"]
    np.testing.assert_allclose(again, posterior.draws.effect, rtol=1e-4)
