"""Periods, frequencies and the labels of clusters."""

import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import CoCoIV, InputError, load
from pyro_cocoiv.data.preparation import prepare, prepare_again
from pyro_cocoiv.storage.digests import digests_of


def panel(periods, units=1):
    z, w, u, v = np.random.default_rng(0).normal(size=(4, periods * units))
    unit, t = np.divmod(np.arange(periods * units), periods)
    table = pd.DataFrame({"x": z + u + v, "y": u + w, "z": z, "w": w, "t": 1990 + t})
    return table.assign(unit=unit, region=unit // 2, era=t // 4) if units > 1 else table


def study_of(table, **arguments):
    return prepare(table, "x", "y", **{"instruments": "z", "controls": "w"} | arguments)


@pytest.mark.parametrize(("periods", "runs"), [(6, 6), (40, 8), (500, 12), (8000, 30)])
def test_periods_are_cut_into_even_runs_in_any_row_order(periods, runs):
    table = panel(periods)
    clusters = study_of(table, time="t").design.clusters
    assert (clusters.max() + 1, set(np.diff(clusters)) <= {0, 1}) == (runs, True)
    assert np.ptp(np.bincount(clusters)) <= 1
    shuffled = study_of(table.sample(frac=1, random_state=0), time="t")
    np.testing.assert_array_equal(shuffled.design.clusters, clusters[shuffled.index])


DAYS = pd.date_range("2020-01-20", periods=40)
WORDS = [f"wave {k}" for k in range(40)]


@pytest.mark.parametrize(
    ("periods", "first"),
    [
        (1990.0 + np.arange(40), "1990 to 1994"),
        (np.arange(40) ** 3, "0 to 64"),
        (pd.Categorical(np.arange(40).astype(str)), "0 to 4"),
        (DAYS, "2020-01-20 to 2020-01-24"),
        (DAYS.strftime("%d/%m/%Y"), "20/01/2020 to 24/01/2020"),
        (pd.period_range("2020", periods=40, freq="Q"), "2020Q1 to 2021Q1"),
        ([f"{2020 + k // 12}m{k % 12 + 1}" for k in range(40)], "2020m1 to 2020m5"),
        (pd.period_range("2020", periods=40, freq="M").astype(str), "2020-01 to 2020-05"),
        (pd.Categorical(WORDS, WORDS, ordered=True), "wave 0 to wave 4"),
    ],
)
def test_periods_of_any_type_keep_their_order_and_spelling(periods, first):
    study = study_of(panel(40).assign(t=periods)[::-1], time="t")
    np.testing.assert_array_equal(study.design.clusters, np.arange(40)[::-1] // 5)
    assert (study.cluster_labels[0], study.cluster_labels.name) == (first, "t")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ("t",)),
        ({"absorb": ["t", "era"]}, ("t",)),
        ({"absorb": ["region", "t", "unit"]}, ("unit", "t")),
        ({"absorb": "unit", "cluster": "region"}, ("region", "t")),
    ],
)
def test_a_panel_is_clustered_by_its_units_too(arguments, expected):
    table = panel(16, 12)
    study = study_of(table, time="t", **arguments)
    assert study.grouping.clustered_by == expected
    counts = sorted([8, *(table[name].nunique() for name in expected[:-1])])
    for design in (study.design, prepare_again(study, table).design):
        assert [way.units for way in design.ways] == counts


def test_time_is_a_covariate_only_if_named():
    assert "t" not in study_of(panel(40), time="t", controls=None).covariates
    assert "t" in study_of(panel(40), time="t", controls=["w", "t"]).schema.names


@pytest.mark.parametrize(
    ("message", "periods", "arguments"),
    [
        ("'t' has no period in 1 of", [None, *range(39)], {}),
        ("'t' has no period in 1 of", [pd.NaT, *DAYS[1:]], {}),
        ("'t' has no period in 1 of", pd.Categorical([None, *WORDS[1:]], ordered=True), {}),
        ("'t' has labels with no order", WORDS, {}),
        ("by t leaves one cluster", 1990, {}),
        ("'t' is a way of clustering.*unit, region", 1990, {"cluster": ["unit", "region"]}),
        ("'y' cannot be both", 1990, {"time": "y"}),
    ],
)
def test_bad_periods_are_refused_by_name(message, periods, arguments):
    with pytest.raises(InputError, match=message):
        study_of(panel(10, 4).assign(t=periods), **{"time": "t"} | arguments)


def test_cluster_labels_are_the_users_for_the_first_way():
    table = panel(16, 12).assign(region=lambda t: "Region " + (9 - t["region"]).astype(str))
    study = study_of(table, cluster=["unit", "region"])
    assert list(study.cluster_labels[study.design.clusters]) == list(table["region"])
    assert study.cluster_labels.name == "region"
    assert study.subset(np.arange(50)).cluster_labels is study_of(table).cluster_labels is None


@pytest.mark.parametrize(
    "arguments", [{}, {"weights": "wt", "cluster": "region", "absorb": "unit", "time": "t"}]
)
def test_frequencies_give_the_expanded_table(arguments):
    table = panel(10, 6).assign(n=np.arange(60) % 4, wt=1 + np.arange(60) % 3).rename(index=str)
    table.loc["0", "w"], table.loc["3", "y"] = np.inf, np.nan
    expected = study_of(table.loc[table.index.repeat(table["n"])], **arguments)
    study, fold = study_of(table, frequency="n", **arguments), np.zeros(1)
    assert study.schema == expected.schema
    for made in (study, prepare_again(study, table)):
        assert digests_of(made, fold) == digests_of(expected, fold)
        assert made.index.equals(expected.index)
        assert made.dropped == {"frequency zero": 15, "no treatment or outcome": 3}


def test_eight_cells_are_a_table():
    cells = pd.DataFrame(list(np.ndindex(2, 2, 2)), columns=["z", "x", "y"])
    cells["n"] = [74, 115, 5, 9, 34, 23, 12, 96]
    study = prepare(cells, "x", "y", frequency="n")
    assert (study.rows, study.covariates) == (368, ("z",))


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (np.nan, "row 3 has no value"),
        (-1, "row 3 has -1"),
        (1.5, "row 3 has 1.5"),
        (1e15, "adds up to"),
        ("many", "row 3"),
    ],
)
def test_bad_frequencies_are_refused_by_name(count, message):
    with pytest.raises(InputError, match=f"'n'.*{message}"):
        study_of(panel(40).assign(n=[1, 2, count, *[3] * 37]), frequency="n")


def test_a_saved_fit_keeps_its_design_and_only_with_the_rows_its_labels(tmp_path):
    table = panel(16, 6).assign(n=1 + np.arange(96) % 3)
    design = {"time": "t", "absorb": "unit", "frequency": "n"}
    estimator = CoCoIV(epochs=1, progress=False)
    fit = estimator.fit(table, "x", "y", instruments="z", controls="w", **design)
    fit.save(tmp_path / "rows", rows=True)
    fit.save(tmp_path / "bare")
    for loaded in (load(tmp_path / "rows"), load(tmp_path / "bare", frame=table)):
        assert loaded.study.grouping == fit.study.grouping
        pd.testing.assert_index_equal(loaded.study.cluster_labels, fit.study.cluster_labels)
        assert loaded.instruments(table).index.equals(table.index)
