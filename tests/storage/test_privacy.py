"""Plant values that one person has, and look for them in a default file and in a report."""

import html
import json
import re
import zipfile

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

from models.effect_by_group import EffectByGroup
from pyro_cocoiv import CoCoIV, Guide, ImageGuide, InputError, datasets, load, outcomes
from pyro_cocoiv.reporting import page
from pyro_cocoiv.roles.terms import Polynomial, Step
from pyro_cocoiv.simulation.margins import Margin
from pyro_cocoiv.storage.sealing import seal, unseal
from pyro_cocoiv.training.image_coder import PixelScale

LONERS = 6
NUMBERS = {"income": 9_876_543.0, "prize": 731_733.0, "grade": 4177.0, "rate": 52.4177}


def survey(loners=LONERS, rows=500):
    """The first rows each have a job to themselves. The effect is 2."""
    rng = np.random.default_rng(0)
    z, (u, noise, age) = 1.0 * (rng.random(rows) < 0.5), rng.normal(size=(3, rows))
    job = rng.choice(["clerk", "nurse", "smith"], rows, p=[0.5, 0.3, 0.2]).astype(object)
    job[:loners] = [f"planted-{k}" for k in range(loners)]
    x = 2 * z + u + 0.3 * age
    return pd.DataFrame({"z": z, "x": x, "y": 2 * x + u + age + noise, "job": job, "age": age})


def planted():
    """The survey, with one person's value in a column of each kind."""
    frame, rng = survey(), np.random.default_rng(1)
    row = np.arange(len(frame))
    return frame.assign(
        income=np.where(row == 10, NUMBERS["income"], rng.lognormal(10, 0.5, len(row))),
        prize=np.select([row == 11, row == 12], [NUMBERS["prize"], 2 * NUMBERS["prize"]], 0.0),
        grade=pd.Categorical(np.where(row == 13, NUMBERS["grade"], rng.integers(1, 4, len(row)))),
        rate=np.where(row == 14, NUMBERS["rate"], 3.0),
        illness=np.where(row == 15, "planted-illness", "none"),
        # Exact labels, which read as another label and as a gap once they are withheld.
        side=pd.Categorical(
            np.select([row == 16, row == 17, row % 2 == 0], ["left", "NA", "Left"], "Right")
        ),
        height=np.where(row == 18, np.nan, rng.normal(size=len(row))),
    )


def contents(path):
    """A file's manifest as text and as data, and all its numbers."""
    with zipfile.ZipFile(path) as file:
        text, numbers = file.read("manifest.json").decode(), []
        json.loads(text, parse_float=lambda number: numbers.append(float(number)))
        arrays = [np.load(file.open(name)).ravel() for name in file.namelist()[1:]]
    return text, json.loads(text)["content"], np.concatenate([numbers, *arrays])


def reported(fit, path, monkeypatch, **arguments):
    """The page's text, and the findings that its pictures would be drawn from."""
    drawn = []
    monkeypatch.setattr(page, "_pictures", lambda findings, _: drawn.append(findings) or "picture")
    fit.report(path, **arguments)
    return html.unescape(path.read_text()), drawn[0]


@pytest.fixture(scope="module")
def saved(quick, tmp_path_factory):
    frame, path = planted(), tmp_path_factory.mktemp("privacy") / "fit"
    fit = quick().fit(frame, "x", "y", instruments="z")
    fit.save(path)
    return frame, fit, path


def test_a_file_has_no_planted_label_or_number_in_any_units(saved):
    _, fit, path = saved
    text, _, numbers = contents(path)
    assert not re.search('planted|"left"|"NA"', text)
    columns = {column.name: column for column in fit.study.schema.covariates}
    for name, value in NUMBERS.items():
        standard = (value - columns[name].center) / columns[name].scale
        assert not np.isclose(numbers[:, None], [value, standard], rtol=1e-7).any(), name
    # With only two values that are not zero, the mean and the scale would give both.
    assert not np.isclose(numbers, columns["prize"].scale).any()


def test_a_file_has_no_statistic_of_a_column_that_hardly_varies(saved):
    _, fit, path = saved
    profile, rare = ["first_stage_f", "implied_effect"], ["prize", "rate", "illness"]
    assert fit.roles.loc[rare, profile].notna().all(axis=None)
    roles = load(path).roles
    assert roles.loc[rare, profile].isna().all(axis=None)
    pd.testing.assert_frame_equal(roles.drop(rare), fit.roles.drop(rare))


def test_the_networks_neither_read_nor_decode_a_rare_feature(saved):
    _, fit, path = saved
    bare, d = load(path), fit.networks.tensor(fit.study.d)
    rare = np.flatnonzero(np.sum(fit.study.d != np.median(fit.study.d, axis=0), axis=0) < 5)
    moved = d.index_fill(1, torch.tensor(rare), 0.5)
    for guide, whole, model in zip(bare.guides, fit.guides, bare.models, strict=True):
        c = guide.c_encoder(guide.c_inputs(d))[0]
        assert torch.equal(c, guide.c_encoder(guide.c_inputs(moved))[0])
        torch.testing.assert_close(c[20:], whole.c_encoder(whole.c_inputs(d))[0][20:])
        assert not model.decoder.last.weight[rare].any()


def test_without_rows_ordinary_people_get_what_they_got_and_a_rare_value_is_the_usual_one(saved):
    frame, fit, path = saved
    bare, new = load(path), frame.assign(age=frame["age"] + 0.01)
    ordinary = new[20:]
    np.testing.assert_allclose(bare.instruments(ordinary), fit.instruments(ordinary), atol=0.02)
    np.testing.assert_allclose(bare.predict(ordinary), fit.predict(ordinary), atol=1e-5)
    pd.testing.assert_frame_equal(bare.simulate(100), fit.simulate(100), atol=1e-4)
    assert np.isfinite(bare.predict(new[:20])).all(axis=None)
    usual = new[:20].assign(job=new["job"][:20].mask(new.index[:20] < LONERS, "clerk"))
    usual = usual.assign(prize=0.0, rate=3.0, illness="none")
    np.testing.assert_allclose(bare.instruments(new[:20]), bare.instruments(usual), atol=0.05)
    never_seen = new[:LONERS].assign(job="astronaut")
    pd.testing.assert_frame_equal(bare.predict(never_seen), bare.predict(new[:LONERS]))


def test_the_table_opens_all_that_was_withheld_even_after_saving_again(saved, tmp_path):
    frame, fit, path = saved
    load(path).save(tmp_path / "again")
    whole, new = load(tmp_path / "again", frame=frame), frame.assign(age=frame["age"] + 0.01)
    assert whole.to_dict() == fit.to_dict()
    for ask in (
        lambda f: f.instruments(frame),
        lambda f: f.instruments(new),
        lambda f: f.balance(),
    ):
        pd.testing.assert_frame_equal(ask(whole), ask(fit), check_exact=True)
    pd.testing.assert_frame_equal(whole.predict(new), fit.predict(new), check_exact=True)


@pytest.mark.parametrize("name", ["job", "prize", "grade"])
def test_a_table_whose_rare_values_are_masked_opens_nothing(saved, name):
    frame, _, path = saved
    masks = {"job": {"planted-0": "other"}, "prize": {NUMBERS["prize"]: 1}, "grade": {4177: 9}}
    masked = frame[name].astype(object).replace(masks[name]).astype(frame[name].dtype.name)
    with pytest.raises(InputError, match="does not hold the fit's rows"):
        load(path, frame=frame.assign(**{name: masked}))


@pytest.mark.parametrize("loners", [1, LONERS])
def test_nobodys_instrument_follows_from_a_file(quick, tmp_path, loners):
    # Too few rows for networks, whose noise would blur what an exact map gives away.
    frame = survey(loners, 99).drop(columns="age")
    quick().fit(frame, "x", "y", instruments="z").save(tmp_path / "fit")
    bare, jobs = load(tmp_path / "fit"), frame.drop_duplicates("job")

    # Net of the controls, the instrument is zero at the mean z of a job.
    low, high = (bare.instruments(jobs.assign(z=z)).iloc[:, 0] for z in (0.0, 1.0))
    means = (low / (low - high)).set_axis(jobs["job"])
    assert means[:loners].between(0.3, 0.7).all()
    counts = frame["job"].value_counts().drop(jobs["job"][:loners])
    if loners == 1:
        left_over = frame["z"].sum() - means[counts.index] @ counts
        assert 0.3 < left_over < 0.7

    shares = bare.findings.details.balance["mean"] * len(frame)
    assert shares.min() >= 5
    assert shares.sum() == pytest.approx(len(frame))


def test_no_open_digest_confirms_which_row_has_which_value(quick, tmp_path):
    frame, digests = survey(0, 60), []
    for table in (frame, frame[::-1]):
        quick().fit(table, "x", "y", instruments="z").save(tmp_path / "fit")
        digests.append(contents(tmp_path / "fit")[1]["digests"])
    assert digests[0] == digests[1]


@pytest.mark.parametrize("opened", [False, True])
def test_a_report_has_no_planted_value_and_no_small_group(saved, tmp_path, monkeypatch, opened):
    frame, fit, path = saved
    by = None if opened else ["income", "job", "grade", "height", fit.effect_by("age", bins=4)]
    text, drawn = reported(load(path) if opened else fit, tmp_path / "page", monkeypatch, by=by)
    assert not re.search(r"planted|9,87\d,|731,7|4,?177|side = (left|NA)", text)
    assert "job = (other levels)" in text
    assert drawn.roles.loc[["prize", "illness"], "implied_effect"].isna().all()
    assert len(drawn.groups) == len(by or ())
    for table in drawn.groups:
        assert table["rows"].min() >= 5
        assert not table.index.astype(str).str.contains(" to ").any()
    assert ("Groups of under five rows are left out" in text) != opened
    assert drawn.response.index[0] >= np.sort(frame["x"])[4]


def test_a_table_that_lost_its_attributes_is_reported_with_numbered_groups(
    saved, tmp_path, monkeypatch
):
    table = saved[1].effect_by("income")
    assert "9,876,543" in table.index[-1]
    table.attrs = {}
    drawn = reported(saved[1], tmp_path / "page", monkeypatch, by=table)[1]
    assert list(drawn.groups[0].index) == ["group 1", "group 2", "group 3"]


def test_a_small_tables_curve_ends_within_five_rows(quick, tmp_path, monkeypatch):
    frame = survey(0, 60)
    frame.loc[0, ["x", "y"]] = 50, 100
    fit = quick().fit(frame, "x", "y", instruments="z")
    grid = reported(fit, tmp_path / "page", monkeypatch)[1].response.index
    assert min(np.sum(frame["x"] <= grid[0]), np.sum(frame["x"] >= grid[-1])) >= 5


@pytest.mark.parametrize("judges", [4, 520])
def test_a_judge_with_one_case_is_not_named(quick, tmp_path, monkeypatch, judges):
    rng, rows = np.random.default_rng(0), max(6 * judges, 200)
    judge = np.append([0, 1], 2 + np.arange(rows - 2) % judges)
    x = rng.normal(size=judges + 2)[judge] + rng.normal(size=rows)
    names = np.where(judge < 2, "a planted-", "judge-").astype(object) + judge.astype(str)
    frame = pd.DataFrame({"judge": names, "x": x, "y": x + rng.normal(size=rows)})
    fit = quick().fit(frame, "x", "y", instruments="judge")
    fit.save(tmp_path / "fit")
    text, drawn = reported(fit, tmp_path / "page", monkeypatch)
    assert "planted" not in text + contents(tmp_path / "fit")[0]
    assert len(drawn.details.first_stage) == (3 if judges == 4 else 1)
    assert np.isfinite(load(tmp_path / "fit").instruments(frame[:9])).all(axis=None)
    whole = load(tmp_path / "fit", frame=frame)
    pd.testing.assert_frame_equal(whole.instruments(frame), fit.instruments(frame))


def test_an_instrument_that_is_withheld_is_refused_and_not_given_as_a_constant(quick, tmp_path):
    frame = survey(0, 12)[["z", "x", "y"]].assign(z=[1, 0, 0] * 4)
    quick().fit(frame, "x", "y", instruments="z").save(tmp_path / "fit")
    with pytest.raises(InputError, match="withholds them"):
        load(tmp_path / "fit").instruments(frame[:3])


class Glance(ImageGuide):
    steps = 2


class Glancing(Guide):
    image_guide = Glance


def test_an_images_heads_keep_no_weight_for_a_rare_level(quick, tmp_path):
    frame = survey(rows=100).assign(photo=list(np.random.default_rng(0).random((100, 8, 8))))
    fit = quick(guide=Glancing).fit(frame, "x", "y", instruments="z", images="photo")
    fit.save(tmp_path / "fit")
    for opened, kept in (
        (load(tmp_path / "fit"), False),
        (load(tmp_path / "fit", frame=frame), True),
    ):
        head = opened.image_networks["photo"].models[0].treatments_head
        assert any(weights.any() for weights in head.parameters()) == kept


def test_missing_codes_are_not_quoted(quick, tmp_path, monkeypatch):
    frame = survey(0, 60)
    frame.loc[3, "age"] = np.nan
    frame.attrs["missing_labels"] = {"age": [(97.0, "planted: in prison")]}
    fit = quick().fit(frame, "x", "y", instruments="z")
    fit.save(tmp_path / "fit")
    text = reported(fit, tmp_path / "page", monkeypatch)[0]
    assert "planted" not in text + contents(tmp_path / "fit")[0]
    assert "Taken as missing: codes in age" in text
    assert "planted" in load(tmp_path / "fit", frame=frame).summary()


def test_an_outcome_models_draws_open_only_with_the_table(quick, tmp_path):
    frame = survey(1, 90)
    fit = quick(outcome_model=EffectByGroup("job")).fit(frame, "x", "y", instruments="z")
    fit.save(tmp_path / "fit")
    draws = fit.outcome_posterior.draws.derived["group_effect"]
    assert not np.isin(draws, contents(tmp_path / "fit")[2]).any()
    whole = load(tmp_path / "fit", frame=frame)
    np.testing.assert_array_equal(whole.outcome_posterior.draws.derived["group_effect"], draws)


class SlopeByGrade(outcomes.GaussianProcess):
    def response(self, rows):
        smooth, (grade, count) = super().response(rows), rows.groups("grade")
        slopes = pyro.sample("slopes", dist.Normal(0.0, 1.0).expand([count]).to_event(1))
        return lambda x: smooth(x) + slopes[grade] * x


def test_a_responses_own_site_keeps_no_weight_for_a_rare_level(quick, tmp_path):
    frame = survey(0, 90).assign(grade=pd.Categorical([2, *[1, 3] * 44, 1]))
    fit = quick(outcome_model=SlopeByGrade()).fit(frame, "x", "y", instruments="z")
    fit.save(tmp_path / "fit")
    bare, sites = load(tmp_path / "fit"), fit._record.surface.sites
    place = sum(sites[name].size for name in list(sites)[: list(sites).index("slopes")]) + 1
    assert fit._record.surface.mean[place] not in contents(tmp_path / "fit")[2]
    np.testing.assert_allclose(
        bare.predict(frame[1:])["estimate"], fit.predict(frame[1:])["estimate"]
    )


def test_the_responses_domain_does_not_follow_the_largest_value(saved):
    frame, fit, _ = saved
    surface, schema = fit._record.surface, fit.study.schema
    place = 1 + list(surface.inputs.features).index(schema.features([schema.names.index("income")]))
    (axis,) = (own for own in surface.basis.axes if list(own.columns) == [place])
    line = (frame["income"].max() - frame["income"].mean()) / frame["income"].std()
    assert axis.ends[1] < np.arcsinh(line / axis.focus[1]) / axis.spread


def test_latents_show_no_thin_bin_and_no_rare_level(quick, tmp_path):
    frame = datasets.mixed(1500, seed=202, columns=8).frame
    frame["job"] = np.where(frame.index == 0, "planted", "clerk")
    fit = quick(split="latent").fit(frame, "x", "y", controls=["job"])
    fit.save(tmp_path / "fit")
    bare = load(tmp_path / "fit")
    for rows in bare.findings.latents.histograms * len(frame):
        runs = np.cumsum(np.append(0, ~np.isclose(np.diff(rows), 0)))
        assert np.bincount(runs, rows).min() > 4.99
    job = fit.study.schema.features([fit.study.schema.names.index("job")])
    assert fit.networks.spec.unmixing.weights[job].any()
    assert not bare.networks.spec.unmixing.weights[job].any()
    np.testing.assert_allclose(bare.instruments(frame[1:]), fit.instruments(frame[1:]), atol=0.02)


def test_the_papers_method_reads_no_rare_level(tmp_path):
    frame = survey(rows=100)
    fit = CoCoIV.paper(pretrain_epochs=1, epochs=1, progress=False).fit(frame, "x", "y")
    fit.save(tmp_path / "fit")
    bare, alike = (
        load(tmp_path / "fit"),
        frame.iloc[[0] * LONERS].assign(job=frame["job"][:6].array),
    )
    assert "planted" not in contents(tmp_path / "fit")[0]
    assert len(bare.instruments(alike).round(5).drop_duplicates()) == 1
    np.testing.assert_allclose(bare.instruments(frame[6:]), fit.instruments(frame[6:]), atol=1e-5)


def test_no_knot_step_or_peak_is_one_value_among_known_ones():
    values = np.append(np.repeat([0.0, 1.0], 50), [7.0, 14.0])
    d = values[:, None]
    assert Polynomial.fitted(d, 0, 2).pooled(d).values.max() == 1
    assert Step(0, 10.0).pooled(d).threshold == np.inf
    assert Margin.of(np.append(np.zeros(50), [700.0, 1400.0])).lattice == (1, 1, 0)
    pixels = np.ones((100, 1, 2, 2))
    pixels[0] = 36.0
    assert PixelScale.of(pixels).peak == 8


def test_only_the_secret_opens_a_seal_and_a_change_is_noticed():
    sealed = seal(b"planted" * 20, b"table")
    assert b"planted" not in sealed
    assert unseal(sealed, b"table") == b"planted" * 20
    assert unseal(sealed, b"other") is None
    assert unseal(sealed[:-1] + bytes([sealed[-1] ^ 1]), b"table") is None
