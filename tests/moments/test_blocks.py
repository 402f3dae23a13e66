"""A curve of the controls that is in the instrument and the outcome is found among many."""

import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import screen

CURVES = {
    "product": lambda a, b: a * b,
    "wave": lambda a, b: 1.4 * np.sin(4 * a),
    "surface": lambda a, b: 2 * np.sin(1.5 * a) * np.cos(1.5 * b),
    "tails": lambda a, b: a * (b**2 - 1) / 1.4,
}


def hidden_among(controls, curve, rows):
    """The curve's two columns have no linear effect, so nothing else points to them."""
    rng = np.random.default_rng(300)
    w, (z, u, v, e) = rng.normal(size=(rows, controls)), rng.normal(size=(4, rows))
    shared, linear = CURVES[curve](w[:, 0], w[:, 1]), 0.3 * w[:, 2:].sum(axis=1)
    z += 0.5 * shared
    x = 0.5 * z + linear + u + v
    return pd.DataFrame(w).add_prefix("w").assign(z=z, x=x, y=x + shared + linear + u + e)


@pytest.mark.parametrize("curve", CURVES)
def test_among_more_controls_than_there_is_room_for(curve):
    answer = screen(hidden_among(30, curve, 3000), "x", "y", instruments="z")
    effect = answer.effect()
    assert answer.effect(using="linear").estimate > 1.5
    assert abs(effect.estimate - 1) < 3 * effect.std_error < 0.25


def test_on_a_long_table_in_any_order():
    frame = hidden_among(4, "surface", 110_000)
    effect, shuffled = (
        screen(rows, "x", "y", instruments="z").effect()
        for rows in (frame, frame.sample(frac=1, random_state=0))
    )
    assert abs(effect.estimate - 1) < 3 * effect.std_error < 0.04
    assert shuffled.estimate == pytest.approx(effect.estimate, rel=1e-8)
    assert shuffled.interval == pytest.approx(effect.interval, rel=1e-8)


def test_a_slope_on_each_side_of_a_cut_off_does_not_swallow_it():
    rng = np.random.default_rng(301)
    w, (u, v) = rng.uniform(-1, 1, 3000), rng.normal(size=(2, 3000))
    x = (w > 0) + w + 0.5 * u + 0.3 * v
    columns = {"z": w > 0, "w": w, "above": w.clip(min=0), "x": x}
    frame = pd.DataFrame(columns).assign(y=x + 2 * np.tanh(3 * w) + 0.5 * u)
    answer = screen(frame, "x", "y", instruments="z")
    effect = answer.effect()
    assert answer.effect(using="linear").estimate > 1.5
    assert abs(effect.estimate - 1) < 3 * effect.std_error < 0.3


def test_many_columns_that_are_rarely_lit_leave_a_strong_index():
    rng = np.random.default_rng(302)
    (signal, u, v, e), rare = rng.normal(size=(4, 1000)), rng.normal(size=(1000, 40)) / 1000
    rare[np.arange(40), np.arange(40)] = 1
    z = np.hstack([signal[:, None] + rng.normal(size=(1000, 10)), rare])
    frame = pd.DataFrame(z).add_prefix("z")
    x = signal + u + v
    effect = screen(frame.assign(x=x, y=x + u + e), "x", "y", instruments=list(frame)).effect()
    assert effect.pooled_f > 100
    assert abs(effect.estimate - 1) < 3 * effect.std_error < 0.2
