import numpy as np
import pandas as pd
import pytest

from experiments.simulation.measures import gaussian_copula, likeness


def test_the_scores_count_what_is_wrong():
    real = pd.DataFrame(
        {"children": [0, 0, 1, 3], "pay": [0.0, 1.5, 2.5, 9.0], "sex": list("fmfm")}
    )
    drawn = pd.DataFrame(
        {"children": [0.5, 3, 1, 0], "pay": [10, -1, np.nan, 2], "sex": list("fmfx")}
    )
    scores = likeness(real, drawn)
    assert (scores["impossible"], scores["zeros"], scores["correlations"]) == (5, 0.25, 0)


def test_the_copula_reproduces_a_table_that_is_one():
    first, noise = np.random.default_rng(0).normal(size=(2, 2000))
    real = pd.DataFrame({"a": np.exp(first), "b": (first + noise) ** 3})
    scores = likeness(real, gaussian_copula(real, 20_000, 0))
    assert (scores["impossible"], scores["worst_correlation"]) == pytest.approx((0, 0), abs=0.02)
