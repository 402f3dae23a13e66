"""The answer without each unit against fresh screenings, and the unit that it hangs on."""

import numpy as np
import pandas as pd
import pytest

from experiments.declared.designs import DESIGNS, confounded
from pyro_cocoiv import screen


def even(seed=0, rows=120):
    rng = np.random.default_rng(seed)
    z, z2, z3, w = rng.normal(size=(4, rows))
    frame = confounded(rng, z + 0.3 * z2 + w, w, z=z, z2=z2, z3=z3, w=w, x2=rng.normal(z3))
    town = [f"town{k % 15}" for k in range(rows)]
    return frame.assign(town=town, weight=rng.uniform(0.5, 2, rows), year=np.arange(rows) % 4)


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"cluster": "town", "weights": "weight", "absorb": "year"},
        {"cluster": "town", "treatment": ["x2", "x"]},
    ],
    ids=["rows", "clusters", "two treatments"],
)
@pytest.mark.parametrize(("using", "controls"), [("linear", ["w"]), ("both", [])])
def test_it_equals_screening_without_each_unit(design, using, controls):
    frame = even().rename(index="case{}".format)
    question = {"treatment": "x", "outcome": "y", "instruments": ["z", "z2", "z3"]}
    question |= {"controls": controls, **design}
    answer = screen(frame, **question)
    table = answer.leave_one_out(using=using, treatment="x")
    labels = frame["town"] if design else frame.index
    assert sorted(table.index) == sorted(set(labels))
    assert table["rows"].sum() == len(frame)
    for label, row in table.head(5).iterrows():
        effect = screen(frame[labels != label], **question).effect(using=using, treatment="x")
        # A fresh default sets its blocks' scales again, and the table holds them.
        allowed = 1e-8 if using == "linear" else 0.1 * effect.std_error
        assert row["estimate"] == pytest.approx(effect.estimate, abs=allowed)
        assert row["first_stage_f"] == pytest.approx(effect.first_stage_f)


def test_rows_that_are_not_refitted_follow_the_closed_form():
    frame, question = even(rows=700), {"instruments": "z", "controls": "w"}
    table = screen(frame, "x", "y", **question).leave_one_out(using="linear")
    assert table["refitted"].sum() == 500
    whole = screen(frame, "x", "y", **question).effect(using="linear")
    for label, row in table[~table["refitted"]].head(4).iterrows():
        effect = screen(frame.drop(label), "x", "y", **question).effect(using="linear")
        shift = effect.estimate - whole.estimate
        assert row["estimate"] - whole.estimate == pytest.approx(shift, rel=0.05)
        assert row["first_stage_f"] == pytest.approx(effect.first_stage_f, rel=0.002)


class TestWhatItHangsOn:
    @pytest.fixture
    def cities(self):
        """The first stage is all in one city."""
        rng = np.random.default_rng(0)
        z = np.append(12, rng.normal(size=99))
        frame = confounded(rng, 12.0 * (z == 12), 0.0, z=z)
        return frame.set_axis(pd.Index(["Gotham", *map(str, range(99))], name="city"))

    def test_a_row_is_named_in_the_summary_and_never_in_a_report(self, cities, tmp_path):
        answer = screen(cities, "x", "y", instruments="z")
        without = screen(cities.drop("Gotham"), "x", "y", instruments="z").effect()
        assert "The answer hangs on one row (city Gotham)." in words(answer.summary())
        assert answer.to_dict()["hangs_on"]["first_stage_f"] == pytest.approx(without.first_stage_f)
        answer.report(tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text()
        assert "The answer hangs on one row." in page
        assert "Gotham" not in page

    def test_a_cluster_that_moves_the_estimate_is_named(self):
        frame = even(rows=600)
        frame["y"] += 15 * frame["z"] * (frame["town"] == "town7")
        answer = screen(frame, "x", "y", instruments="z", controls="w", cluster="town")
        assert "hangs on one cluster (town town7)" in words(answer.summary())
        assert answer.findings.hangs_on.estimate == pytest.approx(1, abs=0.2)

    @pytest.mark.parametrize("design", ["missing_control", "clusters/100", "uneven_compliance"])
    def test_even_tables_name_none(self, design):
        for seed in range(5):
            answer = screen(**DESIGNS[design](np.random.default_rng(seed)).question)
            assert "hangs on" not in answer.summary()
