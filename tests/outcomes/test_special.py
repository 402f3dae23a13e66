"""The quick forms of special functions, against SciPy's."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from scipy import special, stats

from pyro_cocoiv.outcomes.distributions import Averaged
from pyro_cocoiv.outcomes.special import NODES, log_ndtr, nodes_below


def test_the_nodes_and_their_slopes_are_the_truncated_normals_quantiles():
    bounds = np.random.default_rng(0).uniform(-37, 14, 5000)
    points = np.polynomial.hermite_e.hermegauss(NODES)[0][:, None]
    expected = stats.truncnorm.ppf(special.ndtr(points), -np.inf, bounds)
    slopes = np.exp(
        special.log_ndtr(points) + stats.norm.logpdf(bounds) - stats.norm.logpdf(expected)
    )
    given = torch.tensor(bounds, requires_grad=True)
    nodes = nodes_below(given)[0]
    np.testing.assert_allclose(nodes.detach(), expected, rtol=0, atol=1e-7)
    found = [torch.autograd.grad(own.sum(), given, retain_graph=True)[0] for own in nodes]
    np.testing.assert_allclose(found, slopes, rtol=0, atol=1e-5)


def test_a_bound_off_the_table_has_finite_nodes_and_a_gap_stays_one():
    nodes = nodes_below(torch.tensor([-np.inf, -1e9, 1e9, np.inf, np.nan]))[0]
    assert nodes[:, :-1].isfinite().all()
    assert nodes[:, -1].isnan().all()


@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 2e-6), (torch.float32, 2e-4)])
def test_the_normals_log_mass_is_right_far_into_each_tail(dtype, error):
    x = np.concatenate([-np.geomspace(1e6, 0.01, 400), np.geomspace(0.01, 1e6, 100)])
    given = torch.tensor(x, dtype=dtype, requires_grad=True)
    found = log_ndtr(given)
    np.testing.assert_allclose(found.detach(), special.log_ndtr(x), rtol=error, atol=error / 1000)
    slopes = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    np.testing.assert_allclose(
        torch.autograd.grad(found.sum(), given)[0], slopes, rtol=error, atol=1e-9
    )


def test_the_normals_log_mass_is_exact_until_it_would_underflow():
    x = np.linspace(-35, 9, 500)
    np.testing.assert_allclose(log_ndtr(torch.tensor(x)), special.log_ndtr(x), 1e-13, 1e-15)


def test_an_averaged_outcome_is_drawn_from_its_mixture(own_state):
    index, masses = torch.tensor([[-2.0, 5.0], [1.0, 0.0]]), torch.tensor([0.3, 0.7])
    noise = torch.tensor([0.5, 2.0])
    drawn = Averaged(lambda own: dist.Normal(own, noise), index, masses).sample((4000,))
    shares = masses @ dist.Normal(index, noise).cdf(drawn[:, None])
    assert all(stats.kstest(own, "uniform").statistic < 0.03 for own in shares.T)
