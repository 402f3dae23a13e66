import csv
import io
import re

import pandas as pd
import pytest
from linearmodels.iv import IV2SLS

from pyro_cocoiv import InputError, Printable, datasets, screen, side_by_side
from pyro_cocoiv.cli import main
from pyro_cocoiv.findings.tables.coefficients import LinearModel
from pyro_cocoiv.reporting.formats import RowStyle
from pyro_cocoiv.support.numerals import number, span

AWKWARD = r"=SUM(A1) | *b* [c](d) <i> 50% & $x_1^2$ \input{e} ~#"


@pytest.fixture
def answer(mixed_table):
    return screen(mixed_table.rename(columns={"y": AWKWARD}), "x", AWKWARD, instruments="offer")


def test_its_columns_are_the_estimators_answers(answer, mixed_table):
    table = side_by_side(answer, ["ols", "linear", "gmm"], level=0.9).frame
    assert list(table) == ["OLS", "Textbook 2SLS", "GMM"]
    linear = answer.effect(using="linear", level=0.9)
    assert table.loc["90% interval", "Textbook 2SLS"] == linear.confidence_set
    expected = answer.comparisons["estimate"]["OLS, adjusted"], linear.estimate
    assert list(table.loc["Estimate"]) == pytest.approx([*expected, answer.effect("gmm").estimate])
    assert list(table.loc["Rows"]) == [600, len(mixed_table.dropna()), 600]


def test_a_doubtful_fit_shows_its_verdict_and_no_bare_conditional_figure(answer, mixed_table):
    table = side_by_side({"declared": answer, "found": screen(mixed_table, "x", "y")})
    cells = {row[0]: row[2] for row in table.cells()}
    shown = [cells[row] for row in ("Verdict", "95% interval", "p-value")]
    assert shown == ["unconfirmed", "unbounded", "1.000"]
    assert table.frame.loc["Standard error", "found"] is None
    assert cells["p-value, given the instruments"] == "< 0.001"


def test_coefficients_and_the_first_stage_are_those_of_linearmodels():
    frame, controls = datasets.load_card(), ["exper", "expersq", "black", "south"]
    fit = screen(frame, "educ", "lwage", instruments="nearc4", controls=controls)
    table = side_by_side(fit, ["ols", "linear"], coefficients=["south", "exper"]).frame
    exog = frame[controls].assign(one=1)
    ols = IV2SLS(frame["lwage"], exog.join(frame["educ"]), None, None).fit(debiased=True)
    iv = IV2SLS(frame["lwage"], exog, frame["educ"], frame["nearc4"]).fit(debiased=True)
    first = IV2SLS(frame["educ"], exog.join(frame["nearc4"]), None, None).fit(debiased=True)
    for column, label, name, result in [
        ("OLS", "Control: south", "south", ols),
        ("Textbook 2SLS", "Control: exper", "exper", iv),
        ("Textbook 2SLS", "Instrument: nearc4", "nearc4", first),
    ]:
        found = table.loc[[label, f"{label}, standard error"], column].tolist()
        assert found == pytest.approx([result.params[name], result.std_errors[name]], rel=1e-6)
    assert "Control: black" not in table.index
    assert table.loc["Instrument: nearc4", "OLS"] is None
    assert table.loc["Mean of the outcome"].tolist() == pytest.approx([frame["lwage"].mean()] * 2)


def test_the_coefficients_of_ols_come_from_the_regression_that_gave_its_estimate(answer):
    study = answer.study
    table = LinearModel(study, study.instruments, 0.95).least_squares()
    expected = answer.comparisons["estimate"]["OLS, adjusted"]
    assert any(column.has_gaps for column in study.schema.covariates)
    assert table["estimate"]["x"] == pytest.approx(expected)


def test_it_shows_what_each_column_holds_and_puts_errors_beneath(mixed_table):
    frame = mixed_table.dropna()
    fits = [
        screen(frame, "x", "y", instruments="offer", controls=["age"]),
        screen(frame, "x", "y", instruments="offer", controls=["age", "income"], absorb="region"),
    ]
    table = side_by_side(fits, coefficients=True)
    marks = table.frame.loc[["Controls: age", "Controls: income", "Fixed effects: region"]]
    assert marks.to_numpy().tolist() == [["Yes", "Yes"], ["No", "Yes"], ["No", "Yes"]]
    rows = list(table.cells())
    for title in ("Estimate", "age", "offer"):
        place = [row[0] for row in rows].index(title)
        (_, *values), (blank, *errors) = rows[place : place + 2]
        assert blank == ""
        assert all(re.fullmatch(r"\(\d+\.\d+\)", error) for error in errors)
        assert len({len(own.strip("()").split(".")[1]) for own in values + errors}) == 1
    assert r"\multicolumn{3}{l}{\emph{First stage}}" in table.to_latex()
    with pytest.raises(InputError, match="No fit has the control agee"):
        side_by_side(fits, coefficients=["agee"])
    with pytest.raises(InputError, match='Only the estimators "ols" and "linear"'):
        side_by_side(fits, ["default"], coefficients=True)


def test_a_panel_is_headed_by_its_style_and_not_by_its_text():
    frame = pd.DataFrame({"a": [1.0, None, 2.0]}, ["first", "empty", "last"], dtype=object)
    lines = [RowStyle("x", panel="Tests"), RowStyle("Tests", panel="Tests")]
    latex = Printable(frame, [*lines, RowStyle("y", panel="R&D")]).to_latex().splitlines()
    headings = [line for line in latex if line.startswith(r"\multicolumn")]
    assert headings == [rf"\multicolumn{{2}}{{l}}{{\emph{{{t}}}}} \\" for t in ("Tests", r"R\&D")]
    assert r"Tests &  \\" in latex


def test_names_stay_text_in_each_format(answer):
    from markdown_it import MarkdownIt

    table = side_by_side({"007": answer, "[two]\nlines": answer})
    header, outcome, *rows = csv.reader(io.StringIO(table.to_csv()))
    assert (header[1:], outcome[1]) == (["'007", "[two]\nlines"], f"'{AWKWARD}")
    assert float(next(own for own in rows if own[0] == "Estimate")[1]) == answer.effect().estimate

    tokens = MarkdownIt("commonmark").enable("table").parse(table.to_markdown())
    cells = [child for own in tokens for child in own.children or ()]
    assert {own.type for own in cells} == {"text"}
    assert [own.content for own in cells].count(AWKWARD) == 2

    assert (
        r"Outcome & =SUM(A1) \textbar{} {*}b{*} {[}c{]}(d) \textless{}i\textgreater{} 50\% \& "
        r"\$x\_1\textasciicircum{}2\$ \textbackslash{}input\{e\} \textasciitilde{}\# & "
    ) in table.to_latex()


def test_any_result_table_can_be_printed(answer):
    lines = Printable(answer.balance()).to_markdown().splitlines()
    assert lines[0].startswith("| instrument | covariate | mean |")
    assert len(lines) == 2 + len(answer.balance())


@pytest.mark.parametrize(
    ("value", "text"),
    [(13_052.4, "13,052"), (-0.00012344, "-0.0001234"), (999.97, "1,000"), (3.0, "3"), (-0.0, "0")],
)
def test_numbers_have_no_exponent(value, text):
    assert number(value) == text


def test_a_summary_of_large_numbers_has_no_exponents_or_jargon(mixed_table):
    text = screen(mixed_table.assign(y=mixed_table["y"] * 1e6), "x", "y").summary(by="income")
    assert not re.search(r"\de[+-]\d|\bsources?\b|\bterms?\b|\binf\b|\bnan\b", text)
    assert span((-float("inf"), -1), (2, float("inf"))) == "-1 or less, or 2 or more"


def test_bad_requests_are_named(answer, tmp_path):
    with pytest.raises(InputError, match="estimators must be among"):
        side_by_side(answer, ["lasso"])
    with pytest.raises(InputError, match="fits must be"):
        side_by_side([answer.effect()])
    with pytest.raises(InputError, match=r"must end in \.tex"):
        side_by_side(answer).save(tmp_path / "table.xlsx")


def test_the_command_line_has_groups_a_level_and_a_table(mixed_table, tmp_path, capsys):
    mixed_table.to_csv(tmp_path / "in.csv", index=False)
    question = "--treatment x --outcome y --instruments offer --controls income --level 0.9"
    command = ["screen", str(tmp_path / "in.csv"), *question.split()]
    assert main([*command, "--by", "region", "--table", str(tmp_path / "out.csv")]) == 0
    assert re.search(r"Effect by region\nregion +Effect +90% interval", capsys.readouterr().out)
    assert "90% interval" in pd.read_csv(tmp_path / "out.csv", index_col=0).index
    assert main([*command, "--by", "regoin"]) == 2
    assert "Did you mean 'region'" in capsys.readouterr().err
