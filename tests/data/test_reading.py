import gzip
import tracemalloc
import warnings
import zipfile

import numpy as np
import pandas as pd
import polars
import pyarrow
import pyreadstat
import pytest
import rdata

from pyro_cocoiv import InputError, read_table
from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.preparation import prepare


def repr_float(value):
    return repr(float(value))


SAVED_AS = {
    "plain": lambda t: t.to_csv(index=False),
    "with index": lambda t: t.to_csv(),
    "tabs": lambda t: t.to_csv(index=False, sep="\t"),
    "european": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "windows": lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"),
    "title": lambda t: "Survey, wave 2\n\n" + t.to_csv(index=False),
    "padded title": lambda t: "Survey,,,,,\n,,,,,\n" + t.to_csv(index=False),
    "empty rows": lambda t: t.to_csv(index=False).replace("\n", "\n\n,,,,,\n", 3),
    "trailing separator": lambda t: t.to_csv(index=False).replace("\n", ",\n"),
    "spaces": lambda t: t.to_csv(index=False).replace(",", " , "),
    "single spaces": lambda t: t.to_csv(index=False, sep=" ", na_rep="NA"),
    "aligned": lambda t: t.to_string(index=False, float_format=repr_float) + "\n",
    "write.table": lambda t: t.to_csv(sep=" ", na_rep="NA", index_label=False),
    "write.table, tabs": lambda t: t.to_csv(sep="\t", index_label=False),
    "write.table, commas": lambda t: t.rename(index=str).to_csv(index_label=False, quoting=2),
    "NA": lambda t: t.to_csv(index=False, na_rep="NA"),
    "letter case": lambda t: t.to_csv(index=False).replace("north", "North", 40),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("header", [(), ("x", "y")])
def test_saved_forms_give_the_same_study(mixed_table, tmp_path, form, header):
    path = tmp_path / "table.csv"
    path.write_bytes(SAVED_AS[form](mixed_table).encode())
    study, expected = prepare(read_table(path, header), "x", "y"), prepare(mixed_table, "x", "y")
    assert study.covariates == expected.covariates
    np.testing.assert_allclose(study.d, expected.d, atol=1e-12)
    np.testing.assert_allclose(study.y, expected.y, atol=1e-12)


def test_known_names_match_in_any_letter_case(tmp_path):
    (tmp_path / "table.csv").write_text("Wage,EDUC,age,Age\n1,2,3,4\n")
    assert list(read_table(tmp_path / "table.csv", ["wage", "educ", "AGE"])) == [
        "wage",
        "educ",
        "age",
        "Age",
    ]


def test_gzip_and_the_label_none(tmp_path):
    path = tmp_path / "table.csv.gz"
    path.write_bytes(gzip.compress(b"a,b,c\n1,None,2\n3,Some,4\n"))
    assert read_table(path).to_dict("list") == {"a": [1, 3], "b": ["None", "Some"], "c": [2, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no table"),
        ("a,b,c\n1,é,3\n".encode("cp1252"), "not utf-8 text"),
        (b"a,b,c\n1,2,3\n1,2,5,3\n", "Line 3 has 4 cells"),
        (b"a,b,c\n1,2,3\nSource: a survey\n", "Line 3 has 1 cells"),
        (b'a,b,c\n1,"one, two\nand, x, y",3\n1,2,3\n"1,2",3\n', "Line 4 has 2 cells"),
        (b"##fileformat=VCFv4.2\n#CHROM\tPOS\tID\n1\t2\t3\n", "VCF file.*a row for each person"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\xff", "Cannot read .* it is not text"),
        ("a,b,c\n1,2,3\n".encode("utf-16"), "not utf-8 text"),
        (b"id,x,y\n1,2,5,3\n2,4,5,3\n", "Line 2 has 4 cells"),
        (None, "No such file"),
    ],
)
def test_unreadable_files_name_the_cause(tmp_path, content, message):
    path = tmp_path / "table.csv"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(path)


def write_workbook(table, path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame([["Notes on the survey"]]).to_excel(writer, sheet_name="About")
        table.to_excel(writer, sheet_name="Data", index=False, startrow=3, startcol=1)
        writer.sheets["Data"]["A1"] = "Survey, wave 2"


def write_first_feather(table, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        table.to_feather(path, version=1)


def for_r(table):
    """rdata writes text only from pandas' older string type."""
    return table.astype(dict.fromkeys(["x", "region", "village"], pd.StringDtype("python")))


WRITERS = {
    **dict.fromkeys(
        ["a.csv", "a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.csv.zip"],
        lambda table, path: table.to_csv(path, index=False),
    ),
    "a.csv.zst": lambda table, path: path.write_bytes(
        pyarrow.compress(table.to_csv(index=False).encode(), "zstd", asbytes=True)
    ),
    "a.txt": lambda table, path: table.to_csv(path, sep=" ", index=False, na_rep="NA"),
    "a.parquet": lambda table, path: table.set_index("village").to_parquet(path),
    "a.feather": lambda table, path: table.to_feather(path),
    "a.arrows": lambda table, path: polars.from_pandas(table).write_ipc_stream(path),
    "stream.arrow": lambda table, path: polars.from_pandas(table).write_ipc_stream(path),
    "first.feather": write_first_feather,
    "a.dta": lambda table, path: table.to_stata(path, write_index=False, version=118),
    "labelled.DTA": lambda table, path: table.astype({"region": "category"}).to_stata(
        path, write_index=False, value_labels={"offer": {0: "withheld", 1: "made"}}
    ),
    "a.sav": lambda table, path: pyreadstat.write_sav(table, path),
    "a.zsav": lambda table, path: pyreadstat.write_sav(table, path, compress=True),
    "a.por": lambda table, path: pyreadstat.write_por(table, path),
    "a.xpt": lambda table, path: pyreadstat.write_xport(table, path),
    "a.rds": lambda table, path: rdata.write_rds(path, for_r(table)),
    "a.RData": lambda table, path: rdata.write_rda(
        path, {"survey": for_r(table)}, compression="xz"
    ),
    "a.xlsx": write_workbook,
}


def survey(seed):
    """Columns of each kind, in an order and with gaps that depend on the seed."""
    rng, rows = np.random.default_rng(seed), 200
    offer, (u, income) = rng.integers(2, size=rows), rng.normal(size=(2, rows))
    columns = {
        "x": np.where(offer + u > 0.5, "treated", "untreated").astype(object),
        "y": np.where(rng.random(rows) < 0.05, np.nan, rng.normal(u).round(6)),
        "offer": offer,
        "income": (income * 10.0 ** rng.integers(-2, 5)).round(6),
        "age": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(18, 80, rows)),
        "region": rng.choice(["north", "south east", "west"], rows).astype(object),
        "village": rng.choice([f"{k // 20}.{k % 20}v" for k in range(40)], rows).astype(object),
    }
    return pd.DataFrame(columns)[rng.permutation(list(columns))]


def assert_same_study(table, original):
    study, expected = (prepare(own, "x", "y", cluster="village") for own in (table, original))
    assert [str(name).lower() for name in study.covariates] == list(expected.covariates)
    for part in ("d", "x", "y"):
        np.testing.assert_allclose(getattr(study, part), getattr(expected, part), atol=1e-9)
    np.testing.assert_array_equal(study.design.clusters, expected.design.clusters)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_study(tmp_path, name, seed):
    WRITERS[name](survey(seed), tmp_path / name)
    assert_same_study(read_table(tmp_path / name, ["x", "y", "village"]), survey(seed))


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("a.csv", "a.txt")])
def test_a_file_that_is_cut_short_is_not_blamed_on_its_encoding(tmp_path, name):
    WRITERS[name](survey(0), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="Cannot read") as refusal:
        read_table(path)
    assert "--encoding" not in str(refusal.value)


@pytest.mark.parametrize(
    "convert",
    [
        polars.from_pandas,
        lambda table: polars.from_pandas(table).cast({"region": polars.Categorical}),
        pyarrow.Table.from_pandas,
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.set_index(["village", "x"]),
    ],
)
def test_other_tables_give_the_same_study(convert):
    assert_same_study(convert(survey(0)), survey(0))


def test_parquet_keeps_its_index_and_its_categories(tmp_path):
    table = survey(0).assign(
        sector=pd.Categorical(np.arange(200) % 3 * 11), year=np.arange(200) % 4
    )
    table.set_index(["village", "year"]).to_parquet(tmp_path / "panel.parquet")
    study = prepare(read_table(tmp_path / "panel.parquet"), "x", "y", cluster="village")
    assert study.schema.covariates[study.schema.names.index("sector")].kind == "categorical"
    assert (study.design.units, "year" in study.covariates) == (table["village"].nunique(), False)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv", "arrow"])
def test_durations_are_quantities(tmp_path, name):
    minutes = np.random.default_rng(0).integers(5, 3000, 200)
    table = survey(0).assign(commute=pd.to_timedelta(minutes, unit="min"))
    if name == "arrow":
        table = pyarrow.Table.from_pandas(table).to_pandas(types_mapper=pd.ArrowDtype)
    else:
        WRITERS[name](table, tmp_path / name)
        table = read_table(tmp_path / name, ["x", "y"])
    assert_same_study(table, survey(0).assign(commute=minutes))


class TestGroupLabels:
    LABELS = (
        [str(2 * 10**16 + k) for k in range(20)],
        [str(7 * 10**24 + k) for k in range(20)],
        [f"1.{k}" for k in range(1, 21)],
        [f"{k:02}" for k in range(1, 11)] + [str(k) for k in range(1, 10)] + ["11"],
    )

    @pytest.mark.parametrize("separator", [",", ";"])
    @pytest.mark.parametrize("labels", LABELS)
    def test_they_never_pass_through_a_float(self, tmp_path, labels, separator):
        table = survey(0).assign(g=labels * 10)
        table.loc[table["y"].isna(), "g"] = None
        table.to_csv(path := tmp_path / "a.csv", sep=separator, index=False)
        study = prepare(read_table(path), "x", "y", ["offer"], cluster="g", absorb="g")
        assert study.design.units == study.design.absorbed.max() + 1 == 20
        study = prepare(read_table(path, categorical=["g"]), "x", "y", ["g"])
        assert len(study.schema.covariates[0].levels) == 20

    def test_long_integers_with_gaps_stay_apart_in_arrow(self):
        table = polars.from_pandas(survey(0)).with_row_index()
        ids = polars.when(polars.col("y").is_not_null()).then(
            polars.col("index").cast(int) % 20 + 2 * 10**16
        )
        assert (
            prepare(table.with_columns(g=ids), "x", "y", ["offer"], cluster="g").design.units == 20
        )

    def test_they_follow_the_rules_for_labels(self):
        table = survey(0)
        respelt = table["village"].mask(table.index % 15 == 0, " " + table["village"].str.upper())
        assert_same_study(table.assign(village=respelt), table)
        with pytest.raises(InputError, match=r"'village' has missing values\. In text, 'NA'"):
            prepare(
                table.assign(village=respelt.mask(table.index < 9, "NA")),
                "x",
                "y",
                cluster="village",
            )


class TestOneConvention:
    def read(self, tmp_path, text):
        (tmp_path / "a.csv").write_text(text, "utf-8")
        return read_table(tmp_path / "a.csv")

    def test_commas_among_decimal_points_are_not_decimals(self, tmp_path):
        table = self.read(tmp_path, 'w,k,ticked\n0.25,1,"1,2"\n0.5,2,3\n0.75,3,"4,1"\n')
        assert Column.describe("ticked", table["ticked"]).levels == ("1,2", "3", "4,1")

    def test_ticked_boxes_are_labels_in_any_table(self):
        assert Column.describe("a", pd.Series(["1", "2", "1,2", 3, "2,3"])).kind == "categorical"
        assert Column.describe("a", pd.Series(["1", "5", "1,5", "2"])).kind == "continuous"

    def test_clear_numbers_settle_the_others(self, tmp_path):
        assert self.read(tmp_path, "a;b;c\n1.234;2,5;3\n500;2;3\n")["a"].tolist() == [1234, 500]
        assert self.read(tmp_path, 'a,b,c\n"1,234",2.5,3\n500,2,3\n')["a"].tolist() == [1234, 500]

    def test_a_typeset_minus_is_a_minus(self, tmp_path):
        assert self.read(tmp_path, "a;b;c\n−5;2,5;3\n6;2;3\n")["a"].tolist() == [-5, 6]

    def test_two_conventions_for_quantities_are_refused(self, tmp_path):
        rows = "".join(f"{k}.5;{k}.25;{k},5\n" for k in range(100))
        with pytest.raises(InputError, match="decimal points, but column 'c' has '0,5'"):
            Column.describe("c", self.read(tmp_path, "a;b;c\n" + rows)["c"])

    @pytest.mark.parametrize("cells", [("1,234", "12,500"), ("1.234", "500")])
    def test_an_ambiguous_mark_is_refused_where_it_is_used(self, tmp_path, cells):
        table = self.read(tmp_path, "a;b;c\n{};2;3\n{};4;3\n".format(*cells))
        assert table["b"].tolist() == [2, 4]
        with pytest.raises(InputError, match="may separate decimals or thousands"):
            Column.describe("a", table["a"])


class TestLimits:
    @pytest.mark.parametrize(
        ("block", "message"),
        [
            (b"1,2,3\n", "5,000,000 rows"),
            (b"1,2,3,", "characters in one line"),
            (b"x" * 99 + b"\n", "bytes"),
        ],
    )
    def test_a_swollen_file_is_refused_in_little_memory(
        self, tmp_path, monkeypatch, block, message
    ):
        monkeypatch.setattr("pyro_cocoiv.data.readers.streams.MAX_BYTES", 50_000_000)
        member = gzip.compress(block * (10_000_000 // len(block)))
        (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"x,y,z\n") + member * 300)
        tracemalloc.start()
        try:
            with pytest.raises(InputError, match=f"too large.*{message}"):
                read_table(tmp_path / "a.csv.gz")
            assert tracemalloc.get_traced_memory()[1] < 20_000_000
        finally:
            tracemalloc.stop()

    @pytest.mark.parametrize(
        "name",
        [
            "a.parquet",
            "a.feather",
            "a.arrows",
            "first.feather",
            "a.dta",
            "a.sav",
            "a.xpt",
            "a.rds",
            "a.xlsx",
        ],
    )
    def test_every_format_has_the_limit(self, tmp_path, monkeypatch, name):
        monkeypatch.setattr("pyro_cocoiv.data.limits.MAX_CELLS", 1000)
        WRITERS[name](survey(0), tmp_path / name)
        with pytest.raises(InputError, match="over 1,000 cells"):
            read_table(tmp_path / name)

    def test_an_archive_of_several_files_is_refused(self, tmp_path):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for name in ("a.csv", "b.csv"):
                archive.writestr(name, "a,b,c\n1,2,3\n")
        with pytest.raises(InputError, match="holds 2 files"):
            read_table(tmp_path / "a.zip")


def test_options_settle_what_a_file_leaves_open(mixed_table, tmp_path):
    write_workbook(mixed_table, tmp_path / "two.xlsx")
    with pytest.raises(InputError, match=r"Choose a sheet.*About, Data"):
        read_table(tmp_path / "two.xlsx")
    assert len(read_table(tmp_path / "two.xlsx", sheet="Data")) == len(mixed_table)
    (tmp_path / "old.csv").write_text("année,b,c\n1930,2,3\n", encoding="utf-16")
    table = read_table(tmp_path / "old.csv", encoding="utf-16", categorical=["année"])
    assert list(table["année"].cat.categories) == [1930]


def test_a_row_of_totals_is_refused(mixed_table, tmp_path):
    totals = mixed_table[["x", "y", "income"]].sum().to_frame().T
    pd.concat([mixed_table, totals]).to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(InputError, match="totals"):
        read_table(tmp_path / "table.csv")
