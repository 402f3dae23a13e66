import numpy as np
import pytest

from pyro_cocoiv.regression.waves import Axis

FIRST = np.zeros(1, np.intp)


@pytest.mark.parametrize("seed", range(3))
def test_the_waves_are_cosines_with_no_level_or_line_left_in_them(seed):
    x = np.random.default_rng(seed).lognormal(size=(500, 1))
    axis = Axis.of(x, FIRST, 30)
    line, *waves = axis.factors(x)
    position = (np.arcsinh(line / axis.focus[1]) / axis.spread - axis.ends[0]) / np.ptp(axis.ends)
    cosines = np.cos(np.pi * np.outer(position, np.arange(1, 31)))
    flat = np.column_stack([np.ones(500), x])
    expected = cosines - flat @ np.linalg.lstsq(flat, cosines, rcond=None)[0]
    np.testing.assert_allclose(np.transpose(waves), expected, atol=1e-9)
    np.testing.assert_allclose(axis.variances, expected.var(axis=0), atol=1e-9)


def test_shifted_factors_are_the_mean_over_the_shifts():
    rng = np.random.default_rng(0)
    inputs, shifts = rng.normal(size=(400, 2)), np.array([-0.5, 0.1, 0.7])
    axis = Axis.of(inputs, np.arange(2), 8, np.array([2.0, -1.0]))
    each = [axis.factors(inputs + np.array([shift, 0])) for shift in shifts]
    np.testing.assert_allclose(axis.factors(inputs, shifts), np.mean(each, axis=0), atol=2e-3)


def test_a_flag_and_a_category_have_no_waves_and_the_domain_has_an_end():
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.normal(size=200), np.eye(3)[rng.integers(3, size=200)]])
    assert (
        Axis.of(inputs, np.array([1]), 10).waves == Axis.of(inputs, np.arange(1, 4), 10).waves == 0
    )
    axis = Axis.of(inputs, FIRST, 10)
    assert axis.covers(inputs).all()
    assert not axis.covers(np.array([[-12.0], [12.0]])).any()
