"""The closed forms behind the response, each beside a slow and plain way to the same number."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive

from pyro_cocoiv import outcomes
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.outcomes.distributions import Additive, Interpolated
from pyro_cocoiv.outcomes.process.basis import Basis
from pyro_cocoiv.outcomes.process.controls import ControlMap
from pyro_cocoiv.outcomes.process.evidence import MarginalLikelihood
from pyro_cocoiv.outcomes.process.first_stage import first_stage
from pyro_cocoiv.outcomes.process.noise import Noise
from pyro_cocoiv.outcomes.process.outcome_stage import outcome_stage
from pyro_cocoiv.outcomes.tracing import in_double
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import side_by_side
from pyro_cocoiv.regression.waves import Axis

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(3))
def test_the_evidence_and_its_gradient_are_those_of_a_low_rank_normal(seed):
    rng = np.random.default_rng(seed)
    columns, scales = torch.tensor(rng.normal(size=(40, 8))), rng.uniform(0.1, 2, 7)
    learned = np.arange(7) > 1

    def plain(free):
        root = columns[:, :-1] * torch.cat([torch.tensor(scales[:2]), free])
        unit = dist.LowRankMultivariateNormal(0 * columns[:, 0], root, 1 + 0 * columns[:, 0])
        noise = (columns[:, -1] @ unit.precision_matrix @ columns[:, -1] / 40).sqrt()
        return unit.log_prob(columns[:, -1] / noise) - 40 * noise.log()

    evidence, gaps = MarginalLikelihood(columns.T @ columns, scales, learned, 40), []
    for factor in (1.0, 0.2):
        free = torch.tensor(factor * scales[2:], requires_grad=True)
        ours, theirs = evidence(free), plain(free)
        slopes = [torch.autograd.grad(value, free)[0] for value in (ours, theirs)]
        np.testing.assert_allclose(*slopes, rtol=1e-6)
        gaps.append((ours - theirs).item())
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-6)


def test_discounting_the_clusters_shocks_is_generalised_least_squares():
    rng = np.random.default_rng(0)
    clusters, values = rng.integers(6, size=50), rng.normal(size=(50, 3))
    whitened = Noise(1.0, shared=0.7).whitened(SamplingDesign(50, clusters), values)
    centered = values - values.mean(axis=0)
    covariance = np.eye(50) + 0.7 * (clusters[:, None] == clusters)
    expected = centered.T @ np.linalg.solve(covariance, centered)
    np.testing.assert_allclose(whitened.T @ whitened, expected)


def test_a_basis_averages_as_its_rows_do():
    rng = np.random.default_rng(0)
    inputs, grid = rng.normal(size=(300, 3)), np.array([-1.0, 0.4])
    axes = [Axis.of(inputs, np.array([j]), 4) for j in range(3)]
    axes.append(Axis.of(inputs, np.arange(2), 4, np.array([1.0, 0.5])))
    terms = np.array([[2, 0, 0], [1, 7, 0], [3, 6, 12], [8, 13, 0], [17, 0, 0], [11, 18, 0]])
    basis, shares = Basis(tuple(axes), terms), rng.dirichlet(np.ones(300), 2)
    each = [shares @ basis(np.column_stack([np.full(300, x), inputs[:, 1:]])) for x in grid]
    np.testing.assert_allclose(basis.means(inputs, grid, shares), np.stack(each, 1), atol=1e-3)


def test_a_treatment_on_other_scores_has_a_density():
    points = torch.tensor([[0.0, 1.0, 3.0], [-1.0, 1.0, 2.0]])
    selection = Additive(torch.tensor([0.5]), torch.tensor(0.8), Interpolated(points))
    grid = torch.linspace(-5, 12, 20_001)
    assert torch.trapezoid(selection.treatment.log_prob(grid).exp(), grid) == pytest.approx(1, 1e-3)
    assert selection.hidden(torch.tensor([2.0]))[0].item() == pytest.approx(1.25)


def test_the_story_run_whole_is_the_regression_that_was_fitted():
    z, w, u, noise = np.random.default_rng(0).normal(size=(4, 600))
    x = z + np.abs(w) + u
    y = np.sin(x) * w + u + u**2 / 2 + 0.3 * noise
    study = prepare(pd.DataFrame({"x": x, "y": y, "z": z, "w": w}), "x", "y", instruments=["z"])
    model, nothing = outcomes.GaussianProcess(), pd.DataFrame(index=range(600))
    inputs = ControlMap.of(study, study.instruments, nothing)
    observed = {"treatment": x, "outcome": y, "instruments": z[:, None]}
    rows = inputs.rows(study.schema, study.d, nothing)
    rows = replace(rows, **{name: torch.tensor(own) for name, own in observed.items()})
    with in_double(0):
        first = first_stage(model, rows, inputs.groups(study.schema), study.design, CPU)
        fit = outcome_stage(model, first, inputs.groups(study.schema), CPU)
        g, (h, confounding) = first.regression.parts[0], fit.parts
        weights = {"g": first.regression.mean, "h": fit.mean[fit.span(0)]}
        sites = g.sites(weights["g"]) | h.sites(weights["h"])
        sites |= confounding.sites(fit.mean[fit.span(1)])
        centered = side_by_side(g.features, 600) @ weights["g"] + g.offset
        sites["first_stage_intercept"] += np.mean(x - centered)
        sites["treatment_noise"] = torch.tensor(first.regression.residuals.std())
        sites["noise"] = torch.tensor(fit.noise.scale)
        processes = {part.lines.name: part.process for part in (g, h, confounding)}
        whole = replace(first.rows, processes=processes)
        trace = poutine.trace(poutine.condition(model, sites)).get_trace(whole)
        draws = {name: value[None] for name, value in sites.items()}
        drawn = Predictive(model, draws)(replace(whole, treatment=None, outcome=None))
    features = side_by_side([*h.features, *confounding.features], 600)
    expected = h.offset + features @ fit.mean[: features.shape[1]]
    np.testing.assert_allclose(
        getattr(outcome := trace.nodes["outcome"]["fn"], "base_dist", outcome).loc,
        expected,
        atol=1e-6,
    )
    assert trace.log_prob_sum().isfinite()
    assert drawn["treatment"].std() == pytest.approx(x.std(), rel=0.15)
    assert np.corrcoef(drawn["treatment"][0], z)[0, 1] > 0.5
