import csv
import io
import re

import pandas as pd
import pytest

from pyro_cocoiv import InputError, Printable, screen, side_by_side
from pyro_cocoiv.cli import main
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
    shown = [cells[row] for row in ("Verdict", "95% interval", "p-value", "Standard error")]
    assert shown == ["unconfirmed", "unbounded", "1.000", ""]
    assert cells["p-value, given the instruments"] == "< 0.001"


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
