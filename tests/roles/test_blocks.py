import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import datasets, screen
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.roles.blocks import find_dependence
from pyro_cocoiv.roles.identification import identify

ROWS = 3000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def table(rng, columns):
    return pd.DataFrame(columns).assign(x=rng.normal(size=ROWS), y=rng.normal(size=ROWS))


def blocks(frame, **declared):
    study = prepare(frame, "x", "y", **declared)
    return sorted(sorted(study.schema.names[j] for j in b) for b in find_dependence(study).blocks)


def factor_block(rng, width):
    return rng.normal(size=(ROWS, 1)) + rng.normal(size=(ROWS, width))


def test_dependence_of_any_usual_kind_makes_a_block(rng):
    a, b, c, u = rng.normal(size=(4, ROWS))
    group = np.where(b + rng.normal(size=ROWS) > 0, "high", rng.choice(["low", "none"], ROWS))
    columns = {"a": a, "a2": a**2, "b": b, "group": group, "c": c}
    columns |= {name: 0.4 * u + rng.normal(size=ROWS) for name in ("p", "q")}
    assert blocks(table(rng, columns)) == [["a", "a2"], ["b", "group"], ["c"], ["p", "q"]]


def test_declared_controls_are_held_fixed(rng):
    w = rng.normal(size=ROWS)
    frame = table(rng, {"w": w, "a": w + rng.normal(size=ROWS), "b": w + rng.normal(size=ROWS)})
    assert blocks(frame, controls=["w"]) == [["a"], ["b"]]


def test_one_link_cannot_bridge_two_wide_blocks(rng):
    d = np.hstack([factor_block(rng, 50), factor_block(rng, 50)])
    d[:, 0] += 0.5 * d[:, 99]
    assert blocks(table(rng, d)) == [list(range(50)), list(range(50, 100))]


@pytest.mark.parametrize("direct", [0.0, 1.0])
def test_a_wide_block_is_an_instrument_unless_one_column_spoils_it(rng, direct):
    d, u = factor_block(rng, 120), rng.normal(size=ROWS)
    x = d.mean(axis=1) + u + rng.normal(size=ROWS)
    y = 3 * x + u + direct * d[:, 7] + rng.normal(size=ROWS)
    found = identify(prepare(pd.DataFrame(d).assign(x=x, y=y), "x", "y"))
    assert len(found.split) == (0 if direct else 120)


def test_a_declared_instrument_is_taken_out_of_a_wide_block(quick, rng):
    d, u = factor_block(rng, 60), rng.normal(size=ROWS)
    x = d[:, 0] + d[:, 1:].mean(axis=1) + u + rng.normal(size=ROWS)
    y = 3 * x + 4 * d[:, 1:].mean(axis=1) + u + rng.normal(size=ROWS)
    effect = quick().fit(pd.DataFrame(d).assign(x=x, y=y), "x", "y", instruments=[0]).effect()
    assert effect.verdict == "identified"
    assert effect.estimate == pytest.approx(3, abs=0.1)


@pytest.mark.slow
def test_images_are_told_from_confounded_pixels(quick, rng):
    labels = rng.integers(10, size=2500)
    templates = rng.random((10, 16, 16)) < 0.3
    images = templates[labels] * rng.uniform(0.5, 1, (2500, 16, 16))
    images.reshape(2500, -1)[:, :100] = 0
    truth = datasets.mnist(images, labels, 2500, seed=207)
    fit = quick().fit(truth.frame, "x", "y")
    assert set(fit.effect().instruments) == set(truth.instruments) - set(fit.study.unused)
    assert fit.effect().conditional_interval[0] < 3 < fit.effect().conditional_interval[1]


@pytest.mark.slow
def test_hundreds_of_weak_candidates():
    truth = datasets.weak_snps(seed=208)
    fit = screen(truth.frame, "x", "y")
    effect = fit.effect()
    assert len(set(effect.instruments) & set(truth.instruments)) > 0.75 * len(truth.instruments)
    assert len(set(effect.instruments) - set(truth.instruments)) < 0.1 * len(truth.controls)
    assert (
        effect.interval[0] < 3 < effect.interval[1] < fit.comparisons["estimate"]["OLS, adjusted"]
    )
