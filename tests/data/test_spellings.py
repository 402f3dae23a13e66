"""Which spellings are the same label."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pyreadstat
import pytest

from pyro_cocoiv import InputError, load, read_table
from pyro_cocoiv.data.preparation import prepare, prepare_again

EXACT = ["NA", "US", "us", "null", "N.Z.", "N.Z"]


def with_labels(table, names, shares=None):
    # The table's own seed would make the labels a function of its instrument.
    chosen = np.random.default_rng(1).choice(names, len(table), p=shares)
    return table.assign(g=chosen.astype(object))


def levels(table, **options):
    schema = prepare(table, "x", "y", ["z", "g"], **options).schema
    return set(schema.covariates[schema.names.index("g")].levels)


def groups(table):
    study = prepare(table, "x", "y", ["z"], cluster="g", absorb="g")
    assert study.design.units == len(np.unique(study.groups))
    return study.design.units


def typed(table, folder, r):
    """The table in each form whose type says that g is exact."""
    category = table.astype({"g": "category"})
    yield category
    yield polars.from_pandas(table)
    yield polars.from_pandas(table).cast({"g": polars.Categorical})
    yield pyarrow.Table.from_pandas(table)
    yield pyarrow.Table.from_pandas(category).to_pandas(types_mapper=pd.ArrowDtype)
    for name, write in {
        "a.parquet": table.to_parquet,
        "category.parquet": category.to_parquet,
        "index.parquet": table.set_index("g").to_parquet,
        "a.feather": table.to_feather,
        "a.dta": lambda path: pyreadstat.write_dta(table, path),
        "a.sav": lambda path: pyreadstat.write_sav(table, path),
        "a.xpt": lambda path: pyreadstat.write_xport(table, path),
    }.items():
        write(folder / name)
        yield read_table(folder / name)
        yield read_table(folder / name, categorical=["g"])
    yield read_table(r.save(r.frame(table)))
    codes = category["g"].cat
    factor = r.vector(codes.codes + 1, levels=codes.categories, class_=["factor"])
    yield read_table(r.save(r.frame(table, g=factor)))


def test_typed_columns_are_exact(trial, tmp_path, r):
    table = with_labels(trial, EXACT, [0.2, 0.38, 0.02, 0.1, 0.2, 0.1])
    for own in typed(table, tmp_path, r):
        assert (levels(own), groups(own)) == (set(EXACT), len(EXACT))


def test_typed_strings_may_still_be_quantities(trial, tmp_path):
    gappy = trial.assign(w=trial["w"].mask(trial.index < 9))
    gappy.assign(w=gappy["w"].map(str).replace("nan", "NA")).to_parquet(tmp_path / "a.parquet")
    study = prepare(read_table(tmp_path / "a.parquet"), "x", "y")
    np.testing.assert_allclose(study.d, prepare(gappy, "x", "y").d)


def test_na_is_no_third_arm(trial):
    arms = trial["x"].map({1: "Drug", 0: "Placebo"}).mask(trial.index < 9, "NA")
    study = prepare(trial.assign(x=arms.astype("category")), "x", "y")
    np.testing.assert_array_equal(study.x, trial["x"][9:])


def as_typed_by_people(table, folder):
    yield table
    table.to_csv(folder / "a.csv", index=False)
    yield read_table(folder / "a.csv", categorical=["g"])


@pytest.mark.parametrize(
    ("names", "shares", "expected"),
    [
        (["North", " north", "NORTH.", "South"], [0.5, 0.05, 0.02, 0.43], {"North", "South"}),
        (["M", "m", "F", "f"], [0.47, 0.03, 0.47, 0.03], {"M", "F"}),
        (["AA", "Aa", "aa"], [0.3, 0.5, 0.2], None),
        (["AA", "Aa", "aa"], [0.85, 0.13, 0.02], None),
        (["k7Qa", "k7QA", "k7Qb"], [0.6, 0.05, 0.35], None),
        (["a1", "A1", "b1", "B1"], None, None),
    ],
)
def test_strays_merge_and_regular_spellings_do_not(trial, tmp_path, names, shares, expected):
    for table in as_typed_by_people(with_labels(trial, names, shares), tmp_path):
        assert (levels(table), groups(table)) == (expected or set(names), len(expected or names))


def test_slips_in_small_groups_merge(trial):
    names = pd.Series([f"v{k // 4}" for k in range(400)])
    slipped = names.mask(np.random.default_rng(0).random(400) < 0.1, names.str.upper())
    assert groups(trial.assign(g=slipped)) == 100


@pytest.mark.parametrize("use", [levels, groups])
def test_a_word_in_two_regular_spellings_is_refused(trial, use):
    with pytest.raises(InputError, match=r"(?i)'g' has 'north' in \d+ rows and 'north' in"):
        use(with_labels(trial, ["North", "north", "South"]))


def test_a_category_from_text_keeps_its_gaps(trial, tmp_path):
    with_labels(trial, ["north", "south", "NA"]).to_csv(tmp_path / "a.csv", index=False)
    assert levels(read_table(tmp_path / "a.csv", categorical=["g"])) == {"north", "south"}


def test_a_later_table_is_read_as_the_fits_was(trial):
    table = with_labels(trial, ["North", "South", "NA"])
    study = prepare(table, "x", "y", complete=["g"])
    mixed = table.assign(g=table["g"].mask(table.index % 2 == 0, table["g"].str.upper()))
    for later in (mixed, mixed.astype({"g": "category"}), polars.from_pandas(mixed)):
        np.testing.assert_array_equal(prepare_again(study, later).d, study.d)
    study = prepare(table.astype({"g": "category"}), "x", "y", complete=["g"])
    assert prepare_again(study, table).rows == len(table)


def test_a_missing_code_leaves_other_cases_alone(trial):
    table = with_labels(trial, ["AA", "Aa", "aa"])
    assert levels(table, missing={"g": "aa"}) == {"AA", "Aa"}
    study = prepare(table, "x", "y", missing={"g": "aa"})
    rows = table["g"] == "AA"
    np.testing.assert_array_equal(study.schema.encode(table[rows]), study.d[rows])


def test_a_saved_fit_and_its_exports_keep_the_case(quick, trial, tmp_path):
    table = with_labels(trial, ["AA", "Aa", "aa"])
    table = table.assign(x=table["x"].map({1: "Drug", 0: "Placebo"}), h=np.resize(["a", "A"], 400))
    fit = quick().fit(table, "x", "y", instruments="z", absorb="h")
    fit.save(tmp_path / "fit")
    assert load(tmp_path / "fit").instruments(table).equals(fit.instruments(table))
    fit = load(tmp_path / "fit", frame=table)
    assert fit.study.grouping.exact == ("h",)
    assert list(fit.effect_by("g").index[:3]) == ["AA", "Aa", "aa"]
    assert list(fit.response(["Placebo", "Drug"]).index) == ["Placebo", "Drug"]
    assert set(fit.simulate(200)["g"]) == {"AA", "Aa", "aa"}
    assert fit.to_arviz(draws=2).observed_data["d"].attrs["levels of g"] == ["AA", "Aa", "aa"]
    with pytest.raises(InputError, match="'aA', which the fit never saw"):
        fit.study.schema.encode(table.assign(g="aA"))
