"""Declared columns that are blank or nearly collinear, and fill values."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import InputError, screen
from pyro_cocoiv.cli import main
from pyro_cocoiv.data.preparation import prepare


def linear(table, instruments="z", **options):
    found = screen(table, "x", "y", instruments=instruments, **options)
    return found.effect(using="linear").estimate


def years(count, rows=1200):
    """The instrument and the outcome both follow a cubic in the year."""
    rng = np.random.default_rng(0)
    year, (z, u, e) = 2018 + rng.integers(count, size=rows), rng.normal(size=(3, rows))
    t = (year - year.mean()) / year.std()
    z = z + t**2 + t**3
    y = 2 * (z + u + e) + 3 * (t**2 + t**3) + u
    columns = {f"p{k}": year.astype(float) ** k for k in (1, 2, 3)}
    columns |= {f"t{k}": t**k for k in (1, 2, 3)}
    return pd.DataFrame(
        {"x": z + u + e, "y": y, "z": z, "g": rng.integers(9, size=rows), **columns}
    )


@pytest.mark.parametrize("count", [3, 4, 8])
@pytest.mark.parametrize("options", [{}, {"absorb": "g", "weights": "p1"}])
def test_a_year_and_its_square_are_both_used(count, options):
    table = years(count).assign(year=lambda t: t["p1"])
    expected = pytest.approx(linear(table, controls=["t1", "t2"], **options), rel=1e-5)
    assert linear(table, controls=["year", "p2"], **options) == expected
    assert linear(table, covariates=["year", "p2"], **options) == expected


def test_the_square_reaches_the_coefficients_and_may_be_an_instrument():
    table = years(4)
    found = screen(table, "x", "y", instruments="z", controls=["p1", "p2"])
    assert found.coefficients().loc[["p1", "p2"], "estimate"].notna().all()
    expected = pytest.approx(linear(table, "t2", controls="t1"), rel=1e-5)
    assert linear(table, "p2", controls="p1") == expected


@pytest.mark.parametrize("count", [4, 30])
@pytest.mark.parametrize("role", ["controls", "covariates"])
def test_a_remainder_too_faint_to_use_is_refused(count, role):
    with pytest.raises(InputError, match=r"'p\d' is nearly collinear with p\d, p\d.*centred"):
        prepare(years(count), "x", "y", instruments="z", **{role: ["p1", "p2", "p3"]})


def test_exact_and_rounded_combinations_change_nothing():
    table = years(3)
    assert set(prepare(table, "x", "y", instruments="z", controls=["p1", "p2", "t2"]).unused)
    shares = np.random.default_rng(1).dirichlet(np.ones(3), len(table)).astype(np.float32)
    table[["a", "b", "c"]] = shares
    assert linear(table, controls=["a", "b", "c"]) == pytest.approx(
        linear(table, controls=["a", "b"]), rel=1e-5
    )


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "empty"), ("NA", "empty"), (0, "constant"), ("a", "constant")]
)
@pytest.mark.parametrize("part", ["control", "instrument"])
def test_a_blank_declared_column_is_refused(trial, part, value, cause):
    roles = {"instruments": ["z"], "controls": ["w"]}
    roles[f"{part}s"].append("v")
    with pytest.raises(InputError, match=f"The {part} 'v' is {cause}"):
        prepare(trial.assign(v=value), "x", "y", **roles)


@pytest.mark.parametrize(("rows", "binary"), [(45_000, True), (500, False)])
def test_an_instrument_may_nearly_equal_the_treatment(rows, binary):
    rng = np.random.default_rng(0)
    z, u, noise = rng.normal(size=(3, rows))
    x = z + 0.003 * u
    if binary:
        z, x = (z > 0) * 1.0, (z > 0) * 1.0
        x[z.argmax()] = 0
    table = pd.DataFrame({"x": x, "y": 2 * x + u + noise, "z": z})
    effect = screen(table, "x", "y", instruments="z").effect()
    assert effect.estimate == pytest.approx(np.cov(z, table["y"])[0, 1] / np.cov(z, x)[0, 1], 1e-3)
    assert (effect.verdict, effect.interval[0] < 2 < effect.interval[1]) == ("identified", True)
    for copy in (3 * x, np.exp(x), (3.281 * x).round(2)):
        with pytest.raises(InputError, match="'x' is determined exactly by z"):
            prepare(table.assign(z=copy), "x", "y", instruments="z")
    with pytest.raises(InputError, match="'x' is determined exactly by z"):
        prepare(table.assign(v=u + x[::-1]), "x", "y", instruments="v", controls="z")


FILLS = [-3.4028234663852886e38, -3.4e38, 9.969209968386869e36, -1.7976931348623157e308, 1e20]
FILLS += [-2147483648, 32767, -9999, -999.9]


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("name", ["y", "w"])
def test_a_fill_value_is_refused_and_the_advice_works(trial, name, fill):
    gaps = trial.index % 50 == 0
    expected = prepare(trial.assign(**{name: trial[name].mask(gaps)}), "x", "y")
    for kind in (float, str, *[np.float32] * (abs(fill) < 1e39)):
        table = trial.assign(**{name: trial[name].mask(gaps, fill).astype(kind)})
        with pytest.raises(InputError, match=f"'{name}' has .* in 8 .*missing=") as refusal:
            prepare(table, "x", "y")
        shown = float(re.search(rf"--missing {name}=(\S+)\)", str(refusal.value))[1])
        assert shown == pytest.approx(fill, rel=1e-4)
        study = prepare(table, "x", "y", missing={name: shown})
        np.testing.assert_allclose(study.d, expected.d, atol=1e-5)


def test_fill_values_in_weights_new_rows_and_two_valued_columns(trial):
    filled = trial.assign(w=trial["w"].abs().mask(trial.index < 3, 9.97e36))
    for attempt in (
        lambda: prepare(filled, "x", "y", weights="w"),
        lambda: prepare(trial, "x", "y").schema.encode(filled[:1]),
        lambda: prepare(filled.assign(w=filled["w"].where(trial.index < 3, 0)), "x", "y"),
    ):
        with pytest.raises(InputError, match=r"9\.97e\+36.*fill value"):
            attempt()


def test_large_measurements_are_no_fill_values(trial):
    rng = np.random.default_rng(0)
    income = rng.lognormal(11, 1.5, 400).clip(max=999_999)
    table = trial.assign(
        mass=rng.lognormal(69, 1, 400),
        tail=rng.pareto(0.5, 400),
        income=income,
        fee=trial["z"] * 999,
    )
    assert set(prepare(table, "x", "y").unused) <= {"z", "fee"}


def test_the_command_line_takes_a_rounded_fill_value(trial, tmp_path, capsys):
    trial.assign(y=trial["y"].mask(trial.index < 5, FILLS[0])).to_csv(path := tmp_path / "a.csv")
    command = f"screen {path} --treatment x --outcome y --instruments z --json --missing -3.4e38"
    assert main(command.split()) == 0
    expected = screen(trial[5:], "x", "y", instruments="z").effect().estimate
    assert json.loads(capsys.readouterr().out)["estimate"] == pytest.approx(expected)


def test_with_no_role_declared_a_remainder_too_faint_to_use_is_set_aside():
    a, b, faint, u, e = np.random.default_rng(0).normal(size=(5, 500))
    frame = pd.DataFrame({"a": a, "b": b, "c": a + b + 1e-5 * faint, "x": a + faint + u})
    frame["y"] = frame["x"] + u + e
    assert len(prepare(frame, "x", "y").unused) == 1
    with pytest.raises(InputError, match="nearly collinear"):
        prepare(frame, "x", "y", instruments="a")
