"""``using="linear"`` in the summary, the report and the command line."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import InputError, Priors, screen
from pyro_cocoiv.cli import main
from pyro_cocoiv.support.numerals import alike


@pytest.fixture
def answer(mixed_table):
    return screen(mixed_table, "x", "y", instruments="offer", priors=Priors(effect=(0, 0.1)))


def test_each_output_is_about_the_textbook_model_alone(answer, mixed_table, tmp_path):
    stated, found = (
        answer.effect(using="linear", level=0.9),
        answer.to_dict(using="linear", level=0.9),
    )
    assert abs(stated.estimate - answer.effect().estimate) > stated.std_error
    assert (found["estimate"], tuple(found["interval"])) == (stated.estimate, stated.interval)
    assert found["rows_used"] == len(mixed_table.dropna()) == 600 - found["rows_dropped"]
    assert found["additions"] == []
    assert answer.sensitivity([0], using="linear")["estimate"].item() == pytest.approx(
        stated.estimate
    )

    by_region = answer.to_dict(using="linear", by="region")["groups"]["region"]
    expected = answer.effect_by("region", using="linear")["estimate"].tolist()
    assert [group["estimate"] for group in by_region.values()] == expected

    answer.report(tmp_path / "out.html", using="linear")
    for text in (
        " ".join(answer.summary(using="linear").split()),
        (tmp_path / "out.html").read_text(),
    ):
        assert "It is textbook 2SLS" in text
        assert not re.search("Added to|Your prior|were kept", text)
    with pytest.raises(InputError, match='"both" or "linear"'):
        answer.summary(using="z")


def test_each_of_several_treatments_gets_it():
    a, b, u, v, w, e = np.random.default_rng(0).normal(size=(6, 500))
    frame = pd.DataFrame({"a": a, "b": b, "w": w, "p": a + u, "q": b + v + w**2})
    frame["y"] = frame["p"] - frame["q"] + w**2 + u + e
    answer = screen(frame, ["p", "q"], "y", instruments=["a", "b"])
    found = answer.to_dict(using="linear")["treatments"]["q"]["estimate"]
    assert found == answer.effect(using="linear", treatment="q").estimate
    assert found != answer.effect(treatment="q").estimate
    alone = screen(frame, ["p", "q"], "y", instruments=["a", "b"], using="linear")
    assert alone.effect(treatment="q").estimate == pytest.approx(found)
    assert alone.effect().estimate == pytest.approx(answer.effect(using="linear").estimate)


@pytest.mark.parametrize("design", [{}, {"cluster": "region"}, {"absorb": "region"}])
def test_screening_it_alone_gives_the_same_model(mixed_table, design, tmp_path):
    question = {"instruments": "offer", **design}
    alone = screen(mixed_table, "x", "y", using="linear", **question)
    whole = screen(mixed_table, "x", "y", **question)
    for level in (0.95, 0.8):
        found, expected = alone.to_dict(level=level), whole.to_dict(using="linear", level=level)
        for key in ("estimate", "std_error", "interval", "p_value", "first_stage_f", "rows_used"):
            assert found[key] == pytest.approx(expected[key], rel=1e-8), key
    assert alone.endogeneity.statistic == pytest.approx(whole.endogeneity.statistic)
    assert alone.effect(using="linear") == alone.effect()
    assert alone.effect("liml").estimate == pytest.approx(alone.effect().estimate)
    assert "It is textbook 2SLS" in " ".join(alone.summary().split())
    assert len(alone.leave_one_out()) == alone.study.design.units
    alone.report(tmp_path / "out.html")
    assert "using=&quot;linear&quot;," in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs instruments="),
        ({"instruments": "offer", "priors": Priors(effect=(0, 1))}, "takes no prior"),
        ({"instruments": "offer", "priors": Priors(exclusion={"offer": (0, 1)})}, "takes no prior"),
        ({"instruments": "offer", "using": "z"}, '"both" or "linear"'),
    ],
)
def test_it_refuses_what_it_would_have_to_ignore(mixed_table, arguments, message):
    with pytest.raises(InputError, match=message):
        screen(mixed_table, "x", "y", **{"using": "linear", **arguments})


def test_it_has_no_other_model_to_give(mixed_table):
    alone = screen(mixed_table, "x", "y", instruments="offer", using="linear")
    with pytest.raises(InputError, match="textbook model alone"):
        alone.effect(using="terms")


def test_the_command_line_takes_it(mixed_table, tmp_path, capsys):
    mixed_table.to_csv(tmp_path / "in.csv", index=False)
    options = "--treatment x --outcome y --instruments offer --using linear --json --coefficients"
    command = ["screen", str(tmp_path / "in.csv"), *options.split()]
    assert main([*command, "--table", str(tmp_path / "out.csv")]) == 0
    expected = screen(mixed_table, "x", "y", instruments="offer").effect(using="linear").estimate
    assert json.loads(capsys.readouterr().out)["estimate"] == pytest.approx(expected)
    table = pd.read_csv(tmp_path / "out.csv", index_col=0)
    assert (list(table), "Control: age" in table.index) == (["OLS", "Textbook 2SLS"], True)
    assert main(command) == 2


def test_a_tables_numbers_share_their_decimals():
    write = alike([[1234.5, np.inf], [0.0213, -0.00001]])
    assert [*map(write, (1234.5, 0.0213, -0.00001, np.nan))] == [
        "1,234.5000",
        "0.0213",
        "0.0000",
        "",
    ]
