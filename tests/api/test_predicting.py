import io
import zipfile

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from matplotlib.figure import Figure

from models.threshold_response import ThresholdResponse
from pyro_cocoiv import CoCoIV, InputError, Priors, load, outcomes, plots, screen

DECLARED = {"instruments": ["z"]}


def table(seed=0, rows=800):
    """h = sin(x) + x·w + [south]."""
    rng = np.random.default_rng(seed)
    (z, w, u, noise), region = rng.normal(size=(4, rows)), rng.choice(["north", "south"], rows)
    x = z + 0.5 * w + u
    y = np.sin(x) + x * w + (region == "south") + u + 0.3 * noise
    return pd.DataFrame({"x": x, "y": y, "z": z, "w": w, "region": region})


def truth(frame):
    return np.sin(frame["x"]) + frame["x"] * frame["w"] + (frame["region"] == "south")


@pytest.fixture(scope="module")
def fit(quick):
    return quick().fit(table(), "x", "y", **DECLARED)


@pytest.fixture(scope="module")
def bare():
    """No networks: they need more clusters than this."""
    return lambda frame, **more: CoCoIV(progress=False).fit(
        frame.assign(site=frame["z"].rank() % 15), "x", "y", cluster="site", **DECLARED, **more
    )


def test_it_predicts_new_rows_on_their_own_index_from_the_controls_alone(fit):
    new = table(1, 300).drop(columns=["y", "z"]).set_axis(range(900, 600, -1))
    band = fit.predict(new[["region", "w", "x"]])
    assert band.index.equals(new.index)
    assert list(band) == ["estimate", "lower", "upper"]
    assert np.mean((band["estimate"] - truth(new)) ** 2) < 0.05
    pd.testing.assert_frame_equal(fit.predict(new[5:8]), band[5:8], atol=1e-6)
    narrower = fit.predict(new, level=0.8)
    assert (narrower["upper"] < band["upper"]).all()
    assert (narrower["estimate"] == band["estimate"]).all()


def test_the_response_is_the_mean_of_the_predictions(fit):
    frame, grid = table(), [-1.0, 0.5]
    each = pd.DataFrame({x: fit.predict(frame.assign(x=x))["estimate"] for x in grid})
    np.testing.assert_allclose(fit.response(grid)["estimate"], each.mean(), atol=0.01)
    by_region = fit.response(grid, by="region")["estimate"].unstack()
    np.testing.assert_allclose(by_region, each.groupby(frame["region"]).mean(), atol=0.01)
    low, high = (
        fit.predict(frame.assign(x=frame["x"] + step))["estimate"] for step in (-0.01, 0.01)
    )
    assert fit.to_dict()["response"]["mean_slope"] == pytest.approx(
        np.mean(high - low) / 0.02, 0.01
    )


def test_the_report_and_the_plot_show_it_by_the_control_that_matters(fit, tmp_path):
    assert fit.to_dict()["response"]["modifier"] == "w"
    fit.save(tmp_path / "fit")
    load(tmp_path / "fit").report(tmp_path / "report.html")
    assert 'alt="The response by w"' in (tmp_path / "report.html").read_text()
    ax = plots.response(fit, Figure().subplots(), by="w")
    slopes = [np.polyfit(*line.get_data(), 1)[0] for line in ax.lines]
    assert np.diff(slopes) == pytest.approx([1.1, 1.1], abs=0.3)


def test_units_column_order_and_row_order_change_nothing(bare):
    frame, new = table(2), table(3, 50)

    def other_units(own):
        return own.assign(x=100 * own["x"] - 7, y=own["y"] / 50 + 3, w=1e4 + 30 * own["w"])

    moved = other_units(frame).sample(frac=1, random_state=0).iloc[:, ::-1]
    found = (bare(moved).predict(other_units(new)) - 3) * 50
    np.testing.assert_allclose(found, bare(frame).predict(new), atol=2e-3)


def test_a_saved_fit_predicts_without_its_rows_and_holds_none_of_them(quick, tmp_path):
    frame = table(4)
    frame.loc[0, ["region", "y"]] = "island", 40.0
    fit = quick().fit(frame, "x", "y", **DECLARED)
    fit.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.predict(frame), fit.predict(frame))
    # The one islander's outcome is not to be had from the island's prediction.
    assert loaded.predict(frame[:1])["estimate"].item() < 10
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        arrays = [archive.read(name) for name in archive.namelist() if name.endswith(".npy")]
    kept = np.concatenate([np.load(io.BytesIO(own)).ravel() for own in arrays]).astype(float)
    for name in ("x", "w"):
        for values in (frame[name], (frame[name] - frame[name].mean()) / frame[name].std(ddof=0)):
            assert not np.isin(values.round(11), kept.round(11)).any()
    pd.testing.assert_frame_equal(
        load(tmp_path / "fit", frame=frame).response([0, 1]), fit.response([0, 1]), atol=1e-6
    )


def test_the_band_is_unbounded_when_the_interval_is_and_far_from_the_treatments(quick, fit):
    rng = np.random.default_rng(0)
    z, u, noise = rng.normal(size=(3, 1500))
    frame = pd.DataFrame({"x": z + u, "y": z + 2 * u + noise, "z": z, "w": rng.normal(size=1500)})
    inferred = quick().fit(frame, "x", "y")
    assert inferred.effect().verdict == "unconfirmed"
    band = inferred.predict(frame[:20])
    assert np.isinf(band[["lower", "upper"]]).all(axis=None)
    np.testing.assert_allclose(band["estimate"], frame["x"][:20], atol=0.3)
    far = fit.predict(table()[:3].assign(x=[0.0, 30.0, np.nan]))
    assert np.isfinite(far["upper"]).tolist() == [True, False, False]
    assert far.iloc[2].isna().all()


def test_a_binary_treatment_is_predicted_by_its_labels(bare):
    rng = np.random.default_rng(0)
    z, w, u = rng.normal(size=(3, 3000))
    treated = 2 * z + u > 0
    y = treated * (1 + w) + u + 0.3 * rng.normal(size=3000)
    fit = bare(pd.DataFrame({"x": np.where(treated, "yes", "no"), "y": y, "z": z, "w": w}))
    new = pd.DataFrame({"x": ["no", "yes"] * 2, "w": [-1, -1, 1, 1]})
    np.testing.assert_allclose(fit.predict(new)["estimate"], [0, 0, 0, 2], atol=0.2)


def test_a_treatment_that_its_instruments_all_but_fix_is_plain_regression(bare):
    z, w, noise, error = np.random.default_rng(0).normal(size=(4, 600))
    x = z + w + 0.03 * error
    frame = pd.DataFrame({"x": x, "y": x**2 + x * w + 0.2 * noise, "z": z, "w": w})
    new = pd.DataFrame({"x": [-1.0, 0.0, 1.0], "w": 1.0})
    np.testing.assert_allclose(bare(frame).predict(new)["estimate"], [0, 0, 2], atol=0.15)


def test_weights_decide_whose_response_it_is(bare):
    rng = np.random.default_rng(0)
    z, u, noise = rng.normal(size=(3, 3000))
    kind = np.arange(3000) % 2
    frame = pd.DataFrame({"x": z + u, "y": (1 + kind) * (z + u) + u + noise, "z": z})
    fit = bare(frame.assign(weight=1 + 8 * kind), weights="weight")
    assert np.diff(fit.response([-1, 1])["estimate"]) / 2 == pytest.approx(1.9, abs=0.15)


def test_a_prior_on_the_effect_turns_the_response(bare):
    frame = table(5)
    plain, held = bare(frame), bare(frame, priors=Priors(effect=(0.0, 0.03)))
    turned = [np.diff(own.response([0, 1])["estimate"]).item() for own in (held, plain)]
    assert turned[0] - turned[1] == pytest.approx(
        held.effect().estimate - plain.effect().estimate, abs=1e-3
    )


def test_the_summary_says_why_the_mean_slope_is_not_the_estimate(bare):
    z, w, u, noise = np.random.default_rng(0).normal(size=(4, 4000))
    x = z * np.where(w > 0, 2.0, 0.5) + u
    fit = bare(pd.DataFrame({"x": x, "y": x * (1 + w) + u + noise / 2, "z": z, "w": w}))
    assert fit.to_dict()["response"]["mean_slope"] == pytest.approx(1, abs=0.1)
    assert fit.effect().estimate > 1.3
    assert "move some rows more than others" in " ".join(fit.summary().split())


def test_what_has_no_response_says_so(fit):
    frame = table()
    with pytest.raises(InputError, match="no column 'region'"):
        fit.predict(frame[["x", "w"]])
    with pytest.raises(InputError, match="'z'"):
        fit.response([0], by="z")
    with pytest.raises(InputError, match=r"none from screen\(\)"):
        screen(frame, "x", "y", **DECLARED, progress=False).response([0], by="w")
    with pytest.raises(InputError, match="for one treatment"):
        CoCoIV.paper(epochs=1, pretrain_epochs=1, progress=False).fit(frame, "x", "y").predict(
            frame
        )


class Quadratic(outcomes.GaussianProcess):
    """Parametric g, h and λ, with a scale of its own to learn."""

    def first_stage(self, rows):
        return outcomes.Normal.first_stage(self, rows)

    def response(self, rows):
        scale = pyro.sample("scale", dist.HalfCauchy(1.0))
        weights = pyro.sample("powers", dist.Normal(0.0, scale).expand([2]).to_event(1))
        return lambda x: weights[0] * x + weights[1] * x**2 * rows.column("w")

    def confounding(self, rows):
        return outcomes.Normal.confounding(self, rows)


def test_each_function_is_overridden_by_one_method(quick, tmp_path):
    z, w, u, noise = np.random.default_rng(0).normal(size=(4, 1500))
    frame = pd.DataFrame({"x": z + u, "z": z, "w": w})
    frame["y"] = 2 * frame["x"] - frame["x"] ** 2 * w + u + 0.3 * noise
    fit, new = quick(outcome_model=Quadratic()).fit(frame, "x", "y", **DECLARED), frame[:30]
    expected = 2 * new["x"] - new["x"] ** 2 * new["w"]
    np.testing.assert_allclose(fit.predict(new)["estimate"], expected, atol=0.3)
    assert not len(fit._record.surface.basis.terms)
    assert fit.effect().method == "Anderson-Rubin"
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(load(tmp_path / "fit").predict(new), fit.predict(new))


def test_a_known_threshold_gets_a_sharp_jump(quick, tmp_path):
    z, u, noise = np.random.default_rng(0).normal(size=(3, 1500))
    frame = pd.DataFrame({"x": z + u, "y": np.sin(z + u) + (z + u >= 1) + u + 0.3 * noise, "z": z})
    fit = quick(outcome_model=ThresholdResponse(1.0)).fit(frame, "x", "y", **DECLARED)
    assert np.diff(fit.response([0.999, 1.001])["estimate"]) == pytest.approx(1, abs=0.2)
    fit.report(tmp_path / "report.html")
    assert "ThresholdResponse(threshold=1.0)" in (tmp_path / "report.html").read_text()


class Exponential(outcomes.GaussianProcess):
    def response(self, rows):
        rate = pyro.sample("rate", dist.Normal(0.0, 1.0))
        return lambda x: (rate * x).exp()


class Positive(outcomes.GaussianProcess):
    def response(self, rows):
        slope = pyro.sample("rising", dist.HalfNormal(1.0))
        return lambda x: slope * x


@pytest.mark.parametrize(
    ("model", "fault"), [(Exponential(), "not that sum"), (Positive(), "'rising' enters it")]
)
def test_a_response_whose_weights_cannot_be_integrated_out_is_refused(quick, model, fault):
    with pytest.raises(InputError, match=fault):
        quick(outcome_model=model).fit(table(), "x", "y", **DECLARED)


def test_of_hundreds_of_controls_the_response_reads_those_that_matter(bare):
    rng = np.random.default_rng(0)
    frame = table(6, 1500).join(pd.DataFrame(rng.normal(size=(1500, 620))).add_prefix("idle"))
    fit = bare(frame.assign(y=frame["y"] + frame["w"] + frame["idle7"]))
    error = fit.predict(frame)["estimate"] - truth(frame) - frame["w"] - frame["idle7"]
    assert len(fit._record.surface.inputs.features) < 10
    assert np.mean(error**2) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_curve_that_dwarfs_the_noise_is_not_shared_out_among_the_controls(quick, seed):
    rng = np.random.default_rng(seed)
    (z, u, noise), w = rng.normal(size=(3, 2500)), rng.normal(size=(3, 2500))
    x, grid = z + 2.5 * w.sum(axis=0) + u, np.linspace(-6, 6, 7)
    frame = pd.DataFrame(w.T).add_prefix("w").assign(x=x, y=np.exp(x / 2) + u + noise, z=z)
    found = quick().fit(frame, "x", "y", **DECLARED).response(grid)
    np.testing.assert_allclose(found["estimate"], np.exp(grid / 2), atol=1.0)


def test_bins_with_nearly_the_same_mean_keep_their_own_curves(quick, tmp_path):
    rng = np.random.default_rng(0)
    z, w, hidden = rng.normal(size=(3, 600))
    frame = pd.DataFrame({"z": z, "w": 10 + w / 100, "x": z + hidden})
    frame["y"] = rng.normal(frame["x"] * (1 + w) + hidden)
    quick(epochs=1).fit(frame, "x", "y", instruments="z").save(tmp_path / "fit")
    curves = load(tmp_path / "fit").findings.response_by
    means = [float(label.removeprefix("about ")) for label in curves.index.unique("w")]
    assert means == pytest.approx([9.99, 10, 10.01], abs=0.004)
