import gzip

import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import InputError, read_table
from pyro_cocoiv.data.study import prepare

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
        (b"a;b;c\n1,234;2;3\n12,500;2;3\n", "may separate decimals or thousands"),
        (b"a;b;c\n1.234;2,5;3\n500;2;3\n", "may separate decimals or thousands"),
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


WRITERS = {
    "table.parquet": lambda table, path: table.to_parquet(path),
    "table.dta": lambda table, path: table.to_stata(path, write_index=False),
    "labelled.DTA": lambda table, path: table.astype({"region": "category"}).to_stata(
        path, write_index=False, value_labels={"offer": {0: "withheld", 1: "made"}}
    ),
    "table.xlsx": write_workbook,
    "table.tsv.gz": lambda table, path: table.to_csv(path, sep="\t", index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_study(mixed_table, tmp_path, name):
    path = tmp_path / name
    WRITERS[name](mixed_table, path)
    study, expected = (
        prepare(read_table(path, ["x", "y"]), "x", "y"),
        prepare(mixed_table, "x", "y"),
    )
    assert study.covariates == expected.covariates
    np.testing.assert_allclose(study.d, expected.d, atol=1e-12)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="Cannot read"):
        read_table(path)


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
