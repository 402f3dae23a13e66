"""Which arm is treated."""

import json

import numpy as np
import pandas as pd
import polars
import pyarrow
import pyreadstat
import pytest

from pyro_cocoiv import InputError, read_table, screen
from pyro_cocoiv.cli import main
from pyro_cocoiv.data.preparation import prepare, prepare_again

PLAIN = [("Yes", "No"), ("1. Yes", "2. No"), ("Ja", "Nein"), ("Yes, a grant", "No, nothing")]
TELLING = [
    ("treated", "untreated"),
    ("Drug", "Placebo"),
    ("Cash grant", "Control group"),
    ("enrolled", "not enrolled"),
    ("Smoker", "Non-smoker"),
    ("insured", "uninsured"),
    ("eligible", "ineligible"),
    ("Attended", "Didn't attend"),
    ("Intervention", "Standard"),
    ("Therapy", "Treatment as usual"),
    ("Pest control", "No treatment"),
    ("10 mg", "5 mg"),
]
SILENT = [
    ("No-till", "Plough"),
    ("No-till", "Till"),
    ("Intensive", "Standard"),
    ("Birth control", "Leaflet"),
    ("New treatment", "Treatment"),
    ("No sugar", "On a diet"),
    ("A", "B"),
]


def spelt(trial, arms):
    return trial["x"].map({1: arms[0], 0: arms[1]})


def assert_right(table, trial):
    study = prepare(table, "x", "y")
    np.testing.assert_array_equal(study.x, trial["x"])
    return study


def labelled(table, labels, folder, r):
    """The table through each format that has labels for codes."""
    for suffix in ("dta", "sav"):
        path = folder / f"table.{suffix}"
        getattr(pyreadstat, f"write_{suffix}")(table, path, variable_value_labels={"x": labels})
        yield read_table(path)
    named = r.vector(map(float, labels), names=labels.values())
    for attributes in ({"labels": named}, {"value.labels": named}):
        yield read_table(r.save(r.frame(table, x=r.vector(table["x"] * 1.0, **attributes))))


@pytest.mark.parametrize("arms", [*PLAIN, *TELLING, *SILENT, ("Control", "Treatment")], ids=str)
def test_codes_and_a_stated_order_outrank_words(trial, tmp_path, r, arms):
    ordered = trial.assign(x=pd.Categorical(spelt(trial, arms), arms[::-1], ordered=True))
    assert assert_right(ordered, trial).schema.treatment.arms == arms[::-1]
    assert_right(
        polars.from_pandas(ordered).cast({"x": str}).cast({"x": polars.Enum(arms[::-1])}), trial
    )
    for table in labelled(trial, {0: arms[1], 1: arms[0]}, tmp_path, r):
        assert_right(table, trial)


@pytest.mark.parametrize("arms", [*PLAIN, *TELLING], ids=str)
def test_words_decide_where_the_file_does_not_say(trial, tmp_path, r, arms):
    text = trial.assign(x=spelt(trial, arms))
    coded = labelled(trial.assign(x=2 - trial["x"]), dict(enumerate(arms, 1)), tmp_path, r)
    for table in (text, text.astype({"x": "category"}), polars.from_pandas(text), *coded):
        assert assert_right(table, trial).schema.treatment.arms == arms[::-1]


@pytest.mark.parametrize("arms", PLAIN, ids=str)
def test_yes_and_no_outrank_an_order(trial, arms):
    assert_right(trial.assign(x=pd.Categorical(spelt(trial, arms), arms, ordered=True)), trial)


@pytest.mark.parametrize("arms", SILENT, ids=str)
def test_the_alphabet_and_the_order_of_rows_decide_nothing(trial, tmp_path, r, arms):
    text = trial.assign(x=spelt(trial, arms))
    tables = [text, text.astype({"x": "category"})]
    for rows in (text, text.sort_values("x", ascending=False)):
        tables.append(polars.from_pandas(rows).cast({"x": polars.Categorical}))
        table = pyarrow.Table.from_pandas(rows)
        tables.append(table.set_column(0, "x", table["x"].dictionary_encode()))
    tables += labelled(trial.assign(x=2 - trial["x"]), dict(enumerate(arms, 1)), tmp_path, r)
    for table in tables:
        with pytest.raises(InputError, match=r"treatment 'x' is .* nothing says .*--treated"):
            prepare(table, "x", "y")
    with pytest.raises(InputError, match=r"outcome 'x' is .*--event"):
        prepare(text, "y", "x")


@pytest.mark.parametrize("arms", [("Intensive", "Standard"), ("No-till", "Conventional")], ids=str)
def test_a_category_need_not_be_ordered(trial, tmp_path, r, arms):
    table = trial.assign(x=pd.Categorical(spelt(trial, arms), arms[::-1]))
    table.to_parquet(tmp_path / "a.parquet")
    table.to_feather(tmp_path / "a.feather")
    factor = r.vector(trial["x"] + 1, levels=arms[::-1], class_=["factor"])
    files = tmp_path / "a.parquet", tmp_path / "a.feather", r.save(r.frame(trial, x=factor))
    for own in (table, pyarrow.Table.from_pandas(table), *map(read_table, files)):
        assert_right(own, trial)


def test_an_added_level_states_no_order(trial):
    arms = spelt(trial, ("Drug", "Placebo")).astype("category").cat.add_categories("(Missing)")
    assert_right(trial.assign(x=arms), trial)


def test_codes_in_front_of_labels_are_codes(trial):
    assert_right(trial.assign(x=spelt(trial, ("1. Control", "0. Treatment"))), trial)
    assert_right(trial.assign(x=pd.Categorical(spelt(trial, ("1", "0")), ["1", "0"])), trial)


def test_a_later_table_may_have_the_codes_or_the_labels(trial, tmp_path, r):
    arms = "Drug", "Placebo"
    coded = trial.assign(x=2 - trial["x"])
    for fitted, table, labels in [
        (trial.assign(x=spelt(trial, arms)), trial, {1: "Drug", 0: "Placebo"}),
        (coded, coded, dict(enumerate(arms, 1))),
    ]:
        study = prepare(fitted, "x", "y")
        for later in labelled(table, labels, tmp_path, r):
            np.testing.assert_array_equal(prepare_again(study, later).x, study.x)


def test_the_command_line_names_the_arms(trial, tmp_path, capsys):
    def run(path, *options):
        arguments = "--treatment", "x", "--outcome", "y", "--instruments", "z", "--json"
        code, printed = main(["screen", str(path), *arguments, *options]), capsys.readouterr()
        return printed.err if code else json.loads(printed.out)["estimate"]

    trial["y"] = (trial["y"] > 32) * 1
    expected = pytest.approx(screen(trial, "x", "y", instruments="z").effect().estimate)
    text = trial.assign(x=spelt(trial, "AB"), y=trial["y"].map({1: "cured", 0: "ill"}))
    text.to_csv(path := tmp_path / "a.csv", index=False)
    assert run(path, "--treated", "a", "--event", "cured") == expected
    assert "no value 'C'" in run(path, "--treated", "C")
    labels = {"x": {1: "Cash", 2: "Food"}}
    coded = trial.assign(x=2 - trial["x"])
    pyreadstat.write_sav(coded, path := tmp_path / "a.sav", variable_value_labels=labels)
    assert run(path, "--treated", "Cash") == expected
    assert "0 and 1" in run(path, "--event", "0")
