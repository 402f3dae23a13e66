"""LIML against other libraries, and UJIVE against refits without each row or cluster."""

import numpy as np
import pandas as pd
import pyfixest
import pytest
from ivmodels import KClass
from linearmodels.iv import IV2SLS, IVLIML

from experiments.declared.designs import confounded
from pyro_cocoiv import screen
from pyro_cocoiv.estimators import estimate

INSTRUMENTS = [f"z{k}" for k in range(12)]


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    z, w, judge = rng.normal(size=(240, 12)), rng.normal(size=240), np.arange(240) % 20
    pushed = 0.2 * z.sum(axis=1) + rng.normal(size=20)[judge] + w
    frame = confounded(
        rng, pushed, w, w=w, judge=pd.Categorical(judge), g=rng.integers(40, size=240)
    )
    frame[INSTRUMENTS] = z
    return frame.assign(one=1.0, weight=rng.uniform(0.5, 2, 240), x2=rng.normal(z[:, :3].sum(1)))


def columns(frame, instruments):
    return pd.get_dummies(frame[instruments], drop_first=True, dtype=float)


def left_out_instrument(frame, instruments, units, weights):
    """Each unit's prediction of x with the instruments, less that from the controls alone."""
    short = frame[["one", "w"]].to_numpy()
    long, x = np.hstack([short, columns(frame, instruments)]), frame["x"].to_numpy()
    instrument = np.zeros(len(frame))
    for unit in np.unique(units):
        out = units == unit
        root = np.sqrt(weights * ~out)
        for sign, given in ((1, long), (-1, short)):
            slopes = np.linalg.lstsq(given * root[:, None], x * root, rcond=None)[0]
            instrument[out] += sign * given[out] @ slopes
    return instrument


@pytest.mark.parametrize("instruments", [INSTRUMENTS, ["judge"], ["judge", "z0"]], ids=len)
@pytest.mark.parametrize("design", [{}, {"cluster": "g"}, {"weights": "weight"}], ids=str)
class TestAgainstOracles:
    @staticmethod
    def estimates(name, frame, instruments, design):
        """From the table, where a category is kept sparse, and from arrays."""
        answer = screen(frame, "x", "y", instruments=instruments, controls="w", **design)
        arrays = estimate(
            name,
            outcome=frame["y"],
            treatment=frame["x"],
            instruments=columns(frame, instruments),
            controls=frame["w"],
            clusters=frame.get(design.get("cluster")),
            weights=frame.get(design.get("weights")),
        )
        return answer.effect(name, using="linear"), arrays

    def test_liml_is_linearmodels(self, frame, instruments, design):
        parts = frame["y"], frame[["one", "w"]], frame["x"], columns(frame, instruments)
        errors = {"cov_type": "clustered", "clusters": frame["g"]} if "cluster" in design else {}
        model = IVLIML(*parts, weights=frame.get(design.get("weights")))
        expected = model.fit(debiased=True, **errors)
        for result in self.estimates("liml", frame, instruments, design):
            assert result.estimate == pytest.approx(expected.params["x"])
            assert result.std_error == pytest.approx(expected.std_errors["x"])

    def test_ujive_is_a_refit_without_each_unit(self, frame, instruments, design):
        units = np.asarray(frame["g"] if "cluster" in design else frame.index)
        weights = np.asarray(frame[design.get("weights", "one")])
        instrument = weights * left_out_instrument(frame, instruments, units, weights)
        y, x = (frame[name] - np.average(frame[name], weights=weights) for name in "yx")
        for result in self.estimates("ujive", frame, instruments, design):
            assert result.estimate == pytest.approx((instrument @ y) / (instrument @ x))


def test_liml_of_two_treatments_is_ivmodels(frame):
    answer = screen(frame, ["x", "x2"], "y", instruments=INSTRUMENTS, controls="w")
    x, z, w = (frame[names].to_numpy() for names in (["x", "x2"], INSTRUMENTS, ["w"]))
    expected = KClass(kappa="liml").fit(x, frame["y"].to_numpy(), z, C=w).coef_[:2]
    effects = [answer.effect("liml", using="linear", treatment=name) for name in ("x", "x2")]
    assert [effect.estimate for effect in effects] == pytest.approx(expected)


def test_with_no_curves_ujives_error_is_the_same_under_either_model(frame):
    answer = screen(frame, "x", "y", instruments=["judge"], controls=[])
    default, linear = (answer.effect("ujive", using=using) for using in ("both", "linear"))
    assert default.std_error == pytest.approx(linear.std_error)


def test_ujives_error_counts_what_strong_controls_leave_in_it():
    def t_ratio(seed):
        rng = np.random.default_rng(seed)
        z, w = rng.normal(size=(2, 120, 30))
        table = confounded(rng, 0.4 * z.sum(axis=1), 30 * w.sum(axis=1))
        given = {"outcome": table["y"], "treatment": table["x"], "instruments": z, "controls": w}
        result = estimate("ujive", **given)
        return (result.estimate - 1) / result.std_error

    assert np.mean(np.abs([t_ratio(seed) for seed in range(30)]) < 2) >= 0.85


class TestCodedInstrument:
    """Over 500 levels are kept as codes, and never as columns."""

    @pytest.fixture(scope="class")
    @classmethod
    def judges(cls):
        rng = np.random.default_rng(0)
        judge, w = np.arange(4160) % 520, rng.normal(size=4160)
        pushed = 0.5 * rng.normal(size=520)[judge] + w
        table = confounded(rng, pushed, w, w=w, z=pd.Categorical(judge), court=judge // 10)
        return table, screen(table, "x", "y", instruments="z", absorb="court")

    def test_its_textbook_model_is_pyfixests(self, judges):
        table, answer = judges
        assert answer.study.d.shape[1] == 2
        exact = {"fixef_tol": 1e-12}
        fitted = table["x"] - pyfixest.feols("x ~ w | z", table, **exact).resid()
        expected = pyfixest.feols(
            "y ~ w | court | x ~ fitted", table.assign(fitted=fitted), vcov="hetero", **exact
        )
        coefficients = answer.coefficients().loc[["x", "w"]]
        np.testing.assert_allclose(coefficients["estimate"], expected.coef()[["x", "w"]], 1e-6)
        np.testing.assert_allclose(coefficients["std_error"], expected.se()[["x", "w"]], 1e-6)
        assert answer.effect(using="linear").std_error == pytest.approx(expected.se()["x"])

    def test_it_equals_the_same_instrument_one_hot(self, judges):
        table, answer = judges
        courts, levels = np.eye(52)[table["court"], 1:], np.eye(520)[table["z"].cat.codes]
        given = {"outcome": table["y"], "treatment": table["x"], "instruments": levels}
        expected = estimate("liml", **given, controls=np.column_stack([table["w"], courts]))
        effect = answer.effect("liml", using="linear")
        assert effect.estimate == pytest.approx(expected.estimate)
        assert effect.std_error == pytest.approx(expected.std_error)

    def test_only_2sls_leans_towards_ols_and_the_summary_says_so(self, judges, tmp_path):
        _, answer = judges
        for effect in map(answer.effect, (None, "liml", "ujive")):
            assert abs(effect.estimate - 1) < 3 * effect.std_error < 0.4
        textbook, text = answer.effect(using="linear"), " ".join(answer.summary().split())
        assert textbook.estimate > 1 + 4 * textbook.std_error
        assert "leans towards OLS" in textbook.reason
        assert "mainly because of a leave-one-row-out first stage" in answer.effect().reason
        assert textbook.estimate > textbook.interval[1]
        assert "Textbook 2SLS lies outside its interval" in text
        assert "The instrument z has 520 levels" in text
        answer.report(tmp_path / "report.html")
        assert "lies outside its interval" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("rows", "instruments", "controls"), [(21, 6, 2), (100, 50, 40)])
def test_tables_with_few_rows_to_spare_are_linearmodels(rows, instruments, controls):
    rng = np.random.default_rng(0)
    z = pd.DataFrame(rng.normal(size=(rows, instruments))).add_prefix("z")
    w = pd.DataFrame(rng.normal(size=(rows, controls))).add_prefix("w")
    table = confounded(rng, 3 * z["z0"] + w["w0"], w["w0"]).join([z, w])
    answer = screen(table, "x", "y", instruments=list(z))
    for name, model in {"2sls": IV2SLS, "liml": IVLIML}.items():
        expected = model(table["y"], w.assign(one=1), table["x"], z).fit(debiased=True)
        effect = answer.effect(name, using="linear")
        assert effect.estimate == pytest.approx(expected.params["x"])
        assert effect.std_error == pytest.approx(expected.std_errors["x"])
    assert abs(answer.effect().estimate - 1) < 3 * answer.effect().std_error
