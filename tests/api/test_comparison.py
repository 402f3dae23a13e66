import os

import numpy as np
import pandas as pd
import pytest
from pyro.infer.autoguide import AutoDelta

from guides.full_rank import FullRankGuide
from guides.linear_image import PixelGuide
from models.effect_by_group import EffectByGroup
from pyro_cocoiv import CoCoIV, Guide, ImageGuide, InputError, compare, outcomes


def test_a_failed_fit_is_a_row_and_loses_no_other(quick, mixed_table):
    class Broken(Guide):
        def z_dist(self, inputs):
            raise ZeroDivisionError("my bug")

    guides = [Guide, Broken, FullRankGuide]
    table = compare(
        mixed_table, "x", "y", guides=guides, seeds=[0, 1], estimator=quick(), truth=2, jobs=1
    )
    assert table[["guide", "seed"]].to_numpy().tolist() == [
        [g.__name__, s] for g in guides for s in (0, 1)
    ]
    failed = table["guide"] == "Broken"
    assert table["failure"][failed].str.startswith("ZeroDivisionError: my bug").all()
    scores = [
        "elbo",
        "log_likelihood",
        "treatment_from_z",
        "mutual_information",
        "pareto_k",
        "seconds",
    ]
    assert table.loc[~failed, scores].notna().all(axis=None)
    assert (table["error"][~failed] < 0.2).all()
    assert (table["first_stage_f"][~failed] > 30).all()


@pytest.mark.slow
def test_processes_match_serial_runs_and_survive_a_crash(quick, mixed_table):
    class Fatal(Guide):
        def z_dist(self, inputs):
            os._exit(1)

    serial = compare(mixed_table, "x", "y", estimator=quick(), jobs=1)
    parallel = compare(mixed_table, "x", "y", guides=[Fatal, Guide], estimator=quick(), jobs=2)
    assert parallel["failure"][0] == "Its process died."
    numbers = ["estimate", "elbo", "log_likelihood"]
    pd.testing.assert_frame_equal(
        parallel[numbers][1:].reset_index(drop=True), serial[numbers], rtol=1e-3
    )


def test_bad_input_is_one_error(mixed_table):
    with pytest.raises(InputError, match="no column 'why'"):
        compare(mixed_table, "x", "why")


def test_a_collapsed_table_is_compared_as_the_rows_that_it_stands_for(quick, mixed_table):
    counts = mixed_table.index % 4
    arguments = {"instruments": "offer", "estimator": quick(epochs=1), "jobs": 1}
    collapsed = compare(mixed_table.assign(n=counts), "x", "y", frequency="n", **arguments)
    expanded = compare(mixed_table.loc[mixed_table.index.repeat(counts)], "x", "y", **arguments)
    assert collapsed["failure"].isna().all()
    pd.testing.assert_frame_equal(*(t.drop(columns="seconds") for t in (collapsed, expanded)))


def test_runs_of_periods_are_held_out_whole(quick, mixed_table, monkeypatch):
    frame, trained_on, fit = pd.concat([mixed_table] * 6, ignore_index=True), [], CoCoIV.fit

    def recorded(estimator, rows, **arguments):
        trained_on.extend(rows["day"])
        return fit(estimator, rows, **arguments)

    monkeypatch.setattr(CoCoIV, "fit", recorded)
    arguments = {"instruments": "offer", "time": "day", "estimator": quick(epochs=1), "jobs": 1}
    table = compare(frame.assign(day=frame.index), "x", "y", **arguments)
    assert table["failure"].isna().all()
    held_out = np.setdiff1d(frame.index, trained_on)
    assert len(held_out) == pytest.approx(len(frame) / 5, rel=0.2)
    assert np.sum(np.diff(held_out) > 1) < 5


@pytest.mark.parametrize("design", [{"time": "n", "instruments": "offer"}, {"instruments": "id"}])
def test_a_study_that_trains_no_networks_is_refused(mixed_table, design):
    frame = pd.concat([mixed_table] * 6, ignore_index=True)
    frame = frame.assign(n=frame.index // 36, id=[f"judge {n % 601}" for n in frame.index])
    with pytest.raises(InputError, match="no networks to compare"):
        compare(frame, "x", "y", controls="income", **design)


@pytest.mark.slow
def test_outcome_models_and_kinds_of_inference_are_scored_against_nuts(
    quick, mixed_table, monkeypatch
):
    monkeypatch.setattr("pyro_cocoiv.outcomes.inference.guided._STEPS", 50)
    frame = mixed_table.drop(columns="age")
    models = [None, outcomes.Normal(), EffectByGroup("absent")]
    table = compare(
        frame,
        "x",
        "y",
        outcome_models=models,
        inferences=["laplace", AutoDelta],
        instruments="offer",
        estimator=quick(epochs=1),
        jobs=1,
    )
    default, laplace, point, *failed = table.to_dict("records")
    assert [row["inference"] for row in (laplace, point)] == ["laplace", "AutoDelta"]
    assert laplace["estimate"] == pytest.approx(default["estimate"], abs=0.01)
    assert (laplace["holds"], point["holds"]) == (True, False)
    assert (laplace["nuts_spread"], point["nuts_spread"]) == pytest.approx((1, 0), abs=0.12)
    assert laplace["worst_gap"] < 0.25 < 0.6 < point["worst_gap"]
    inputs = pd.get_dummies(frame.drop(columns="y"), dtype=float).astype(float)
    errors = frame["y"] - inputs @ np.linalg.lstsq(inputs, frame["y"], rcond=None)[0]
    entropy = np.log(2 * np.pi * np.e * errors.var()) / 2
    assert laplace["outcome_score"] == pytest.approx(-entropy, abs=0.06)
    assert ["no column 'absent'" in row["failure"] for row in failed] == [True, True]


def test_guides_for_pictures_can_be_compared(quick, mixed_table, monkeypatch):
    monkeypatch.setattr(ImageGuide, "steps", 30)
    pictures = [np.full((4, 4), value) for value in mixed_table["income"]]
    frame = mixed_table[["x", "y", "offer"]].assign(photo=pictures)
    arguments = {"instruments": "offer", "images": "photo", "estimator": quick(epochs=1), "jobs": 1}
    table = compare(frame, "x", "y", guides=[Guide, PixelGuide], truth=2, **arguments)
    assert table["failure"].isna().all()
    assert (table["error"] < 0.2).all()
    assert table["estimate"].nunique() == 2


def test_inferences_need_an_outcome_model(mixed_table):
    with pytest.raises(InputError, match="inferences needs outcome_models"):
        compare(mixed_table, "x", "y", inferences=["svi"])
