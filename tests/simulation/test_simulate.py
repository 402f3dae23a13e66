"""Simulated tables against the table that was fitted, and against the truth behind it."""

import json
import zipfile

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from linearmodels import IV2SLS

from models.threshold_response import ThresholdResponse
from pyro_cocoiv import CoCoIV, InputError, Model, TableModel, datasets, load, screen
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.simulation.planning import lay_out
from pyro_cocoiv.training import tables

CONTROLS = ["age", "age squared", "children", "north", "south", "wealth"]


def survey(rows=2500, seed=0):
    """The offer depends on age, and only those offered can train. Training adds about 3,000."""
    rng = np.random.default_rng(seed)
    age, region, u = rng.integers(20, 60, rows), rng.integers(3, size=rows), rng.normal(size=rows)
    offer = rng.normal((age - 40) / 20) > 0
    trained = offer & (u + rng.normal(size=rows) > -0.3)
    earnings = 6000 + 3500 * trained + 150 * (age - 40) + 4000 * u + rng.normal(0, 3000, rows)
    columns = {
        "earnings": earnings.clip(min=0).round(2),
        "age squared": age**2,
        "offer": offer * 1,
        "age": age,
        "trained": trained * 1,
        "children": rng.poisson(age / 25),
        "north": (region == 0) * 1,
        "south": (region == 1) * 1,
        "wealth": rng.lognormal(age / 20, 1),
    }
    return pd.DataFrame(columns)


def slopes(frame):
    """2SLS and OLS."""
    y, x, w = frame["earnings"], frame[["trained"]], frame[CONTROLS].assign(one=1)
    fits = IV2SLS(y, w, x, frame["offer"]), IV2SLS(y, w.join(x), None, None)
    return [model.fit().params["trained"] for model in fits]


@pytest.fixture(scope="module")
def fit():
    estimator = CoCoIV(progress=False, device="cpu")
    return estimator.fit(survey(), "trained", "earnings", instruments="offer", controls=CONTROLS)


@pytest.fixture(scope="module")
def large(fit):
    return fit.simulate(60_000)


class TestADefaultFit:
    def test_each_column_keeps_its_type_and_support(self, large):
        real = survey()
        pd.testing.assert_series_equal(large.dtypes, real.dtypes)
        assert (large.min() >= real.min()).all()
        assert (large.max() <= real.max()).all()
        assert large["earnings"].equals(large["earnings"].round(2))
        np.testing.assert_allclose((large == 0).mean(), (real == 0).mean(), atol=0.015)

    def test_the_columns_keep_their_ties(self, large):
        gaps = large.corr("spearman") - survey().corr("spearman")
        assert gaps.abs().max(axis=None) < 0.03

    def test_what_cannot_happen_together_seldom_does(self, large):
        assert large["age squared"].equals(large["age"] ** 2)
        assert (large["trained"] > large["offer"]).mean() < 0.002
        assert (large["north"] & large["south"]).mean() < 0.002

    def test_the_effect_is_the_fits_and_ols_is_as_confounded(self, fit, large):
        effect, (two_stage, ols), real_ols = fit.effect(), slopes(large), slopes(survey())[1]
        assert two_stage == pytest.approx(effect.estimate, abs=effect.std_error)
        assert ols == pytest.approx(real_ols, abs=effect.std_error)
        assert ols > two_stage + 4 * effect.std_error

    def test_no_row_is_copied(self, large):
        assert large.merge(survey()).empty

    def test_the_seed_fixes_the_table(self, fit):
        first, again, other = (fit.simulate(50, seed) for seed in (1, 1, 2))
        assert first.equals(again)
        assert not first.equals(other)
        assert len(fit.simulate(np.int64(1))) == 1

    @pytest.mark.parametrize(
        "arguments", [(0,), (2.5,), ("10",), (True,), (10**9,), (10, -1), (10, None)]
    )
    def test_bad_arguments_are_refused(self, fit, arguments):
        with pytest.raises(InputError, match=r"rows|seed"):
            fit.simulate(*arguments)

    def test_it_passes_its_own_check_but_for_a_long_tail(self, fit):
        checked = fit.check(draws=100)
        for row in ("share of zeros", "correlation with trained", "rank correlation with offer"):
            assert ("earnings", row) in checked.index
        assert (
            checked["observed"]["children", "share of zeros"] == (survey()["children"] == 0).mean()
        )
        expected = survey().corr("spearman")["age"]["offer"]
        assert checked["observed"].filter(
            regex="'(age|offer)', 'rank.* (age|offer)'"
        ).item() == pytest.approx(expected)
        # No one's extreme value is kept, so a long tail does fall short.
        failed = checked["p_value"] < 0.05
        assert failed.pop(("wealth", "kurtosis"))
        assert failed.drop([("wealth", "sd"), ("wealth", "skewness")]).mean() < 0.05

    def test_new_rows_fail_at_the_nominal_rate_unless_they_differ(self, fit):
        rates = [(fit.check(survey(seed=s), draws=60)["p_value"] < 0.05).mean() for s in (1, 2)]
        assert np.mean(rates) < 0.15
        other = survey(seed=1)
        other["children"] = other["children"].clip(lower=1).where(other.index % 2 == 0, 0)
        failed = fit.check(other, draws=60)["p_value"] < 0.05
        assert failed["children", "share of zeros"]
        assert failed.filter(regex="'(age|children)', 'rank.* (age|children)'").item()

    @pytest.mark.parametrize("group", ["prior_predictive", "posterior_predictive"])
    def test_the_export_has_no_impossible_value_and_y_follows_x(self, fit, group):
        drawn, real = fit.to_arviz(draws=8)[group], survey()
        x, y = (drawn[name].values.ravel() for name in ("trained", "earnings"))
        assert (y.min(), np.mean(y == 0)) == pytest.approx(
            (0, np.mean(real["earnings"] == 0)), abs=0.02
        )
        assert (drawn["d"].sel(column="children") % 1 == 0).all()
        assert np.corrcoef(x, y)[0, 1] == pytest.approx(
            real["trained"].corr(real["earnings"]), abs=0.04
        )


def test_the_check_fails_for_an_instrument_that_reaches_the_outcome(quick):
    first, second, u, v, e = np.random.default_rng(0).normal(size=(5, 2000))
    x, p_values = first + second + u + v, []
    for direct in (0.0, 0.6):
        frame = pd.DataFrame({"a": first, "b": second, "x": x, "y": x + direct * second + u + e})
        checked = quick().fit(frame, "x", "y", instruments=["a", "b"]).check(draws=60)
        p_values.append(checked["p_value"]["y"][[f"rank correlation with {z}" for z in "ab"]])
    assert p_values[0].min() > 0.2
    assert p_values[1].max() < 0.05


def test_every_type_of_column_comes_back_as_it_was(quick, mixed_table, tmp_path):
    rng, rows = np.random.default_rng(0), len(mixed_table)
    days = pd.to_timedelta(rng.integers(3000, size=rows), unit="D")
    sizes = pd.Categorical(rng.choice(["S", "M", "L"], rows), ["S", "M", "L"], ordered=True)
    frame = mixed_table.assign(
        x=np.where(mixed_table["x"] > 1, "Treated", "Control"),
        region=mixed_table["region"].str.title().mask(rng.random(rows) < 0.1),
        income=mixed_table["income"].astype("float32"),
        size=sizes,
        visits=pd.array(rng.poisson(3, rows), "Int16"),
        smokes=pd.array(rng.choice([True, False, None], rows), "boolean"),
        answer=rng.choice(["Yes", "No"], rows),
        born=pd.Timestamp("1990-01-01") + days,
        seen=pd.Timestamp("2020-01-01", tz="UTC") + days[::-1],
        wait=days[rng.permutation(rows)],
        typed=(pd.Timestamp("2001-01-01") + days[rng.permutation(rows)]).strftime("%Y-%m-%d"),
        price=[f"{value:,}" + ".5" for value in rng.integers(900, 5000, rows)],
        arrow=pd.array(rng.integers(500, size=rows), "int64[pyarrow]"),
        constant="same",
        number=np.arange(rows) + 5000,
        name=[f"person {n}" for n in range(rows)],
    )
    frame.loc[:40, "visits"] = pd.NA
    frame = frame.rename(columns={"age": ("a", 1), "wait": 7})
    fit = quick().fit(frame, "x", "y", instruments="offer")
    table = fit.simulate(3000)
    assert table.dtypes.tolist() == frame.dtypes.tolist()
    assert list(table.columns) == list(frame.columns)
    np.testing.assert_allclose(table.isna().mean(), frame.isna().mean(), atol=0.04)
    for name in ("x", "region", "size", "smokes", "answer", "constant"):
        assert set(table[name].dropna()) == set(frame[name].dropna())
    for name in ("born", "seen", 7, "typed", "visits", "arrow"):
        assert frame[name].min() <= table[name].min() < table[name].max() <= frame[name].max()
    assert table["born"].equals(table["born"].dt.normalize())
    assert screen(table, "x", "y", instruments="offer").study.unused == fit.study.unused
    fit.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(load(tmp_path / "fit").simulate(3000), table)


def test_a_saved_fit_keeps_no_ones_value_for_its_tables(quick, mixed_table, tmp_path):
    frame = mixed_table.assign(income=(1000 * mixed_table["income"]).round(), kept="same")
    frame.loc[[3, 4], "income"] = 7_654_321, -1_234_567
    frame.loc[5, "y"], frame.loc[6:9, "region"] = 98765.4321, "Tristan da Cunha"
    frame["town"] = [f"hamlet {n // 6}" for n in frame.index]
    fit = quick().fit(frame, "x", "y", instruments="offer", cluster="town")
    fit.save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as file:
        saved = json.dumps(json.loads(file.read("manifest.json"))["content"]["table_model"])
        arrays = np.concatenate([np.load(file.open(n)).ravel() for n in file.namelist()[1:]])
    table = load(tmp_path / "fit").simulate(20_000)
    for text in (saved, table.to_csv()):
        assert not [
            own for own in ("7654321", "1234567", "98765.4", "ristan", "hamlet") if own in text
        ]
    assert not np.isclose(arrays[:, None], [7_654_321, -1_234_567, 98765.4321], rtol=1e-6).any()
    assert table["income"].max() <= frame["income"].nlargest(5).mean() + 0.5


def test_the_order_and_units_of_columns_and_the_row_labels_change_nothing(quick, mixed_table):
    other = mixed_table.iloc[:, ::-1].assign(y=lambda t: 1024 * t["y"], age=lambda t: t["age"] / 8)
    first, second = (
        quick().fit(frame, "x", "y", instruments="offer").simulate(2000)
        for frame in (mixed_table, other.set_axis(other.index.map("row {}".format)))
    )
    assert list(second.columns) == list(other.columns)
    second = second.assign(y=second["y"] / 1024, age=8 * second["age"])[first.columns]
    assert (
        np.isclose(*(t.select_dtypes("float") for t in (first, second)), equal_nan=True).mean()
        > 0.98
    )


def panel():
    """Firms differ in the instrument and in the outcome alike, so only absorbing them gives 2."""
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(1500), 6)
    level, (z, u, v, e) = rng.normal(size=250)[firm], rng.normal(size=(4, 1500))
    x = z + level + u + v / 2
    columns = {"firm": firm + 7000, "year": year + 2001, "z": z + level, "x": x, "age": e[::-1]}
    frame = pd.DataFrame(columns).assign(y=2 * x + 4 * level + year / 2 + u + e / 2)
    return frame.assign(w=rng.uniform(0.5, 2, 1500), n=rng.integers(1, 3, 1500), state=firm // 5)


def judges():
    rng = np.random.default_rng(0)
    judge, (u, v, e, age) = np.arange(9000) % 600, rng.normal(size=(4, 9000))
    x = rng.normal(size=600)[judge] / 2 + u + v / 2
    return pd.DataFrame(
        {"z": [f"Judge {n}" for n in judge], "age": age, "x": x, "y": 2 * x + u + e}
    )


@pytest.mark.parametrize(
    ("table", "design"),
    [
        (panel, {"absorb": ["firm", "year"], "cluster": "state", "weights": "w"}),
        (panel, {"absorb": "firm", "time": "year", "frequency": "n"}),
        (judges, {}),
    ],
    ids=["absorbed", "timed", "judges"],
)
def test_the_same_call_gives_the_same_effect_on_a_simulated_table(quick, table, design):
    frame, question = table(), {"instruments": "z", "controls": "age", **design}
    fit = quick(epochs=5, epoch_steps=12).fit(frame, "x", "y", **question)
    new = fit.simulate(4 * fit.study.rows)
    assert new.dtypes.equals(frame.dtypes[new.columns])
    before, after = fit.effect(), screen(new, "x", "y", **question).effect()
    assert after.estimate == pytest.approx(before.estimate, abs=2 * before.std_error)
    if design:
        assert set(new["year"]) == set(frame["year"])
        assert screen(new, "x", "y", instruments="z", controls="age").effect().estimate > 3


def test_what_a_cluster_shares_stays_shared(quick):
    rng, village = np.random.default_rng(0), np.arange(1200) // 20
    offer, rain = rng.integers(2, size=60)[village], rng.normal(size=60)[village]
    (u, v, e), name = rng.normal(size=(3, 1200)), [f"V{n}" for n in village]
    frame = pd.DataFrame({"village": name, "offer": offer, "rain": rain, "x": 2 * offer + u + v})
    frame["y"] = frame["x"] + rain + u + e
    fit = quick().fit(frame, "x", "y", instruments="offer", cluster="village")
    villages = fit.simulate(2400).groupby("village")
    assert villages.size().value_counts().to_dict() == {20: 120}
    assert (villages[["offer", "rain"]].nunique() == 1).all(axis=None)
    assert (fit.check(draws=100)["p_value"] < 0.05).mean() < 0.15


def villages(share, instrument_share=1.0, size=20):
    """Each cause has this share of its variance in common within a village."""
    rng, village = np.random.default_rng(0), np.arange(3000) // size
    shares = np.array([instrument_share, share, share, share])[:, None]
    common, own = rng.normal(size=(2, 4, 3000))
    z, u, v, e = np.sqrt(shares) * common[:, village] + np.sqrt(1 - shares) * own
    return pd.DataFrame({"village": village, "z": z, "x": z + u + v, "y": z + 2 * u + v + e})


@pytest.mark.parametrize(
    "frame",
    [villages(0), villages(0.3), villages(0.3, 0.5), villages(0.6, size=2)],
    ids=["independent", "shared", "partly shared instrument", "pairs"],
)
def test_a_simulated_table_has_the_users_clustered_error(quick, frame, tmp_path):
    def fitted(table):
        model = IV2SLS.from_formula("y ~ 1 + [x ~ z]", table)
        result = model.fit(cov_type="clustered", clusters=table["village"])
        return result.params["x"], result.std_errors["x"] * len(table) ** 0.5

    quick().fit(frame, "x", "y", instruments="z", cluster="village").save(tmp_path / "fit")
    (real, spread), (drawn, drawn_spread) = map(
        fitted, (frame, load(tmp_path / "fit").simulate(60_000))
    )
    assert drawn_spread == pytest.approx(spread, rel=0.15)
    assert drawn == pytest.approx(real, abs=spread / len(frame) ** 0.5)


def test_a_clusters_shocks_follow_neither_its_label_nor_the_rows_order(quick):
    frame, question = villages(0.3, 0.5), {"instruments": "z", "cluster": "village"}
    shuffled = frame.assign(village=900 - frame["village"]).sample(frac=1, random_state=0)
    first, second = (
        pd.DataFrame(lay_out(study, study.source, study.instruments)[1]).sort_values(0)
        for study in (prepare(own, "x", "y", **question) for own in (frame, shuffled))
    )
    assert first.shape[1] == 6
    np.testing.assert_allclose(first.groupby(0).mean(), second.groupby(0).mean(), atol=1e-6)


@pytest.mark.parametrize(("periods", "absorb"), [(600, None), (60, "t")])
def test_periods_stay_within_the_users(quick, mixed_table, periods, absorb):
    months = pd.period_range("1990-01", periods=periods, freq="M")
    frame = mixed_table.assign(t=months.repeat(600 // periods))
    fit = quick(epochs=1).fit(frame, "x", "y", instruments="offer", time="t", absorb=absorb)
    assert fit.simulate(1000)["t"].isin(months).all()


@pytest.mark.parametrize("rows", [6, 12, 40])
def test_a_tiny_table_is_saved_and_simulated_within_its_range(quick, rows, tmp_path):
    z, u, e = np.random.default_rng(0).normal(size=(3, rows))
    frame = pd.DataFrame({"z": z, "x": 3 * z + u, "y": u + e, "sex": np.arange(rows) % 2})
    quick().fit(frame, "x", "y", instruments="z").save(tmp_path / "fit")
    table = load(tmp_path / "fit").simulate(100)[["z", "x", "y"]]
    assert (table.min() > frame[table.columns].min()).all()
    assert (table.max() < frame[table.columns].max()).all()


def test_a_wide_table_keeps_its_common_factor_and_a_short_check(quick):
    rng = np.random.default_rng(0)
    z, u, v, e, factor = rng.normal(size=(5, 1000))
    frame = pd.DataFrame(rng.normal(size=(1000, 300)) + factor[:, None] / 2).add_prefix("w")
    frame = frame.assign(z=z, x=z + u + v, y=z + 2 * u + v + e)
    fit = quick(epochs=1).fit(frame, "x", "y", instruments="z")
    gaps = fit.simulate(4000).rank().corr() - frame.rank().corr()
    assert (gaps.abs() < 0.08).mean(axis=None) > 0.9
    pairs = fit.check(draws=2).filter(like="rank correlation", axis=0)
    assert len(pairs) == 190
    assert ("y", "rank correlation with z") in pairs.index


def test_several_treatments_keep_their_effects(quick):
    a, b, u, v, w, e = np.random.default_rng(0).normal(size=(6, 2000))
    frame = pd.DataFrame({"a": a, "b": b, "s": a + u + v, "t": b + a / 2 - u + w})
    frame["y"] = frame["s"] - 2 * frame["t"] + 2 * u + e
    question = ["s", "t"], "y"
    fit = quick().fit(frame, *question, instruments=["a", "b"])
    after = screen(fit.simulate(20_000), *question, instruments=["a", "b"])
    for name in "st":
        before = fit.effect(treatment=name)
        assert after.effect(treatment=name).estimate == pytest.approx(
            before.estimate, abs=1.5 * before.std_error
        )


@pytest.mark.parametrize("case", ["paper", "latent", "no instrument", "no networks"])
def test_a_fit_without_roles_or_networks_simulates(quick, case):
    frame = datasets.mixed(2000).frame if case == "latent" else datasets.paper(600).frame
    estimator = quick(split="latent") if case == "latent" else quick()
    if case == "paper":
        estimator = CoCoIV.paper(
            hidden=8, epochs=2, pretrain_epochs=1, progress=False, device="cpu"
        )
    elif case == "no instrument":
        frame = frame[["x", "y"]].assign(noise=np.random.default_rng(0).normal(size=600))
    elif case == "no networks":
        frame = frame.head(90)
    gaps = estimator.fit(frame, "x", "y").simulate(10_000).corr("spearman") - frame.corr("spearman")
    assert gaps.abs().max(axis=None) < 0.08


def test_a_users_response_shows_in_the_tables(quick):
    z, u, v, e = np.random.default_rng(0).normal(size=(4, 2000))
    x = z + (u + v) / 2
    frame = pd.DataFrame({"z": z, "x": x, "y": 3 * (x >= 0.3) + (u + e) / 2})
    fit = quick(outcome_model=ThresholdResponse(0.3)).fit(frame, "x", "y", instruments="z")
    near = fit.simulate(30_000).query("0.25 < x < 0.35")
    assert near.groupby(near["x"] >= 0.3)["y"].mean().diff().iloc[-1] == pytest.approx(3, abs=0.3)


class Narrow(Model):
    def continuous_dist(self, loc):
        return dist.Normal(0 * loc, 0.2 + 0 * self.decoder_scale())


def test_a_users_decoder_is_what_is_checked_and_simulated(quick, mixed_table, tmp_path):
    frame = mixed_table.assign(age=mixed_table["age"].round())
    fit = quick(model=Narrow).fit(frame, "x", "y", instruments="offer")
    assert fit.check(draws=20)["upper"]["income", "sd"] < 0.25
    fit.save(tmp_path / "fit")
    table = load(tmp_path / "fit").simulate(2000)
    assert table["age"].std() == pytest.approx(0.2 * frame["age"].std(), rel=0.1)
    assert (table["age"].dropna() % 1 == 0).all()


class Lottery(TableModel):
    def treatments_dist(self, features, columns):
        shares = torch.tensor(self.layout.fields[-2].margin.shares).to(features)
        return dist.Categorical(shares.expand(features.shape[1], 1, -1))


class LotteryModel(Model):
    table_model = Lottery


@pytest.mark.parametrize("rows", [90, 600], ids=["no networks", "networks"])
def test_a_table_model_can_be_replaced_and_saved(quick, mixed_table, tmp_path, monkeypatch, rows):
    quick(model=LotteryModel).fit(mixed_table[:rows], "x", "y", instruments="offer").save(
        tmp_path / "fit"
    )
    monkeypatch.delattr(tables, "SVI")
    table = load(tmp_path / "fit").simulate(5000)
    assert (
        abs(table["x"].corr(table["offer"]))
        < 0.05
        < 0.5
        < mixed_table["x"].corr(mixed_table["offer"])
    )
