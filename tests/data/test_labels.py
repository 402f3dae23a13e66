"""Which codes are missing, and what else a file's labels say."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from pyro_cocoiv import InputError, load, read_table, screen
from pyro_cocoiv.data.labels import means_no_answer
from pyro_cocoiv.data.preparation import prepare


@pytest.fixture(params=["write_dta", "write_sav"])
def labelled(request, tmp_path):
    """Saves a table with value labels, and reads it back."""

    def through_file(frame, labels, **options):
        path = tmp_path / f"table.{request.param[-3:]}"
        getattr(pyreadstat, request.param)(frame, path, variable_value_labels=labels)
        return read_table(path, **options)

    return through_file


def answer(frame, **options):
    return screen(frame, "x", "y", instruments="z", **options)


def estimate(frame, **options):
    return pytest.approx(answer(frame, **options).effect().estimate)


def test_the_summary_and_a_saved_fit_keep_the_labels(quick, trial, labelled, tmp_path):
    table = labelled(trial.assign(x=2 - trial["x"]), {"x": {1: "Yes", 2: "No"}})
    quick().fit(table, "x", "y", instruments="z").save(tmp_path / "fit")
    fit = load(tmp_path / "fit", frame=table)
    assert "x = Yes counts as treated, against No." in fit.summary()
    assert fit.summary().startswith("Effect of x (Yes against No) on y")
    assert "x = Yes, against No, raises y" in " ".join(fit.summary().split())
    assert (fit.effect().estimate, fit.to_dict()["today"]) == (estimate(trial), None)


@pytest.mark.parametrize("column", ["x", "y", "w"])
def test_a_code_labelled_as_missing_is_a_gap(trial, labelled, column):
    trial["w"] = trial["w"].round()
    gaps = trial.index % 10 == 0
    table = labelled(
        trial.assign(**{column: trial[column].mask(gaps, -9)}), {column: {-9: "Refused"}}
    )
    found = answer(table)
    assert found.effect().estimate == estimate(trial.assign(**{column: trial[column].mask(gaps)}))
    assert f"Taken as missing: {column} = -9 (Refused)." in found.summary()


def test_values_that_a_file_marks_as_missing_are_gaps(trial, tmp_path):
    coded = trial.assign(y=trial["y"].mask(trial.index < 40, 998))
    pyreadstat.write_sav(coded, tmp_path / "a.sav", missing_ranges={"y": [{"lo": 990, "hi": 999}]})
    tagged = trial.assign(y=trial["y"].astype(object).mask(trial.index < 40, "a"))
    pyreadstat.write_dta(tagged, tmp_path / "a.dta", missing_user_values={"y": ["a"]})
    for name in ("a.sav", "a.dta"):
        assert answer(read_table(tmp_path / name)).effect().estimate == estimate(trial[40:])


@pytest.mark.parametrize(
    "text", ["Don't know", "DK/NA", "-8. Not asked", "N/A", "Refused or missing"]
)
def test_labels_that_mean_no_answer(text):
    assert means_no_answer(text)


@pytest.mark.parametrize("text", ["No", "None", "Refused treatment", "Missing teeth", "Nairobi"])
def test_labels_that_are_answers(text):
    assert not means_no_answer(text)


def test_an_unclear_code_is_named_and_the_user_decides(trial, labelled):
    coded, labels = trial.assign(y=trial["y"].mask(trial.index < 40, 97)), {"y": {97: "Filter"}}
    with pytest.raises(
        InputError, match=r"code 97, labelled 'Filter'.*--missing y=97.*--numeric y"
    ):
        answer(labelled(coded, labels))
    assert answer(labelled(coded, labels), missing={"y": 97}).effect().estimate == estimate(
        trial[40:]
    )
    assert answer(labelled(coded, labels, numeric=["y"])).effect().estimate == estimate(coded)


def test_a_third_code_that_is_missing_leaves_two_labelled_arms(trial, labelled):
    coded = trial.assign(x=(2 - trial["x"]).mask(trial.index < 40, 9))
    table = labelled(coded, {"x": {1: "Yes", 2: "No", 9: "Break-off"}})
    with pytest.raises(InputError, match="code 9, labelled 'Break-off'"):
        answer(table)
    assert answer(table, missing=9).effect().estimate == estimate(trial[40:])
    text = trial["x"].map({1: "Yes", 0: "No"}).mask(trial.index < 40, "Don't know")
    assert answer(trial.assign(x=text)).effect().estimate == estimate(trial[40:])


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (range(1, 8), {1: "Not at all", 7: "Completely"}),
        (range(-3, 4), {-3: "Against", 3: "For"}),
        ([0, 20, 30, 40], {0: "Nothing"}),
        ([1, 2, 3, 90], {90: "90 or more"}),
    ],
)
def test_a_scale_with_labelled_ends_stays_a_quantity(trial, labelled, values, labels):
    trial["v"] = np.random.default_rng(1).choice(values, len(trial))
    study = prepare(labelled(trial, {"v": labels}), "x", "y")
    np.testing.assert_allclose(study.d, prepare(trial, "x", "y").d)


def test_missing_takes_codes_for_one_column_or_for_all(quick, trial):
    gaps = trial.index % 10 == 0
    coded = trial.assign(
        y=trial["y"].mask(gaps, -9), w=trial["w"].astype(object).mask(gaps[::-1], "?")
    )
    clean = trial.assign(y=trial["y"].mask(gaps), w=trial["w"].mask(gaps[::-1]))
    for missing in ([-9, "?"], {"y": "-9", "w": ["?"]}):
        fit = quick().fit(coded, "x", "y", instruments="z", missing=missing)
        assert fit.effect().estimate == estimate(clean)
        pd.testing.assert_frame_equal(fit.instruments(coded), fit.instruments(clean))
    assert (coded["y"] == -9).any()
    with pytest.raises(InputError, match="no column 'wage'"):
        answer(coded, missing={"wage": -9})


def test_several_arms_or_treatments_are_refused_for_what_they_are(trial, labelled):
    trial["x"] += trial["x"] * (trial.index % 2)
    arms = {0: "Control", 1: "Cash", 2: "Training"}
    for table in (
        labelled(trial, {"x": arms}),
        trial.replace({"x": arms}),
        trial.astype({"x": "category"}),
    ):
        with pytest.raises(InputError, match=r"3 labels.*over two arms are not supported"):
            answer(table)
    doses = {0: "0 mg", 1: "1 mg", 2: "2 mg"}
    for table in (labelled(trial, {"x": doses}), labelled(trial, {"x": arms}, numeric=["x"])):
        assert answer(table).effect().estimate == estimate(trial)
    with pytest.raises(InputError, match=r"Several treatments \(x, w\) need declared instruments"):
        screen(trial, ["x", "w"], "y")


def test_a_file_that_r_wrote():
    """``survey.R``, beside this file, made it."""
    path = Path(__file__).with_name("survey.RData")
    with pytest.raises(InputError, match=r"Choose a data frame.*codes, survey"):
        read_table(path)
    table = read_table(path, sheet="survey")
    assert table["took_part"].tolist() == ["Yes", "No", "Yes", "No"]
    np.testing.assert_array_equal(table["income"].astype(float), [10, np.nan, np.nan, 40])
    assert table["id"].tolist()[:3] == [2**53 + 1, 2**53 + 2, 2**53 + 3]
    assert table["day"][0] == pd.Timestamp("2024-01-31")
    assert list(table["region"].cat.categories) == ["nord", "süd"]
