"""Each row's own latents, integrated out and drawn, against closed forms."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from pyro_cocoiv import outcomes
from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.outcomes.tracing import in_double

ROWS = 400


class Shocks(outcomes.Normal):
    """Each column is a standard normal that adds to the outcome, and is latent where missing."""

    def baseline(self, rows):
        total = super().baseline(rows)
        with pyro.plate("rows", len(rows)):
            for name in rows.covariates:
                values, each = rows.column(name), dist.Normal(0.0, 1.0)
                known = ~values.isnan()
                total = total + pyro.sample(name, each, obs=values.nan_to_num(), obs_mask=known)
        return total


class Skewed(outcomes.Normal):
    def baseline(self, rows):
        with pyro.plate("rows", len(rows)):
            shock = pyro.sample("shock", dist.Gamma(10.0, 4.0))
        return super().baseline(rows) + shock


def observed(columns, missing):
    rng = np.random.default_rng(0)
    z, x, noise = torch.tensor(rng.normal(size=(3, ROWS)))
    shocks = pd.DataFrame(rng.normal(size=(ROWS, columns))).add_prefix("w")
    y, shocks = (
        noise + torch.tensor(shocks.sum(axis=1)),
        shocks.mask(rng.random(shocks.shape) < missing),
    )
    inputs = z[:, None], z[:, None][:, :0], torch.ones(ROWS, dtype=float)
    return outcomes.Observations(x, y, *inputs, False, 0.0, 1.0, 0.0, 1.0, shocks)


def vector(density, level=0.0, noise=1.0):
    """The shared latents at which the outcome is ``level``, the rows' shocks and this ``noise``."""
    values = density.shared.latents(torch.zeros(density.size))[0]
    values |= {"baseline_intercept": torch.tensor(level), "noise": torch.tensor(noise)}
    return density.shared.vector(values).numpy()


@pytest.mark.parametrize(
    ("columns", "missing", "nodes"), [(1, 0.3, 7), (2, 0.3, 25), (10, 0.1, 12)]
)
def test_rows_with_few_gaps_take_few_nodes_and_are_still_exact(columns, missing, nodes):
    rows = observed(columns, missing)
    left, gaps = rows.outcome - torch.tensor(rows.covariates.sum(axis=1)), rows.covariates.isna()
    with in_double(0):
        density = Density(Shocks(), rows)
        density.adapt(vector(density))
        # About as far from where the nodes were placed as a draw would be, with so many rows.
        before, after = density.by_row(np.array([vector(density), vector(density, 0.06, 1.04)]))
    expected = [
        stats.norm.logpdf(left, level, np.sqrt(noise**2 + gaps.sum(axis=1)))
        for level, noise in ((0, 1), (0.06, 1.04))
    ]
    errors = after - before - (expected[1] - expected[0])
    assert len(density.quadrature.points) == nodes
    assert np.abs(errors[gaps.sum(axis=1) < 3]).max() < 1e-4
    assert abs(errors.sum()) < 0.03


def test_their_draws_follow_the_shared_latents():
    rows = observed(1, 1.0)
    with in_double(0):
        density = Density(Shocks(), rows)
        density.adapt(vector(density))
        levels = [vector(density, 0.3)] * 200 + [vector(density, -0.3)] * 200
        drawn = density.row_latents(np.array(levels))["w0_unobserved"] - rows.outcome / 2
    np.testing.assert_allclose(drawn.reshape(2, -1).mean(1), [-0.15, 0.15], atol=0.008)
    np.testing.assert_allclose(drawn.reshape(2, -1).std(1), np.sqrt(0.5), rtol=0.01)


def test_a_skewed_latent_is_drawn_from_its_posterior():
    rows = replace(observed(0, 0.0), outcome=torch.full([ROWS], 2.0, dtype=float))
    with in_double(0):
        density = Density(Skewed(), rows)
        density.adapt(vector(density))
        # It is far enough from normal to need the weights, and near enough not to be refused.
        assert 0.6 < density.evenness(vector(density)) < 0.99
        drawn = density.row_latents(np.array([vector(density)] * 100))["shock"].flatten()
    grid = np.linspace(0, 9, 9000)
    mass = np.cumsum(stats.gamma.pdf(4 * grid, 10) * stats.norm.pdf(2 - grid))
    assert stats.kstest(drawn, lambda x: np.interp(x, grid, mass / mass[-1])).statistic < 0.02


def test_a_columns_summaries_are_those_of_the_rows_at_hand():
    rows = replace(observed(0, 0.0), covariates=pd.DataFrame({"g": [3.0, 1.0, 3.0]}))
    assert (rows.moments("g")[0], rows.groups("g")[0].tolist()) == (7 / 3, [1, 0, 1])
    assert replace(rows, levels={"g": (0, 1, 2, 3)}).groups("g")[0].tolist() == [3, 1, 3]
    other = replace(rows, covariates=pd.DataFrame({"g": [0.0, 1.0, 2.0]}))
    assert (other.moments("g")[0], other.groups("g")[0].tolist()) == (1, [0, 1, 2])
