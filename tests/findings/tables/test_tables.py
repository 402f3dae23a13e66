"""Coefficients, balance, compliers and levels, each against an oracle."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS
from scipy import stats

from pyro_cocoiv import InputError, Priors, datasets, screen
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.jackknife import score_of


@pytest.fixture(scope="module")
def survey():
    rng, rows = np.random.default_rng(0), 900
    town, region = np.arange(rows) % 45, rng.choice(["North", "South", "West"], rows)
    income, u = rng.normal(30_000, 9000, rows), rng.normal(size=rows) + rng.normal(size=45)[town]
    z = rng.normal(income / 20_000) * 10
    x = 40 + 0.2 * z + u + rng.normal(size=rows)
    y = 500 * rng.normal(x + u + (region == "West") + income / 10_000)
    design = {"town": town, "year": rng.integers(5, size=rows), "w": rng.uniform(1, 4, rows)}
    columns = {"x": x, "y": y, "z": z, "income": income, "region": region, "married": z % 2 > 1}
    return pd.DataFrame(columns | design)


CONTROLS = ["income", "region", "married"]
NAMES = {
    "Intercept": "(intercept)",
    "region[T.South]": "region = South",
    "region[T.West]": "region = West",
}
DESIGNED = [{}, {"cluster": "town", "weights": "w"}, {"cluster": "town", "absorb": "year"}]


def by_pyfixest(formula, frame, design):
    from pyfixest import feols

    formula = formula.replace("EFFECTS", "| year" if "absorb" in design else "")
    vcov = {"CRV1": "town"} if "cluster" in design else "hetero"
    fitted = feols(formula, frame.astype({"married": int}), vcov, weights=design.get("weights"))
    return fitted.tidy().rename(NAMES)


@pytest.mark.parametrize("design", DESIGNED, ids=str)
@pytest.mark.parametrize(
    ("table", "formula"),
    [
        ("first_stage", "x ~ z + income + region + married EFFECTS"),
        ("reduced_form", "y ~ z + income + region + married EFFECTS"),
        ("coefficients", "y ~ income + region + married EFFECTS | x ~ z"),
    ],
)
def test_coefficients_are_pyfixests(survey, table, formula, design):
    found = getattr(screen(survey, "x", "y", instruments="z", controls=CONTROLS, **design), table)()
    expected = by_pyfixest(formula, survey, design)
    assert set(found.index) == set(expected.index)
    expected = expected.loc[found.index]
    np.testing.assert_allclose(found[["estimate", "std_error"]], expected.iloc[:, :2], rtol=1e-6)
    np.testing.assert_allclose(found["p_value"], expected["Pr(>|t|)"], atol=1e-3)


@pytest.mark.parametrize("design", DESIGNED, ids=str)
def test_balance_is_each_control_on_the_instrument_where_it_is_recorded(survey, design):
    frame = survey.assign(age=np.where(survey.index % 9, np.sin(survey.index), np.nan))
    answer = screen(frame, "x", "y", instruments="z", controls=[*CONTROLS, "age"], **design)
    table, frame = answer.balance().loc["z"], frame.assign(north=(frame["region"] == "North") * 1)
    frame = frame.loc[answer.study.index]
    for name, label in {"income": "income", "age": "age", "north": "region = North"}.items():
        expected = by_pyfixest(f"{name} ~ z EFFECTS", frame, design).loc["z"]
        found = table.loc[label, ["estimate", "std_error"]].astype(float)
        np.testing.assert_allclose(found, expected.iloc[:2], rtol=1e-6)


@pytest.mark.parametrize("design", DESIGNED, ids=str)
def test_balance_pairs_each_instrument_with_each_control_whatever_their_gaps(survey, design):
    steps = survey.index.to_numpy()
    frame = survey.assign(
        age=np.where(steps % 9, np.sin(steps), np.nan),
        z2=np.cos(steps),
        z3=np.where(steps % 7, np.cos(2 * steps), np.nan),
    )
    instruments, controls = ["z", "z2", "z3"], ["income", "age", "married"]
    answer = screen(frame, "x", "y", instruments=instruments, controls=controls, **design)
    table, frame = answer.balance(), frame.loc[answer.study.index].astype({"married": float})
    assert len(table) == 9
    for (instrument, control), row in table.iterrows():
        expected = by_pyfixest(f"{control} ~ {instrument} EFFECTS", frame, design).loc[instrument]
        found = row[["estimate", "std_error"]].astype(float)
        np.testing.assert_allclose(found, expected.iloc[:2], rtol=1e-6)


def test_the_test_of_ols_against_iv_is_wooldridges(survey):
    answer = screen(survey, "x", "y", instruments="z", controls=["income"])
    fitted = IV2SLS.from_formula("y ~ 1 + income + [x ~ z]", survey).fit()
    assert answer.endogeneity.statistic * 900 / 896 == pytest.approx(
        fitted.wooldridge_regression.stat
    )


@pytest.mark.parametrize("design", DESIGNED, ids=str)
def test_linear_effects_by_group_are_pyfixests_on_each(survey, design):
    answer = screen(survey, "x", "y", instruments="z", controls=CONTROLS, **design)
    table = answer.effect_by("region", using="linear")
    assert list(table.index) == ["North", "South", "West"]
    for name, rows in survey.groupby("region"):
        expected = by_pyfixest("y ~ income + married EFFECTS | x ~ z", rows, design).loc["x"]
        found = table.loc[name, ["estimate", "std_error"]].astype(float)
        np.testing.assert_allclose(found, expected.iloc[:2], rtol=1e-6)


@pytest.mark.parametrize("encouraging", [True, False])
def test_compliers_are_those_of_a_simulation_with_known_types(encouraging):
    rng, rows = np.random.default_rng(1), 30_000
    age, city = rng.normal(40, 10, rows), rng.random(rows) < 0.4
    reluctance = rng.normal((age - 40) / 10 - city)
    always, complier = reluctance < -1.2, (reluctance >= -1.2) & (reluctance < 0.3)
    z = rng.random(rows) < np.where(city, 0.7, 0.25)
    x, weights = always | (complier & z), rng.uniform(0.5, 1, rows) * (1 + city)
    columns = {"x": x, "y": rng.normal(x + reluctance), "z": z == encouraging, "w": weights}
    frame = pd.DataFrame(columns).assign(age=age, city=city)
    answer = screen(frame, "x", "y", instruments="z", weights="w")
    shares, means = answer.compliance(level=0.999), answer.complier_means(level=0.999)
    types = np.average([complier, always, ~complier & ~always], 1, weights)
    typical = np.average([age, city], 1, weights * complier)
    assert shares["estimate"].sum() == pytest.approx(1)
    for table, truth, widths in ((shares, types, 0.06), (means, typical, [2, 0.1])):
        assert ((table["lower"] < truth) & (truth < table["upper"])).all()
        assert (table["upper"] - table["lower"] < widths).all()
    np.testing.assert_allclose(means["everyone"], np.average([age, city], 1, weights))


@pytest.mark.parametrize("design", DESIGNED, ids=str)
def test_complier_means_are_each_controls_own_regression(survey, design):
    frame = survey.assign(
        x=1 * (survey["x"] > survey["x"].median()), z=1 * (survey["z"] > survey["z"].mean())
    )
    frame["age"] = np.where(frame.index % 9, np.sin(frame.index), np.nan)
    answer = screen(frame, "x", "y", instruments="z", controls=[*CONTROLS, "age"], **design)
    table, frame = answer.complier_means(), frame.loc[answer.study.index]
    base, x = answer.estimation.specifications["both"].moments, answer.study.x
    for name in ("income", "age"):
        mean, values = table.loc[name, "everyone"], frame[name].to_numpy(float)
        outcome, treatment = np.nan_to_num(values - mean) * x, ~np.isnan(values) * x
        alone = replace(base, outcome=outcome, treatments=treatment[:, None])
        (interval,) = score_of(alone, FirstStage(alone).index).confidence_set(0.95)
        found = table.loc[name, ["compliers", "lower", "upper"]].astype(float) - mean
        np.testing.assert_allclose(found, [*alone.slopes, *interval], rtol=1e-6)


def test_one_sided_compliance_has_no_always_takers_and_a_doubtful_fit_says_so():
    answer = screen(datasets.load_401k()[::3], "p401k", "pira")
    assert answer.compliance().loc["always-takers", ["lower", "upper"]].tolist() == [0, 0]
    names = "compliance", "complier_means", "first_stage", "reduced_form", "coefficients", "balance"
    tables = [getattr(answer, name)() for name in names]
    tables += [answer.effect_by("marr"), answer.conditional_effect("marr").along()]
    assert {verdict for own in tables for verdict in own["verdict"]} == {"unconfirmed"}


def test_compliers_need_a_binary_instrument_and_treatment(survey):
    with pytest.raises(InputError, match="one binary instrument"):
        screen(survey, "x", "y", instruments="z").compliance()


class TestLevel:
    def test_a_strong_instruments_interval_is_nearly_students(self, survey):
        answer = screen(survey, "x", "y", instruments="z", cluster="town")
        effect = answer.effect(level=0.9)
        expected = stats.t.interval(0.9, 44, effect.estimate, effect.std_error)
        slack = 0.15 * effect.std_error
        assert (effect.level, effect.interval) == (0.9, pytest.approx(expected, abs=slack))
        assert "90% interval" in answer.summary(level=0.9)
        assert tuple(answer.sensitivity([0], level=0.9).iloc[0, 1:]) == effect.interval
        widths = [np.ptp(answer.response([45], level=own).iloc[0, 1:]) for own in (0.9, 0.95)]
        ratio = np.divide(*stats.t.ppf([0.95, 0.975], 44))
        assert widths[0] / widths[1] == pytest.approx(ratio, rel=0.02)

    @pytest.mark.parametrize(("strength", "cluster"), [(1, None), (0.14, None), (1, "g")])
    def test_the_p_value_is_where_the_interval_reaches_zero(self, strength, cluster):
        # The noise is orthogonal to z, so the strength is not by chance.
        rng, group = np.random.default_rng(0), np.arange(600) % 12
        z, u = rng.normal(size=(2, 600))
        u -= np.polyval(np.polyfit(z, u, 1), z)
        x = u + strength * z
        frame = pd.DataFrame({"x": x, "y": rng.normal(x + u), "z": z, "g": group})

        def ask(shift):
            shifted = frame.assign(y=frame["y"] - shift * frame["x"])
            answer = screen(shifted, "x", "y", instruments="z", controls=[], cluster=cluster)
            return answer.effect(using="linear", level=0.8)

        assert ask(ask(0).interval[0]).p_value == pytest.approx(0.2)

    @pytest.mark.parametrize("priors", [Priors(), Priors(effect=(0, 5))], ids=repr)
    def test_inferred_roles_keep_their_verdict_and_their_intervals_nest(self, priors):
        frame = datasets.proxies(2000, seed=201, instruments=8).frame
        answer = screen(frame, "x", "y", priors=priors)
        effects = [answer.effect(level=own) for own in (0.5, 0.9, 0.95, 0.99)]
        assert {(own.verdict, own.estimate) for own in effects} == {
            ("identified", effects[2].estimate)
        }
        lower, upper = np.transpose([own.interval for own in effects])
        assert (np.diff(lower) < 0).all()
        assert (np.diff(upper) > 0).all()

    @pytest.mark.parametrize("level", [95, 0.05, "0.9", None, float("nan")])
    def test_it_must_be_a_share(self, survey, level):
        with pytest.raises(InputError, match="level must be"):
            screen(survey, "x", "y", instruments="z", controls=[]).effect(level=level)


def test_a_table_with_no_controls_has_an_empty_balance_and_a_report(mixed_table, tmp_path):
    answer = screen(mixed_table[["x", "y", "offer"]], "x", "y", instruments=["offer"])
    assert answer.balance().empty
    answer.report(tmp_path / "out.html")
    assert "offer" in (tmp_path / "out.html").read_text()
