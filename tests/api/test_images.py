"""Fits with a column of pictures: a coloured spot, whose place and hue are what matter."""

import html
import json
import zipfile

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from PIL import Image
from pyro import poutine

from pyro_cocoiv import (
    CoCoIV,
    Guide,
    ImageBatch,
    ImageGuide,
    ImageModel,
    ImageSpec,
    InputError,
    Priors,
    cli,
    load,
    screen,
)

CONTROL = {"instruments": ["z"], "images": ["photo"]}
INSTRUMENT = {"instruments": ["photo"], "images": ["photo"]}


class BriefImageGuide(ImageGuide):
    steps = 150


class Brief(Guide):
    image_guide = BriefImageGuide


class HastyImageGuide(ImageGuide):
    steps = 30


class Hasty(Guide):
    image_guide = HastyImageGuide


def spots(rng, rows):
    place, hue = rng.uniform(-1.7, 1.7, (2, rows))
    down, across = np.mgrid[:10, :14]
    spot = np.exp(-((across - 6.5 - 3 * place[:, None, None]) ** 2 + (down - 5) ** 2) / 6)
    colour = np.column_stack([120 + 60 * hue, np.full(rows, 200), 120 - 60 * hue])
    pictures = spot[..., None] * colour[:, None, None] + rng.uniform(0, 20, (rows, 10, 14, 3))
    return list(pictures.astype(np.uint8)), place, hue


def confounded(seed, rows=900):
    """The instrument is valid only given the picture, and the effect is 1."""
    rng = np.random.default_rng(seed)
    (photo, place, hue), (w, u, *noise) = spots(rng, rows), rng.normal(size=(5, rows))
    z = place + noise[0]
    x = z + u + 0.5 * noise[1]
    y = x + 2 * place + 2 * hue + w + u + 0.5 * noise[2]
    return pd.DataFrame({"x": x, "y": y, "z": z, "w": w, "photo": photo}), place, hue


def instrumented(seed, rows=400):
    rng = np.random.default_rng(seed)
    (photo, place, _), (w, u, *noise) = spots(rng, rows), rng.normal(size=(4, rows))
    x = 1.5 * place + u + 0.5 * noise[0]
    return pd.DataFrame({"x": x, "y": x + w + 2 * u + 0.5 * noise[1], "w": w, "photo": photo})


def features(fit):
    schema = fit.study.schema
    return fit.study.d[:, schema.features(schema.images)]


@pytest.fixture(scope="module")
def control_fit(quick):
    return quick(guide=Brief).fit(confounded(0)[0], "x", "y", **CONTROL)


@pytest.fixture(scope="module")
def instrument_fit(quick):
    return quick(guide=Hasty).fit(instrumented(1), "x", "y", **INSTRUMENT)


def test_a_picture_that_confounds_the_instrument_is_controlled_for(control_fit):
    blind = screen(confounded(0)[0].drop(columns="photo"), "x", "y", instruments=["z"])
    lower, upper = control_fit.effect().interval
    assert 0.8 < lower < 1 < upper < 1.25 < blind.effect().interval[0]
    assert features(control_fit).shape[1] == 2
    assert np.allclose(features(control_fit).std(axis=0), 1)


def test_a_picture_is_an_instrument(instrument_fit):
    lower, upper = instrument_fit.effect().interval
    assert 0.6 < lower < 1 < upper < 1.4
    assert instrument_fit.effect().instruments == ("photo",)


def test_an_instruments_features_ignore_the_outcome_and_the_rows_own_treatment(
    quick, instrument_fit
):
    frame, held_out = instrumented(1), instrument_fit.networks.fold == 0
    frame["y"] = frame["y"].to_numpy()[::-1]
    other = quick(guide=Hasty).fit(frame, "x", "y", **INSTRUMENT)
    assert np.array_equal(features(other), features(instrument_fit))

    frame.loc[held_out, "x"] = frame.loc[held_out, "x"].to_numpy()[::-1]
    other = quick(guide=Hasty).fit(frame, "x", "y", **INSTRUMENT)
    guides = (fit.image_networks["photo"].guides for fit in (instrument_fit, other))
    same = [
        torch.equal(a.encoder[0].weight, b.encoder[0].weight) for a, b in zip(*guides, strict=True)
    ]
    assert same == [True, False, False]


def test_draws_cover_new_pictures_and_ignore_the_other_rows(control_fit):
    record, schema = control_fit._record, control_fit.study.schema
    new, *truth = confounded(2, 300)
    known = np.column_stack([np.ones(900), features(control_fit)])
    slopes = np.linalg.lstsq(known, np.column_stack(confounded(0)[1:]), rcond=None)[0]
    d = record.encode(new[["photo"]], schema.images)
    assert not np.delete(d, schema.features(schema.images), axis=1).any()
    errors = d[:, schema.features(schema.images)] @ slopes[1:] + slopes[0] - np.column_stack(truth)
    draws = record.image_draws(new, 60, seed=0)
    spread = (draws @ slopes[1:]).std(axis=0)
    assert np.mean(np.abs(errors) < 1.96 * spread) > 0.92
    assert spread.mean() < 0.6
    assert np.allclose(record.image_draws(new[7:2:-1], 60, seed=0), draws[:, 7:2:-1], atol=1e-4)
    assert not np.allclose(record.image_draws(new, 60, seed=1), draws, atol=0.1)
    assert not record.image_draws(new[["w"]], 2, seed=0, columns=()).any()


def test_new_pictures_are_predicted_with_the_guides_doubt_in_the_band(control_fit, tmp_path):
    new, place, hue = confounded(7, 300)
    truth, band = new["x"] + 2 * place + 2 * hue + new["w"], control_fit.predict(new)
    assert np.mean((band["estimate"] - truth) ** 2) < 0.05 * truth.var()
    assert truth.between(band["lower"], band["upper"]).mean() > 0.85
    # Over the fit's own rows the pictures' errors cancel, so that band is much the narrower.
    mean = control_fit.response([0.0])
    assert np.median(band["upper"] - band["lower"]) > 1.5 * (mean["upper"] - mean["lower"]).item()
    control_fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(load(tmp_path / "fit").predict(new[:9]), band[:9], atol=1e-4)


def test_the_results_show_one_column(control_fit, tmp_path):
    assert list(control_fit.findings.roles.index) == ["z", "w", "photo"]
    for table in (control_fit.first_stage(), control_fit.coefficients()):
        assert {"photo, feature 1", "photo, feature 2"} < set(table.index)
    assert control_fit.balance().loc[("z", "photo, feature 1"), "p_value"] < 1e-3
    frame = confounded(0)[0]
    checked = control_fit.check(draws=5)
    assert checked.loc[("photo", "sd"), "observed"] == pytest.approx(1)
    assert np.allclose(control_fit.check(frame, draws=5), checked)
    assert control_fit.to_arviz(draws=2).observed_data["d"].shape == (900, 3)
    with pytest.raises(InputError, match=r"images \(photo\) cannot be simulated"):
        control_fit.simulate(10)
    control_fit.report(tmp_path / "report.html")
    assert "images=['photo']" in html.unescape((tmp_path / "report.html").read_text())
    for refused in (control_fit.effect_by, control_fit.conditional_effect):
        with pytest.raises(InputError, match="'photo' is an image"):
            refused("photo")


@pytest.mark.parametrize("rows", [False, True])
def test_a_saved_fit_reads_pictures_and_recognises_its_own(instrument_fit, tmp_path, rows):
    frame, new = instrumented(1), instrumented(3, 50)
    instrument_fit.save(path := tmp_path / "fit.cocoiv", rows=rows)
    with zipfile.ZipFile(path) as archive:
        shapes = json.loads(archive.read("manifest.json"))["shapes"]
    assert any(400 in shape and len(shape) > 1 for shape in shapes) == rows
    assert not any(shape[-2:] == [10, 14] for shape in shapes)
    loaded, own = load(path), instrument_fit.instruments(frame)
    assert np.allclose(loaded.instruments(new), instrument_fit.instruments(new))
    assert np.allclose(loaded.instruments(frame), own)
    assert np.allclose(instrument_fit.instruments(frame[9:2:-1]), own[9:2:-1])
    assert np.allclose(features(load(path, frame=frame)), features(instrument_fit))
    with pytest.raises(InputError, match="differ in their covariates"):
        load(path, frame=frame.assign(photo=[new["photo"][0], *frame["photo"][1:]]))


def test_later_pictures_must_be_like_the_fits(instrument_fit):
    new = instrumented(3, 20)
    with pytest.raises(InputError, match=r"data row 1 .* those in the fit were 10 by 14"):
        instrument_fit.instruments(new.assign(photo=[one[1:] for one in new["photo"]]))
    with pytest.raises(InputError, match="same units"):
        instrument_fit.instruments(new.assign(photo=[one / 255 for one in new["photo"]]))


def test_weights_decide_which_rows_the_guide_learns_from(quick):
    rng = np.random.default_rng(4)
    (photo, place, hue), heavy = spots(rng, 400), np.arange(400) < 150
    x = np.where(heavy, place, hue) + rng.normal(0, 0.3, 400)
    frame = pd.DataFrame({"x": x, "y": rng.normal(x), "photo": photo, "n": 0.01 + heavy})
    fit = quick(guide=Hasty).fit(frame, "x", "y", weights="n", **INSTRUMENT)
    assert abs(np.corrcoef(features(fit)[:, 0], place)[0, 1]) > 0.9


def test_each_seed_has_its_own_features_under_a_study_design(quick):
    frame = instrumented(5, 300).assign(group=np.arange(300) % 30)
    frame["x"] += 10 * frame["group"]
    frame.loc[:9, "y"] = np.nan
    design = {"cluster": "group", "absorb": ["group"], "missing": [-9]}
    fits = quick(guide=Hasty).replicate(frame, "x", "y", seeds=[0, 1], **design, **INSTRUMENT)
    assert not np.allclose(*(features(fit)[:, 0] for fit in fits))
    assert min(fit.effect().first_stage_f for fit in fits) > 50


def test_a_guide_that_ignores_the_picture_finds_no_instrument(quick):
    class Noise(HastyImageGuide):
        def code_dist(self, pictures):
            return dist.Normal(torch.randn(len(pictures), self.spec.code_dim), 1.0).to_event(1)

    class Blind(Guide):
        image_guide = Noise

    assert quick(guide=Blind).fit(instrumented(1), "x", "y", **INSTRUMENT).effect().weak


@pytest.mark.parametrize(
    ("is_instrument", "sites"),
    [(True, {"z", "treatments"}), (False, {"c", "treatments", "outcome", "instruments"})],
)
def test_the_sites_follow_the_role(own_state, is_instrument, sites):
    spec = ImageSpec(2, 5, 9, is_instrument, treatments=2, instruments=1, controls=0)
    batch = ImageBatch(torch.randn(6, 2, 5, 9), *(torch.randn(6, k) for k in (2, 1, 1, 0)), None)
    guide = poutine.trace(ImageGuide(spec)).get_trace(batch)
    trace = poutine.trace(poutine.replay(ImageModel(spec), guide)).get_trace(batch)
    trace = poutine.util.prune_subsample_sites(trace)
    assert {*trace.stochastic_nodes, *trace.observation_nodes} == {*sites, "picture"}
    assert trace.log_prob_sum().isfinite()


def test_refusals_name_their_cause():
    frame = instrumented(1, 120)
    fit = CoCoIV().fit
    for call, table, arguments, cause in [
        (fit, frame, {}, r"holds arrays.*images=\['photo'\]"),
        (screen, frame, {}, r"holds arrays.*images=\['photo'\]"),
        (CoCoIV.paper().fit, frame, INSTRUMENT, "need the default method"),
        (CoCoIV(split="latent").fit, frame, {"images": ["photo"]}, "need the default method"),
        (fit, frame, {**INSTRUMENT, "weights": "photo"}, "both the weights and an image"),
        (fit, frame, {**INSTRUMENT, "counts": ["photo"]}, "both an image and a count"),
        (fit, frame, {**INSTRUMENT, "priors": Priors(exclusion={"photo": (0, 1)})}, "exclusion"),
        (fit, frame[:99], INSTRUMENT, "at least 100"),
        (fit, frame.assign(photo=[frame["photo"][0]] * 120), INSTRUMENT, "is the same"),
    ]:
        with pytest.raises(InputError, match=cause):
            call(table, "x", "y", **arguments)


def test_the_command_reads_files_beside_the_table(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(ImageGuide, "steps", 30)
    frame, names = instrumented(6, 150), [f"{row}.png" for row in range(150)]
    for name, picture in zip(names, frame["photo"], strict=True):
        Image.fromarray(picture).save(tmp_path / name)
    frame.assign(photo=names).to_csv(table := tmp_path / "table.csv", index=False)
    flags = [str(table), "--treatment", "x", "--outcome", "y", "--instruments", "photo"]
    flags += ["--images", "photo", "--json"]
    assert cli.main(["estimate", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["first_stage_f"] > 30
    assert cli.main(["screen", *flags]) == 2
    assert "takes no --images" in capsys.readouterr().err
    (tmp_path / "4.png").unlink()
    assert cli.main(["estimate", *flags]) == 2
    assert "data row 5" in capsys.readouterr().err


def test_a_picture_of_undeclared_role_gets_one(quick):
    rng = np.random.default_rng(7)
    (photo, place, _), (u, *noise) = spots(rng, 600), rng.normal(size=(3, 600))
    x = place + u + 0.5 * noise[0]
    frame = pd.DataFrame({"x": x, "y": x + 3 * place + u + 0.5 * noise[1], "photo": photo})
    alone = quick(guide=Hasty).fit(frame, "x", "y", images=["photo"])
    assert alone.effect().verdict != "identified"
    assert alone.effect().interval == (-np.inf, np.inf)
    idle = quick(guide=Hasty).fit(frame, "x", "y", images=["photo"], priors=Priors(no_instrument=1))
    assert idle.influence().to_dict() == {"photo": 0.0}

    valid = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "c"])
    frame[["x", "y"]] += valid.sum(axis=1).to_numpy()[:, None]
    fit = quick(guide=Hasty).fit(frame.join(valid), "x", "y", images=["photo"])
    assert fit.findings.roles["role"].tolist() == ["control", *["instrument"] * 3]
