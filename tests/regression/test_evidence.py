"""The blocks' scales against a numerical optimum of the marginal likelihood."""

import numpy as np
import pytest
from scipy import linalg, optimize

from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.evidence import Features
from pyro_cocoiv.regression.gaussian import Layer

ROWS, WIDTHS = 300, [6, 8, 5]


def blocks(seed, scales, clusters=None):
    """A layer with two controls, correlated blocks, and a target drawn from the model."""
    rng, design = np.random.default_rng(seed), SamplingDesign(ROWS, clusters)
    controls = rng.normal(size=(ROWS, 2))
    raw = rng.normal(size=(ROWS, sum(WIDTHS))) + 0.5 * rng.normal(size=(ROWS, 1))
    target = rng.normal(raw @ rng.normal(0, np.repeat(scales, WIDTHS)) + controls[:, 0])
    layer = Layer(design).flat(design.within(controls))
    return layer, Features.of(layer, raw, WIDTHS), design.within(target[:, None])


@pytest.mark.parametrize("seed", range(3))
def test_without_caution_the_scales_maximise_the_marginal_likelihood(seed):
    layer, offered, target = blocks(seed, [0.3, 1.0, 0.5])
    contrasts = linalg.null_space(np.column_stack([np.ones(ROWS), layer.bases[0]]).T)
    features, values = contrasts.T @ offered.values, contrasts.T @ target[:, 0]

    def deviance(logs):
        covariance = np.eye(len(values)) + features * np.exp(logs)[offered.block] @ features.T
        noise = values @ np.linalg.solve(covariance, values)
        return np.linalg.slogdet(covariance)[1] + len(values) * np.log(noise)

    best = optimize.minimize(deviance, np.full(3, -1.0))
    variances = offered.variances(layer, target, 0.0)[np.cumsum(WIDTHS) - 1]
    assert variances == pytest.approx(np.exp(best.x), rel=0.03)
    assert deviance(np.log(variances)) - best.fun < 0.01


def test_idle_blocks_seldom_get_a_scale_and_a_real_one_always_does():
    draws = (blocks(seed, [0.0, 0.5, 0.0]) for seed in range(60))
    used = [offered.variances(layer, target, 3.0) > 0 for layer, offered, target in draws]
    idle, real, other = np.mean(used, axis=0)[np.cumsum(WIDTHS) - 1]
    assert real == 1
    assert max(idle, other) < 0.15


def test_shocks_that_clusters_share_do_not_pass_for_a_curve():
    clusters = np.arange(ROWS) // 10

    def used(seed, design):
        shared = np.random.default_rng(seed).normal(size=(30, 5))[clusters]
        layer = Layer(design).flat(np.empty((ROWS, 0)))
        offered = Features.of(layer, shared[:, 1:], [4])
        return offered.variances(layer, design.within(shared[:, :1]), 3.0).any()

    designs = SamplingDesign(ROWS, clusters), SamplingDesign(ROWS)
    clustered, naive = (np.mean([used(seed, design) for seed in range(40)]) for design in designs)
    assert clustered < 0.3 < 0.6 < naive
