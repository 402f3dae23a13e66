import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

from experiments.declared.designs import confounded
from experiments.heterogeneity import __main__ as study
from experiments.heterogeneity.designs import GROUPED, SMOOTH
from experiments.heterogeneity.studies import by_group, conditional
from pyro_cocoiv import InputError, plots, screen


@pytest.fixture(scope="module")
def wave():
    truth = SMOOTH["wave"](np.random.default_rng(200))
    return truth, screen(truth.frame, "x", "y", instruments="z")


def test_a_weak_group_gets_a_valid_interval_and_does_not_upset_the_test():
    draws = pd.DataFrame(by_group("one_weak/equal", seed) for seed in range(200, 260))
    assert draws.filter(like="covered").mean().min() >= 0.87
    assert draws["rejected"].mean() <= 0.13
    frame = GROUPED["one_weak/equal"](np.random.default_rng(200)).frame
    table = screen(frame, "x", "y", instruments="z").effect_by("group")
    lengths = table["upper"] - table["lower"]
    assert lengths[0] > 3 * lengths[[1, 2]].max()
    assert list(table.index) == [0, 1, 2]


def test_groups_intervals_hold_under_many_weak_judges():
    def covered(seed):
        rng, judge = np.random.default_rng(seed), np.arange(1500) // 15
        columns = {"z": pd.Categorical(judge), "half": np.arange(1500) % 2}
        frame = confounded(rng, 0.1 * rng.normal(size=100)[judge], 0.0, **columns)
        table = screen(frame, "x", "y", instruments="z").effect_by("half")
        return (table["lower"] < 1) & (table["upper"] > 1)

    assert np.mean([covered(seed) for seed in range(15)]) >= 0.8


def test_the_test_of_equality_is_walds_where_the_instrument_is_strong():
    frame = GROUPED["uneven_compliance/equal"](np.random.default_rng(201)).frame
    table = screen(frame, "x", "y", instruments="z").effect_by("group")
    score = np.ptp(table["estimate"]) / np.hypot(*table["std_error"])
    assert table["p_equal"].iloc[0] == pytest.approx(2 * stats.norm.sf(score), abs=0.02)
    assert by_group("uneven_compliance", 201)["rejected"]


def test_bins_are_quantiles_and_a_column_outside_the_fit_needs_its_table(wave):
    frame, answer = wave[0].frame, wave[1]
    binned = answer.effect_by("w", bins=4)
    extended = frame.assign(quarter=pd.qcut(frame["w"], 4, list("DCBA"))).set_axis([7] * len(frame))
    given = answer.effect_by("quarter", frame=extended)
    assert list(given.index) == list("DCBA")
    np.testing.assert_allclose(given["estimate"], binned["estimate"])
    with pytest.raises(InputError, match="pass frame="):
        answer.effect_by("quarter")
    with pytest.raises(InputError, match="same order"):
        answer.effect_by("quarter", frame=extended[::-1])


def test_gaps_and_groups_with_no_estimate_keep_their_rows(wave):
    frame, answer = wave[0].frame, wave[1]
    kind = np.select([frame.index < 5, frame.index < 500], ["rare", None], "usual")
    table = answer.effect_by("kind", frame=frame.assign(kind=kind))
    assert table["rows"].to_dict() == {"rare": 5, "usual": 3500, "(missing)": 495}
    assert table.loc["rare", ["lower", "upper", "method"]].tolist() == [
        -np.inf,
        np.inf,
        "no estimate",
    ]
    assert "rare" in answer.summary(by=table)


@pytest.mark.parametrize("column", ["x", "y", "z"])
def test_only_controls_can_sort_the_rows(wave, column):
    for method in (wave[1].effect_by, wave[1].conditional_effect):
        with pytest.raises(InputError, match="choose a control"):
            method(column)


def test_a_smooth_effect_follows_a_wave_and_claims_nothing_beyond_the_data(wave):
    effect = wave[1].conditional_effect(["w", "other"])
    band = effect.along("w")
    assert np.abs(band["estimate"] - 1 - np.sin(1.5 * band.index.to_numpy())).mean() < 0.1
    assert np.abs(effect.along("other")["estimate"] - 1).mean() < 0.15
    assert effect.p_value < 1e-6
    new = effect.predict(pd.DataFrame({"other": 0.0, "w": [1.0, 5.0]}, ["inside", "beyond"]))
    assert new.loc["inside", "lower"] < 1 + np.sin(1.5) < new.loc["inside", "upper"] < 2.4
    assert new.loc["beyond", ["lower", "upper"]].tolist() == [-np.inf, np.inf]


def test_it_beats_the_raw_instrument_where_the_first_stage_bends():
    record = conditional("line/bent_first_stage", 200)
    assert record["error"] < min(0.1, record["econml_degree_1"] / 2)


def test_fixed_effects_do_not_flatten_it():
    records = pd.DataFrame(conditional("panel", seed) for seed in range(200, 203))
    assert records["error"].mean() < 0.17
    assert records["covered"].mean() > 0.7


def test_units_and_column_order_do_not_matter(wave):
    frame, answer = wave[0].frame, wave[1]
    other = frame.assign(w=100 * frame["w"] + 5, y=frame["y"] * 3).iloc[:, ::-1]
    scaled = screen(other, "x", "y", instruments="z")
    for table in (lambda own: own.effect_by("w"), lambda own: own.conditional_effect("w").along()):
        np.testing.assert_allclose(table(scaled).iloc[:, :3], 3 * table(answer).iloc[:, :3], 1e-5)


def test_the_plots_draw_the_tables(wave):
    answer = wave[1]
    effect = answer.conditional_effect("w")
    (line,) = plots.conditional_effect(effect).lines
    np.testing.assert_allclose(line.get_ydata(), effect.along()["estimate"])
    labels = [own.get_text() for own in plots.effect_by(answer, "w").get_yticklabels()]
    assert labels == list(answer.effect_by("w").index)
    grid, density = plots.density(answer).lines[0].get_data()
    assert density.sum() * (grid[1] - grid[0]) == pytest.approx(1, abs=0.01)
    pyplot.close("all")


def test_the_study_writes_its_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(study, "SMOOTH", ["panel"])
    folders = ["--runs", str(tmp_path), "--results", str(tmp_path)]
    study.main(["--draws", "1", "--smooth-draws", "1", "--jobs", "1", *folders])
    assert list(pd.read_csv(tmp_path / "heterogeneity/groups.csv")["design"]) == list(GROUPED)
