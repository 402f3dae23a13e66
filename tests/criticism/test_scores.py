import math

import arviz
import numpy as np
import pytest
import torch

from pyro_cocoiv.criticism.scores import pareto_k


@pytest.mark.skipif(not arviz.__version__.startswith("0."), reason="psislw is ArviZ 0.x's")
@pytest.mark.parametrize("draws", [25, 200, 1000])
def test_pareto_k_is_arvizs(draws):
    log_weights = 2 * np.random.default_rng(0).normal(size=(20, draws))
    shapes = [pareto_k(row) for row in torch.tensor(log_weights)]
    np.testing.assert_allclose(shapes, arviz.psislw(log_weights)[1], atol=1e-8)


def test_an_exact_guide_has_the_best_pareto_k():
    assert pareto_k(torch.zeros(200, dtype=torch.float64)) == -math.inf
