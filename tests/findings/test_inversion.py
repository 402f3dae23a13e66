import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import screen


def candidates(effect, seed=0, rows=2000):
    rng = np.random.default_rng(seed)
    z, (u, e) = rng.normal(size=(rows, 6)), rng.normal(size=(2, rows))
    x = 0.4 * z.sum(axis=1) + u
    frame = pd.DataFrame(z).add_prefix("z")
    table = frame.assign(x=x, y=effect * x + 0.5 * z[:, 0] + 0.5 * u + e)
    return screen(table, "x", "y", candidates=list(frame))


@pytest.mark.parametrize("effect", [-0.1, -0.05, 0.07, 0.12])
def test_the_interval_reaches_zero_at_the_level_of_the_p_value(effect):
    answer = candidates(effect)
    found = answer.effect()
    assert found.doubted
    assert found.p_value > found.conditional_p_value
    assert (found.p_value < 0.05) == (not found.interval[0] <= 0 <= found.interval[1])
    low, high = answer.effect(level=np.clip(1 - found.p_value, 0.5, 0.999)).interval
    if 0.001 < found.p_value < 0.5:
        assert min(abs(low), abs(high)) < 0.01 * (high - low)
    else:
        assert (low <= 0 <= high) == (found.p_value > 0.5)


def test_a_plain_confounder_is_no_evidence_of_an_effect():
    a, b, u, e, v = np.random.default_rng(0).normal(size=(5, 2000))
    frame = pd.DataFrame({"x": a + 0.5 * u + v, "y": 0.4 * a + 0.5 * u + e, "a": a, "b": b})
    answer = screen(frame, "x", "y")
    assert answer.effect().p_value == answer.to_dict()["p_value"] == 1
    assert answer.effect().conditional_p_value < 0.001
    assert set(answer.coefficients()["valid_only_if"]) == {"a is an instrument"}

    declared = screen(frame, "x", "y", instruments=["a"])
    assert declared.effect().p_value == declared.effect().conditional_p_value < 0.001
    assert "valid_only_if" not in declared.coefficients()
