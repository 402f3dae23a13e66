"""Several treatments, frequencies, time and doubted instruments, and what must not matter."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pyfixest
import pytest
from linearmodels.iv import IV2SLS
from matplotlib.figure import Figure

from experiments.declared.designs import DESIGNS, confounded
from pyro_cocoiv import InputError, Priors, plots, screen, side_by_side

TREATMENTS, INSTRUMENTS = ["x", "x2"], ["z", "z2", "z3"]


def words(answer):
    return " ".join(answer.summary().split())


def numbers(effect):
    return effect.estimate, effect.std_error, *effect.interval, effect.first_stage_f


@pytest.fixture(scope="module")
def frame():
    """Effects of 1 and −2. A curve in w is in an instrument and the outcome, and one in z in x."""
    rng = np.random.default_rng(0)
    z2, z3, w, age, u = rng.normal(size=(5, 900))
    z = rng.normal(0.5 * w**2)
    x = rng.normal(0.7 * z + 0.4 * z3**2 + w + u)
    x2 = rng.normal(0.3 * z + 0.7 * z2 + 0.3 * z3 - u)
    y = rng.normal(x - 2 * x2 + 0.5 * w**2 + age + u)
    columns = {"x": x, "x2": x2, "y": y, "z": z, "z2": z2, "z3": z3, "w": w, "age": age}
    design = {"g": rng.integers(60, size=900), "weight": rng.uniform(0.5, 2, 900)}
    return pd.DataFrame(columns | design | {"year": rng.integers(5, size=900)})


def ask(frame, treatment=TREATMENTS, **changes):
    question = {"instruments": INSTRUMENTS, "controls": ["w", "age"]} | changes
    return screen(frame, treatment, "y", **question)


class TestSeveralTreatments:
    @pytest.fixture(scope="class")
    @classmethod
    def answer(cls, frame):
        return ask(frame)

    @pytest.mark.parametrize("design", [{}, {"cluster": "g", "weights": "weight"}], ids=str)
    def test_the_textbook_model_is_linearmodels(self, frame, design):
        answer, controls = ask(frame, **design), frame[["w", "age"]].assign(**{"(intercept)": 1})
        parts = frame["y"], controls, frame[TREATMENTS], frame[INSTRUMENTS]
        errors = {"cov_type": "clustered", "clusters": frame["g"]} if design else {}
        model = IV2SLS(*parts, weights=frame["weight"] if design else None)
        expected, table = model.fit(debiased=True, **errors), answer.coefficients()
        np.testing.assert_allclose(table["estimate"], expected.params[table.index], 1e-8)
        np.testing.assert_allclose(table["std_error"], expected.std_errors[table.index], 1e-8)
        for name in TREATMENTS:
            effect = answer.effect(using="linear", treatment=name)
            assert numbers(effect)[:2] == pytest.approx(table.loc[name, ["estimate", "std_error"]])
            assert effect.interval == pytest.approx(tuple(table.loc[name, ["lower", "upper"]]))

    def test_the_first_stages_are_pyfixests(self, frame):
        table = ask(frame, cluster="g", absorb="year").first_stage()
        for name in TREATMENTS:
            formula = f"{name} ~ z + z2 + z3 + w + age | year"
            expected, stage = pyfixest.feols(formula, frame, vcov={"CRV1": "g"}), table.loc[name]
            np.testing.assert_allclose(stage["estimate"], expected.coef()[stage.index], 1e-6)
            np.testing.assert_allclose(stage["std_error"], expected.se()[stage.index], 1e-6)

    def test_the_default_finds_both_effects_and_names_its_gap_from_the_textbook(self, answer):
        for name, truth in {"x": 1, "x2": -2}.items():
            effect = answer.effect(treatment=name)
            assert abs(effect.estimate - truth) < 3 * effect.std_error
        assert answer.effect(using="linear").interval[0] > 1
        assert "square of w" in answer.effect().reason.partition("mainly because of")[2]

    def test_every_output_has_each_treatment(self, answer, tmp_path):
        estimates = [answer.effect(treatment=name).estimate for name in TREATMENTS]
        data = json.loads(json.dumps(answer.to_dict(by="age"), allow_nan=False))["treatments"]
        assert [data[name]["estimate"] for name in TREATMENTS] == estimates
        assert data["x2"]["assumptions"] == data["x"]["assumptions"]
        groups = [group["estimate"] for group in data["x2"]["groups"]["age"].values()]
        assert groups == pytest.approx([-2] * 3, abs=0.5)
        table, second = side_by_side([answer]).frame, data["x2"]
        assert list(table.loc["Estimate"]) == estimates
        strengths = table.loc[["Conditional F", "Combined F"], "(1): x2"]
        assert list(strengths) == [second["first_stage_f"], second["pooled_f"]]
        curve = answer.response([0, 1], treatment="x2")["estimate"]
        assert curve[1] - curve[0] == pytest.approx(estimates[1])
        assert answer.sensitivity([0], treatment="x2")["estimate"].item() == estimates[1]
        answer.report(tmp_path / "report.html", level=0.9, by="age")
        for text in (words(answer), (tmp_path / "report.html").read_text()):
            assert "Effect of x on y" in text
            assert "Effect of x2 on y" in text
            assert text.count("Conditional means") == 1
            assert "Implied effect" not in text
            assert "each is the same for everyone" in text
        assert repr(answer) == "<Screening of 'y' on 'x', 'x2', 900 rows>"

    def test_plots_show_the_named_treatment(self, answer):
        effect = answer.effect(treatment="x2")
        for plot in (plots.effect, plots.density, partial(plots.effect_by, column="age")):
            ax = plot(answer, ax=Figure().subplots(), treatment="x2")
            assert ax.get_xlabel() == "effect of x2 on y"
            assert ax.get_xlim()[0] < effect.estimate < ax.get_xlim()[1] < 0
        ax = plots.response(answer, Figure().subplots(), treatment="x2")
        assert np.polyfit(*ax.lines[0].get_data(), 1)[0] == pytest.approx(effect.estimate)

    def test_the_reason_blames_the_treatment_that_is_not_moved(self, frame):
        noise = np.random.default_rng(1).normal(size=len(frame))
        given = np.column_stack([np.ones(len(frame)), frame[[*INSTRUMENTS, "w", "age"]]])
        noise -= given @ np.linalg.lstsq(given, noise, rcond=None)[0]
        effect = ask(frame.assign(x2=noise + 0.01 * frame["z2"])).effect(using="linear")
        assert effect.interval == (-np.inf, np.inf)
        assert "move x2 too little" in effect.reason

    def test_bad_requests_are_named(self, frame, answer):
        with pytest.raises(InputError, match="x2"):
            ask(frame, instruments="z")
        with pytest.raises(InputError, match="instruments"):
            ask(frame, instruments=None)
        with pytest.raises(InputError, match="must be one of x, x2, not 'w'"):
            answer.effect(treatment="w")
        with pytest.raises(InputError, match="dml takes one treatment"):
            answer.effect("dml")


@pytest.mark.parametrize("design", [{}, {"cluster": "g", "absorb": "year"}], ids=str)
def test_a_frequency_is_the_expanded_table(frame, design):
    table = frame.head(300).assign(count=np.arange(300) % 4)
    collapsed = ask(table, frequency="count", **design)
    expanded = ask(table.loc[table.index.repeat(table["count"])], **design)
    assert collapsed.findings.rows == table["count"].sum()
    for using in ("both", "linear"):
        assert numbers(collapsed.effect(using=using)) == pytest.approx(
            numbers(expanded.effect(using=using))
        )


def test_time_clusters_runs_of_periods_whatever_the_order_of_the_rows(frame):
    table = frame.head(400).assign(day=pd.date_range("2020-01-01", periods=400))
    runs = table.assign(run=np.arange(400) * 11 // 400)
    timed = ask(table.sample(frac=1, random_state=0), time="day")
    assert numbers(timed.effect()) == pytest.approx(numbers(ask(runs, cluster="run").effect()))
    assert timed.leave_one_out().index[0] == "2020-01-01 to 2020-02-06"


@pytest.mark.parametrize(("mean", "deviation"), [(0.0, 2.0), (3.0, 0.0), (-2.0, 1.0)])
@pytest.mark.parametrize("instruments", [["z"], ["z", "z2"]], ids=len)
def test_a_prior_on_a_direct_effect_is_the_local_to_zero_formula(instruments, mean, deviation):
    """Conley, Hansen and Rossi (2012): the estimate less A·μ, with variance V + A·Ω·Aᵀ."""
    rng = np.random.default_rng(0)
    z, z2 = rng.normal(size=(2, 4000))
    table = confounded(rng, z + z2, 0.0, z=0.1 * z, z2=z2).eval(f"y = 5 * y + {mean} * z")
    priors = Priors(exclusion={"z": (mean, deviation)})
    effect = screen(table, "x", "y", instruments=instruments, controls=[], priors=priors).effect()

    def slope(outcome):
        model = IV2SLS(outcome, np.ones(4000), table["x"], table[instruments])
        result = model.fit(debiased=True)
        return result.params["x"], result.std_errors["x"]

    (center, error), (loading, _) = slope(table["y"] - mean * table["z"]), slope(table["z"])
    spread = np.hypot(error, loading * deviation)
    assert effect.estimate == pytest.approx(center, abs=0.05 * error)
    assert effect.std_error == pytest.approx(spread, rel=0.01)
    assert np.ptp(effect.interval) == pytest.approx(2 * 1.96 * spread, rel=0.02)


def test_an_integer_instrument_that_may_be_ids_gets_a_note():
    table = DESIGNS["uneven_judges"](np.random.default_rng(0)).frame
    ids = table["z"].astype(int)
    dose, category, measured = (
        words(screen(table.assign(z=z), "x", "y", instruments="z"))
        for z in (ids, table["z"], ids + table["age"] ** 2)
    )
    assert "The instrument z was read as a dose" in dose
    assert "frame['z'].astype('category')" in dose
    assert "read as a dose" not in category + measured


class TestWhatDoesNotMatter:
    @pytest.fixture(
        scope="class",
        params=[
            {"treatment": "x", "controls": ["w", "age", "x2"], "instruments": ["z", "z3"]},
            {"cluster": "g", "weights": "weight", "absorb": "year"},
            {"treatment": "x", "instruments": ["z", "court"]},
        ],
        ids=["one treatment", "two in clusters", "category"],
    )
    @classmethod
    def case(cls, request, frame):
        table = frame.assign(court=pd.Categorical(frame["g"] % 12))
        answer = ask(table, **request.param)
        assert "control" in set(answer.findings.additions["kind"])
        return table, request.param, numbers(answer.effect())

    def test_the_seed(self, case):
        table, question, expected = case
        assert numbers(ask(table, **question, seed=7).effect()) == expected

    def test_the_order_and_labels_of_rows(self, case):
        table, question, expected = case
        shuffled = table.sample(frac=1, random_state=0).set_axis(["same"] * len(table))
        assert numbers(ask(shuffled, **question).effect()) == pytest.approx(expected)

    def test_the_order_and_names_of_columns_and_treatments(self, case):
        table, question, expected = case
        usual = {"treatment": TREATMENTS, "instruments": INSTRUMENTS, "controls": ["w", "age"]}
        names = {"w": "a", "age": "b", "z": "z9"}
        turned = {
            role: [names.get(name, name) for name in given[::-1]]
            if isinstance(given, list)
            else given
            for role, given in (usual | question).items()
        }
        answer = ask(table.iloc[:, ::-1].rename(columns=names), **turned)
        assert numbers(answer.effect(treatment="x")) == pytest.approx(expected)

    def test_units(self, case):
        table, question, expected = case
        scales = {"y": 1e4, "x": 100, "x2": -3, "z": -0.01, "z3": 50, "w": -7, "weight": 9}
        shifted = {name: table[name] * scale for name, scale in scales.items()}
        shifted |= {name: shifted[name] + 40 for name in ("y", "x", "z", "w")}
        effect = ask(table.assign(**shifted), **question).effect()
        assert np.divide(numbers(effect), [100] * 4 + [1]) == pytest.approx(expected)
