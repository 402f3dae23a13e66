"""What declared instruments allow: several treatments, many levels, few rows and direct effects."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import CoCoIV, InputError, Priors, outcomes
from pyro_cocoiv.data import covariates
from pyro_cocoiv.data.preparation import prepare, prepare_again, preparer
from pyro_cocoiv.storage import keys
from pyro_cocoiv.storage.digests import digests_of
from pyro_cocoiv.support import archive

BOTH = {"treatment": ["x", "x2"], "outcome": "y", "instruments": ["z", "z2"]}


def two_treatments(rows=200):
    z, z2, w, u, a, b, e = np.random.default_rng(0).normal(size=(7, rows))
    x, x2 = z + w + u + a, z2 - u + b
    return pd.DataFrame({"x": x, "x2": x2, "y": x - x2 + u + e, "z": 3 * z + 7, "z2": z2, "w": w})


def judges(count, cases=4):
    rng = np.random.default_rng(0)
    judge = rng.permutation(np.repeat(np.arange(count), cases))
    u, v, w = rng.normal(size=(3, len(judge)))
    x = rng.normal(size=count)[judge] + u + v
    return pd.DataFrame({"x": x, "y": x + u, "z": [f"J{k}" for k in judge], "w": w}), judge


@pytest.mark.parametrize("container", [list, tuple, iter, pd.Index, np.array])
def test_treatments_come_in_any_sequence(container):
    table = two_treatments()
    again = preparer(table, container(["x2", "x"]), "y", instruments=["z", "z2"])
    for study in (again(), again()):
        assert study.schema.targets == ["x2", "x", "y"]
        assert set(study.schema.names) == {"z", "z2", "w"}
        np.testing.assert_allclose(study.schema.treatment.decode(study.x[:, None]), table["x2"])
        assert study.x.flags.c_contiguous


def test_a_tuple_that_names_a_column_is_one_treatment():
    table = two_treatments().rename(columns={"x": ("x2", "w")})
    assert prepare(table, ("x2", "w"), "y").schema.targets == [("x2", "w"), "y"]


def test_focusing_equals_naming_that_treatment_first():
    table = two_treatments().assign(x3=lambda t: t["x"] ** 2, z3=lambda t: t["z"] ** 2)
    declared = {"instruments": ["z", "z2", "z3"]}
    focused = prepare(table, ["x", "x2", "x3"], "y", **declared).focused(2)
    named = prepare(table, ["x3", "x", "x2"], "y", **declared)
    assert focused.schema == named.schema
    np.testing.assert_array_equal(focused.treatments, named.treatments)


def test_gaps_and_digests_cover_every_treatment():
    table = two_treatments()
    table.loc[:4, "x2"] = -9
    study, fold = prepare(table, **BOTH, missing=-9), np.zeros(195, int)
    assert study.dropped == {"no treatment or outcome": 5}
    assert digests_of(prepare_again(study, table), fold) == digests_of(study, fold)
    table.loc[9, "x2"] += 1
    changed = digests_of(prepare_again(study, table), fold)
    assert changed["treatment"] != digests_of(study, fold)["treatment"]


@pytest.mark.parametrize(
    ("message", "columns", "arguments"),
    [
        (r"\(x, x2\).*as many instruments", {}, {"instruments": None}),
        (r"\(x, x2\).*as many instruments", {}, {"instruments": None, "candidates": ["z", "z2"]}),
        (r"\(x, x2\).*\(z\) give 1", {}, {"instruments": ["z"]}),
        (r"\(z, z2\) give 1", {"z2": lambda t: t["z"] + t["w"]}, {"controls": ["w"]}),
        (r"\(z\) give 1", {"z": lambda t: t["z"].mask(t.index < 9)}, {"instruments": ["z"]}),
        ("'x' is named more than once", {}, {"treatment": ["x", "x2", "x"]}),
        ("treatment is empty", {}, {"treatment": []}),
        ("both the treatment and the outcome", {}, {"treatment": ["x", "y"]}),
        ("x, x2 are collinear", {"x2": lambda t: 2 * t["x"] + 1}, {}),
        ("x, x2 are collinear", {"x2": lambda t: t["x"] - t["w"]}, {}),
        ("'x2' is determined exactly by w", {"x2": lambda t: 2 * t["w"]}, {}),
        ("'x2' is constant", {"x2": 1.0}, {}),
        ("'y' is a linear combination", {"y": lambda t: t["x"] - t["x2"]}, {}),
        ("effect=.*x, x2", {}, {"priors": Priors(effect=(0, 1))}),
    ],
)
def test_bad_treatments_are_refused_by_name(message, columns, arguments):
    with pytest.raises(InputError, match=message) as refusal:
        prepare(two_treatments().assign(**columns), **BOTH | arguments)
    assert "at a time" not in str(refusal.value)


def test_treatments_may_add_up_to_an_instrument():
    # As schooling and experience add up to age.
    table = two_treatments().assign(z2=lambda t: t["x"] + t["x2"])
    assert prepare(table, **BOTH).treatments.shape == (200, 2)


def test_three_levels_are_two_instruments():
    table = two_treatments().assign(z=np.resize(list("abc"), 200))
    assert prepare(table, ["x", "x2"], "y", instruments="z").treatments.shape == (200, 2)


@pytest.mark.parametrize("integers", [False, True])
def test_many_levels_are_one_column_of_codes(integers):
    table, judge = judges(600)
    table = table.assign(z=pd.Categorical(7 * judge)) if integers else table
    study = prepare(table, "x", "y", instruments="z")
    column = study.schema.covariates[study.schema.coded]
    codes = study.d[:, study.schema.features([study.schema.coded])]
    assert (column.kind, column.width, study.doses) == ("coded", 1, ())
    assert [column.levels[int(code)] for code in codes[:, 0]] == list(table["z"])
    assert keys.QUESTION.load(keys.QUESTION.dump(study)).schema == study.schema
    with pytest.raises(InputError, match=r"'z'.*never saw"):
        study.schema.encode(table.assign(z=1))


def test_an_instrument_is_coded_only_past_a_limit(monkeypatch):
    table = judges(100)[0]
    assert prepare(table, "x", "y", instruments="z").schema.coded is None
    monkeypatch.setattr(covariates, "MAX_CELLS", 100 * len(table))
    assert prepare(table, "x", "y", instruments="z").schema.width == 2


def test_rows_without_a_code_are_dropped():
    table = judges(600)[0]
    table.loc[:6, "z"] = None
    study = prepare(table, "x", "y", instruments="z")
    assert (study.complete, study.dropped, study.schema.width) == (("z",), {"no value of z": 7}, 2)
    np.testing.assert_array_equal(prepare_again(study, table).d, study.d)


def test_codes_are_never_read_as_numbers():
    table, judge = judges(600)
    table = table.assign(z=pd.Categorical(judge))
    assert not prepare(table.assign(w=judge), "x", "y", instruments="z").unused
    assert not prepare(table.assign(y=judge), "x", "y", instruments="z").unused


def test_bad_coded_instruments_are_refused_by_name():
    table, judge = judges(600)
    with pytest.raises(InputError, match="z, z2 each have too many levels"):
        prepare(table.assign(z2=table["z"][::-1].to_numpy()), "x", "y", instruments=["z", "z2"])
    with pytest.raises(InputError, match=r"'z' has 20,001 .* 20,000"):
        prepare(judges(20_001, 1)[0], "x", "y", instruments="z")
    with pytest.raises(InputError, match=r"'z' has 600 .* declare it as an instrument"):
        prepare(table, "x", "y")
    with pytest.raises(InputError, match="'z' is a linear combination"):
        prepare(table.assign(g=judge), "x", "y", instruments="z", absorb="g")
    with pytest.raises(InputError, match=r"Too few rows: 600, for instruments \(z\)"):
        prepare(judges(600, 1)[0], "x", "y", instruments="z")


def test_only_many_repeated_whole_numbers_may_be_ids():
    table, judge = judges(50, 10)
    table = table.assign(z=judge, few=judge % 7, half=(judge % 31) / 2, w=judge**2)
    table["rare"] = np.random.default_rng(0).integers(10_000, size=500)
    assert prepare(table, "x", "y", instruments=["z", "few", "half", "rare"]).doses == ("z",)


def wide(rows, instruments):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, instruments + 3)))
    return table.rename(columns={0: "x", 1: "y", 2: "w"}), list(range(3, instruments + 3))


@pytest.mark.parametrize(("rows", "count"), [(21, 6), (21, 16), (120, 115), (6, 1)])
def test_rows_need_only_exceed_the_rank(rows, count):
    table, instruments = wide(rows, count)
    study = prepare(table, "x", "y", instruments=instruments)
    assert (study.d.shape, study.unused) == ((rows, count + 1), {})
    assert prepare_again(study, table).rows == rows
    with pytest.raises(InputError, match="Too few rows"):
        prepare(table, "x", "y")


@pytest.mark.parametrize(("count", "absorb"), [(17, None), (40, None), (12, "g")])
def test_a_saturated_table_is_refused(count, absorb):
    table, instruments = wide(21, count)
    table["g"] = np.arange(21) // 3
    with pytest.raises(InputError, match=r"Too few rows: 21.*rank"):
        prepare(table, "x", "y", instruments=instruments, controls="w", absorb=absorb)


def test_a_short_series_may_grow_as_a_control_does():
    table, instruments = wide(21, 3)
    table = table.assign(y=np.sort(table["y"]), w=np.arange(21))
    assert not prepare(table, "x", "y", instruments=instruments, controls="w").unused


def test_a_small_table_keeps_its_complete_rows_while_the_rank_allows():
    table, instruments = wide(21, 12)
    table.loc[:3, "w"] = np.nan
    study = prepare(table, "x", "y", instruments=instruments)
    assert study.complete_rows().rows == study.again(["w"]).rows == 17
    table.loc[4, "w"] = np.nan
    with pytest.raises(InputError, match="gaps in w leave 16"):
        prepare(table, "x", "y", instruments=instruments).complete_rows()


@pytest.mark.parametrize("gaps", [0, 9])
def test_direct_effects_are_in_the_users_units(gaps):
    table = two_treatments().assign(y=lambda t: 50 * t["y"])
    table["z2"] = pd.Series(np.where(table["z2"] > 0, 5, 1)).mask(table.index < gaps)
    priors = Priors(exclusion={"z": (2, 0), "z2": (-3, 0.5)})
    study = prepare(table, "x", "y", instruments=["z", "z2"], priors=priors)
    mean, columns = (part * study.schema.outcome.scale for part in study.direct_effects)
    second = (table["z2"] == 5).to_numpy()
    np.testing.assert_allclose(mean, 2 * (table["z"] - table["z"].mean()) - 3 * second)
    np.testing.assert_allclose(columns, 0.5 * second[:, None])
    mean, columns = replace(study, priors=Priors()).direct_effects
    assert (mean.any(), columns.shape) == (False, (200, 0))


@pytest.mark.parametrize("given", [(0, 1), {"z": 1}, {"z": (0, -1)}, {"z": (np.nan, 1)}])
def test_a_malformed_exclusion_is_refused(given):
    with pytest.raises(InputError, match="exclusion"):
        Priors(exclusion=given)


@pytest.mark.parametrize(("name", "cause"), [("w", "not a declared"), ("z2", "has 3 levels")])
def test_an_exclusion_needs_a_declared_instrument_with_one_slope(name, cause):
    table = two_treatments().assign(z2=np.resize(list("abc"), 200))
    with pytest.raises(InputError, match=f"'{name}'.*{cause}"):
        prepare(table, **BOTH, priors=Priors(exclusion={name: (0, 1)}))


def test_the_question_survives_a_file(tmp_path):
    table = two_treatments().assign(t=np.arange(200) % 20, g=np.arange(200) // 20, n=2)
    priors = Priors(exclusion={"z": (0.5, 0.1)})
    study = prepare(table, **BOTH, priors=priors, time="t", absorb="g", frequency="n")
    archive.write(tmp_path / "question", "fit", keys.VERSION, keys.QUESTION.dump(study))
    with archive.opened(tmp_path / "question", "fit", keys.VERSION) as (_, content):
        question = keys.QUESTION.load(content)
    assert all(value == getattr(study, name) for name, value in vars(question).items())
    assert question.grouping.clustered_by == ("g", "t")


@pytest.mark.parametrize(
    ("cause", "table", "arguments"),
    [
        ("several treatments", two_treatments(), BOTH),
        ("600 levels", judges(600)[0], {}),
    ],
)
def test_an_outcome_model_is_refused_before_training(cause, table, arguments):
    estimator = CoCoIV(outcome_model=outcomes.Normal(), callback=pytest.fail, progress=False)
    with pytest.raises(InputError, match=f"outcome_model.*{cause}"):
        estimator.fit(table, **{"treatment": "x", "outcome": "y", "instruments": "z"} | arguments)
