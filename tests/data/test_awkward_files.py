"""What R, SAS, spreadsheets and Arrow can put in a file beside a plain table."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pyreadstat
import pytest
from pyarrow import feather, parquet

from pyro_cocoiv import InputError, read_table
from pyro_cocoiv.cli import main
from pyro_cocoiv.data.preparation import prepare


def study_of(table, controls=("w",), **options):
    return prepare(table, "x", "y", instruments="z", controls=controls, **options)


def assert_same(table, expected, **options):
    found, expected = study_of(table, **options), study_of(expected, **options)
    for part in ("d", "x", "y"):
        np.testing.assert_allclose(getattr(found, part), getattr(expected, part), atol=1e-9)


def assert_only_refused_if_used(path, trial, causes):
    table = read_table(path)
    assert_same(table, trial)
    command = f"screen {path} --treatment x --outcome y --instruments z --controls w --missing -9"
    assert main(command.split()) == 0
    for name, cause in causes.items():
        for use in ({"controls": ["w", name]}, {"cluster": name}):
            with pytest.raises(InputError, match=f"'{name}'.*{cause}|{cause}.*'{name}'"):
                study_of(table, **use)


class TestR:
    def test_matrices_and_named_vectors(self, trial, r):
        scaled = r.vector(trial["w"], dim=[400, 1], **{"scaled:center": [0.0]})
        names = r.vector([b"\0\0\0\xfe", r.vector(["a", "b"])])
        both = r.vector([*trial["w"], *trial["y"]], dim=[400, 2], dimnames=names)
        named = r.vector(trial["y"], names=map(str, range(400)))
        frame = r.frame(trial, w=scaled, y=named, m=both, inner=r.frame(trial[["z", "w"]]))
        table = read_table(r.save(frame))
        assert_same(table, trial)
        np.testing.assert_array_equal(table[["m.a", "m.b", "inner.w"]], trial[["w", "y", "w"]])

    def test_na_as_a_level_and_as_a_code(self, trial, r):
        factor = r.vector([1, 2, 3, None] * 100, levels=["NA", None, "b"], class_=["factor"])
        table = read_table(r.save(r.frame(trial, g=factor, k=r.vector([1, None] * 200))))
        assert table["g"][:4].astype(object).fillna("gap").tolist() == ["NA", "gap", "b", "gap"]
        assert table["k"].isna().sum() == 200

    def test_missing_values_and_text_codes_without_a_class(self, trial, r):
        y = r.vector(trial["y"].mask(trial.index < 9, 998), na_range=[990.0, 999.0])
        x = r.vector(trial["x"].map({1: "a", 0: "b"}), labels=r.vector("ab", names=["Yes", "No"]))
        assert_same(read_table(r.save(r.frame(trial, x=x, y=y))), trial[9:])

    def test_broken_down_times(self, trial, r):
        parts = {"sec": 0.0, "min": 30, "hour": 1, "mday": 31, "mon": 0, "year": 124}
        objects = [r.vector([value] * 400) for value in parts.values()]
        day = r.vector(objects, names=parts, class_=["POSIXlt", "POSIXt"])
        assert read_table(r.save(r.frame(trial, day=day)))["day"][0] == pd.Timestamp(
            "2024-01-31 1:30"
        )

    def test_odd_columns(self, trial, r):
        odd = [
            ("nested", r.vector([r.vector([1.0, 2.0])] * 400)),
            ("text", r.vector(["caf\udce9", "tea"] * 200)),
            ("day", r.vector([1e300] * 400, class_=["Date"])),
            *[("twice", r.vector(trial["x"], labels=r.vector([0], names=["No"])))] * 2,
        ]
        causes = {"nested": "lists", "text": "encoding", "day": "read", "twice": "more than one"}
        assert_only_refused_if_used(r.save(r.frame(trial, odd)), trial, causes)


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_of_several_data_sets(trial, tmp_path, version):
    path, content = tmp_path / "a.xpt", b""
    tables = {"NOTES": trial[["w"]], "FIRST": trial[:201], "SECOND": trial[201:]}
    for name, table in tables.items():
        pyreadstat.write_xport(table, path, table_name=name, file_format_version=version)
        content += path.read_bytes()[240 * bool(content) :]
        if name == "FIRST":
            path.write_bytes(content)
            assert_same(read_table(path, ["x", "y"]), table)
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"Choose a data set with --sheet.*NOTES, FIRST, SECOND"):
        read_table(path, ["x", "y"])
    assert_same(read_table(path, sheet="second"), tables["SECOND"])


@pytest.mark.parametrize(("suffix", "form"), [("dta", "%td"), ("sav", "DATE11")])
def test_bad_dates_and_bad_text_in_a_statistical_file(trial, tmp_path, suffix, form):
    table, path = trial.assign(day=9e13, text="cafe"), tmp_path / f"a.{suffix}"
    getattr(pyreadstat, f"write_{suffix}")(table, path, variable_format={"day": form})
    path.write_bytes(path.read_bytes().replace(b"cafe", b"c\xe9fe"))
    assert_only_refused_if_used(path, trial, {"day": "cannot be read", "text": "cannot be read"})


@pytest.mark.parametrize("name", ["a.parquet", "a.feather"])
def test_odd_arrow_columns(trial, tmp_path, name):
    table = pyarrow.Table.from_pandas(trial)
    for label, column in [
        ("day", pyarrow.array([2**31 - 1] * 400, pyarrow.date32())),
        ("nested", [[1, 2]] * 400),
        ("record", [{"a": k % 3} for k in range(400)]),
        *[("twice", range(400))] * 2,
    ]:
        table = table.append_column(label, [column])
    (parquet.write_table if "parquet" in name else feather.write_feather)(table, tmp_path / name)
    causes = {"day": "cannot be read", "nested": "arrays", "twice": "more than one"}
    assert_only_refused_if_used(tmp_path / name, trial, causes | {"record": "records"})


def write_xlsx(path, rows, merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for top, left, bottom, right in merged:
        book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save(path)


def write_ods(path, rows, merged):
    spans = {
        (top, left): f' table:number-rows-spanned="{bottom - top + 1}"'
        f' table:number-columns-spanned="{right - left + 1}"'
        for top, left, bottom, right in merged
    }

    def cell(value, span):
        if value is None:
            return "<table:covered-table-cell/>"
        if not isinstance(value, str):
            return f'<table:table-cell office:value-type="float" office:value="{value}"{span}/>'
        if value.startswith("="):
            return f'<table:table-cell table:formula="of:{value}"/>'
        opening = f'<table:table-cell office:value-type="string"{span}>'
        return f"{opening}<text:p>{value}</text:p></table:table-cell>"

    body = "".join(
        f"<table:table-row>{''.join(cell(v, spans.get((i, j), '')) for j, v in enumerate(row))}"
        "</table:table-row>"
        for i, row in enumerate(rows)
    )
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Data">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


every_workbook = pytest.mark.parametrize(
    ("name", "write"), [("a.xlsx", write_xlsx), ("a.ods", write_ods)]
)


@every_workbook
def test_merged_cells_hold_their_value_in_each_row(trial, tmp_path, name, write):
    trial["v"] = (trial.index // 10 % 7).astype(float)
    trial.loc[399, "w"] = trial.loc[399, "z"]
    body = trial.assign(v=trial["v"].astype(object).where(trial.index % 10 == 0, None))
    rows = [[None] * 5, ["Survey", *[None] * 4], ["x", "y", "z", "Controls", None]]
    rows += [[None, None, None, "w", "v"], *body.to_numpy().tolist()]
    rows[-1][3] = None
    merged = [(1, 0, 1, 4), (2, 3, 2, 4), *((2, k, 3, k) for k in range(3)), (403, 2, 403, 3)]
    merged += [(k, 4, k + 9, 4) for k in range(4, 404, 10)]
    shifted = [(top, left + 1, bottom, right + 1) for top, left, bottom, right in merged]
    write(tmp_path / name, [[None, *row] for row in rows], shifted)
    assert_same(read_table(tmp_path / name, ["x", "y"]), trial, controls=["w", "v"])


@every_workbook
@pytest.mark.parametrize("first", [0, 390])
def test_formulas_with_no_stored_value(trial, tmp_path, name, write, first):
    table = trial.assign(v=trial["w"].astype(object).mask(trial.index >= first, "=1+1"))
    write(tmp_path / name, [list(table), *table.to_numpy().tolist()], [])
    assert_only_refused_if_used(tmp_path / name, trial, {"v": "formulas"})


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (b"><f>1+1</f><v>0</v>", "<unreadable>"),
        (b"><f>1+1</f><v>2</v>", "2"),
        (b' t="str"><f>1+1</f><v></v>', "nan"),
    ],
)
def test_stored_results_are_told_from_placeholders(tmp_path, stored, expected):
    write_xlsx(tmp_path / "a.xlsx", [["a", "b", "c"], [1, "=1+1", 3], [4, 5, 6]], [])
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as old,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new,
    ):
        for name in old.namelist():
            text = old.read(name).replace(b"<v/>", b"<v></v>").replace(b"<v />", b"<v></v>")
            new.writestr(name, text.replace(b"><f>1+1</f><v></v>", stored))
    assert str(read_table(tmp_path / "b.xlsx")["b"][0]) == expected


@pytest.mark.parametrize("name", ["a.vcf", "a.VCF.gz", "a.txt.gz"])
def test_variant_calls_are_refused_by_name(tmp_path, name):
    text = b"##fileformat=VCFv4.2\n" * ("txt" in name) + b"#CHROM\tPOS\tID\n1\t2\t3\n"
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    with pytest.raises(InputError, match=r"VCF file.*a row for each person"):
        read_table(tmp_path / name)
