"""The closed forms behind the response, each beside a slow and plain way to the same number."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, init_to_value

from pyro_cocoiv import outcomes, screen
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.outcomes.distributions import Additive, Interpolated
from pyro_cocoiv.outcomes.process.basis import Basis
from pyro_cocoiv.outcomes.process.controls import ControlMap
from pyro_cocoiv.outcomes.process.evidence import MarginalLikelihood
from pyro_cocoiv.outcomes.process.first_stage import first_stage
from pyro_cocoiv.outcomes.process.fitting import with_surface
from pyro_cocoiv.outcomes.process.kernel import Kernel
from pyro_cocoiv.outcomes.process.mode import Point, Rprop
from pyro_cocoiv.outcomes.process.noise import Noise
from pyro_cocoiv.outcomes.process.outcome_stage import outcome_stage
from pyro_cocoiv.outcomes.process.triangular import gram_of, inverse_diagonal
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


def test_whitening_is_undone_but_for_the_fixed_effects():
    rng, noise = np.random.default_rng(0), Noise(1.0, shared=0.7)
    clusters, absorbed = rng.integers(6, size=50), rng.integers(3, size=(50, 1))
    design = SamplingDesign.of(50, [clusters], rng.uniform(0.2, 3, 50), absorbed)
    values = rng.normal(size=(50, 1))
    restored = noise.restored(design, noise.whitened(design, values)[:, 0])
    np.testing.assert_allclose(restored, design.demeaned(values)[:, 0])


@pytest.mark.parametrize("width", [0, 1, 96, 97, 250])
def test_products_by_blocks_are_the_whole_ones(width):
    columns = torch.tensor(np.random.default_rng(0).normal(size=(300, width)))
    gram = columns.T @ columns
    np.testing.assert_allclose(gram_of(columns), gram, atol=1e-10)
    diagonal = inverse_diagonal(torch.linalg.cholesky(gram))
    np.testing.assert_allclose(diagonal, np.linalg.inv(gram).diagonal())


def test_a_point_takes_the_steps_of_pyros_own_delta_guide():
    def model():
        scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0))
        shares = pyro.sample("shares", dist.Dirichlet(torch.full((3,), 2.0)))
        table = pyro.sample("table", dist.Normal(torch.zeros(2, 3), scale).to_event(2))
        pyro.sample("seen", dist.Normal(table + shares, 0.3).to_event(2), obs=torch.eye(2, 3))

    with in_double(0):
        guide = AutoDelta(model, init_loc_fn=init_to_value(values={"table": torch.ones(2, 3)}))
        svi = SVI(model, guide, Rprop(), Trace_ELBO())
        for _ in range(15):
            svi.step()
        expected = guide()
    with in_double(0):
        point = Point(model, {"table": torch.ones(2, 3)})
        point.climb(model, 15)
        torch.testing.assert_close(point(), expected)


def small_basis(rng):
    """Inputs, and a basis whose last axis moves with the argument too."""
    inputs = rng.normal(size=(300, 3))
    axes = [Axis.of(inputs, np.array([j]), 4) for j in range(3)]
    axes.append(Axis.of(inputs, np.arange(2), 4, np.array([1.0, 0.5])))
    terms = np.array([[2, 0, 0], [1, 7, 0], [3, 6, 12], [8, 13, 0], [17, 0, 0], [11, 18, 0]])
    return inputs, Basis(tuple(axes), terms)


def test_a_basis_in_blocks_is_the_product_of_its_factors():
    inputs, basis = small_basis(rng := np.random.default_rng(0))
    basis, weights = replace(basis, terms=np.tile(basis.terms, (7, 1))), rng.normal(size=42)
    other = np.column_stack([rng.normal(size=300), inputs[:, 1:]])
    factors = np.vstack([np.ones(300), *(axis.factors(other) for axis in basis.axes)])
    features = factors[basis.terms].prod(axis=1).T
    np.testing.assert_allclose(basis.moved(basis.factors(inputs), other), factors)
    np.testing.assert_allclose(basis(other), features)
    np.testing.assert_allclose(basis.weighted(factors, weights), features @ weights)


def test_a_kernels_scales_and_charge_are_as_its_story_tells():
    _, basis = small_basis(rng := np.random.default_rng(0))
    dilution = np.append(rng.uniform(size=8), np.inf)
    kernel = Kernel(basis, 300, lean=-0.7, dilution=dilution)
    with in_double(0), poutine.trace() as run:
        scales = kernel.sample("k")
    site = {name: run.trace.nodes[f"k_{name}"]["value"].numpy() for name in kernel.current}

    def spectrum(factor):
        piece = basis.pieces[factor]
        own, axis = basis.pieces == piece, piece // 2
        smooth = np.exp(-((basis.frequencies * np.exp(site["length"][axis] - 0.3)) ** 2) / 2)
        rough = (1 + basis.frequencies**2) ** -1.25
        share = 1 / (1 + np.exp(3 - 2 * site["roughness"][axis]))
        smooth, rough = (p[factor] / (p @ (basis.variances * own)) for p in (smooth, rough))
        return np.sqrt((1 - share) * smooth + share * rough)

    blocks = sorted(map(tuple, basis.pieces[basis.terms]))
    curves, products = np.zeros((2, 8))
    for term, scale in zip(basis.terms, scales, strict=True):
        factors = term[term > 0]
        pieces = basis.pieces[factors]
        size = site["main"][pieces[0]] - 3
        if len(pieces) > 1:
            size = site["order"][len(pieces) - 2] - (3, 3.5)[len(pieces) - 2] - 0.7
            size += site["deviation"][blocks.index(tuple(basis.pieces[term]))]
            size += site["relevance"][pieces].sum() - np.sum(pieces % 2) / 2
        (products if len(pieces) > 1 else curves)[pieces] += 300 * np.exp(2 * size)
        expected = np.exp(size + dilution[pieces].min()) * np.prod(list(map(spectrum, factors)))
        assert scale.item() == pytest.approx(expected)
    charge = run.trace.nodes["k_sparsity"]["fn"].log_factor.item()
    assert charge == pytest.approx(-np.log1p([curves, products]).sum() / 2)


def test_a_basis_averages_as_its_rows_do():
    inputs, basis = small_basis(rng := np.random.default_rng(0))
    grid, shares = np.array([-1.0, 0.4]), rng.dirichlet(np.ones(300), 2)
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


def test_the_stock_model_is_fitted_as_a_subclass_that_changes_nothing():
    class Same(outcomes.GaussianProcess):
        pass

    z, w, u, noise = np.random.default_rng(0).normal(size=(4, 400))
    frame = pd.DataFrame({"x": z + u, "y": np.sin(z + u) * w + u + noise / 3, "z": z, "w": w})
    estimation = screen(frame, "x", "y", instruments=["z"], progress=False).estimation
    stock, same = (
        with_surface(estimation, model(), CPU).surface for model in (outcomes.GaussianProcess, Same)
    )
    np.testing.assert_allclose(stock.values, same.values, atol=1e-9)


def test_a_round_is_a_ridge_regression_with_a_sandwich_under_any_design():
    rng = np.random.default_rng(0)
    (z, w, u), clusters = rng.normal(size=(3, 600)), rng.integers(40, size=600)
    x = np.sin(z) + np.abs(w) + u * np.exp(z / 3) + rng.normal(size=40)[clusters]
    study = prepare(pd.DataFrame({"x": x, "y": u, "z": z, "w": w}), "x", "y", instruments=["z"])
    design = SamplingDesign.of(
        600, [clusters], rng.uniform(0.5, 2, 600), rng.integers(4, size=(600, 1))
    )
    nothing = pd.DataFrame(index=range(600))
    inputs = ControlMap.of(study, study.instruments, nothing)
    rows = inputs.rows(study.schema, study.d, nothing)
    rows = replace(rows, treatment=torch.tensor(x), instruments=torch.tensor(z[:, None]))
    with in_double(0):
        model, groups = outcomes.GaussianProcess(), inputs.groups(study.schema)
        fit = first_stage(model, rows, groups, design, CPU).regression
    (part,), noise = fit.parts, fit.assumed
    assert noise.shared > 0
    raw = side_by_side([*part.features, x - part.offset], 600)
    whitened = noise.whitened(design, raw) / np.sqrt(noise.design_effect)
    features, prior = whitened[:, :-1], np.diag((noise.scale / fit.scales) ** 2)
    inverse = np.linalg.inv(features.T @ features + prior)
    mean = inverse @ features.T @ whitened[:, -1]
    np.testing.assert_allclose(fit.residuals, design.demeaned(raw @ np.append(-mean, 1)), atol=1e-6)
    np.testing.assert_allclose(
        fit.scores @ fit.scores.T, features @ inverse @ features.T, atol=1e-8
    )

    scores = features @ fit.root
    meat = design.outer([(slice(None), scores * fit.errors[:, None])]) / noise.design_effect
    sizes, axes = np.linalg.eigh(meat - scores.T @ scores)
    excess = fit.root @ (axes * sizes.clip(min=0) @ axes.T) @ fit.root.T
    wider = np.linalg.inv(features.T @ features + prior / np.where(fit.learned, 1.5**2, 1))
    expected = fit.noise.scale**2 * (wider + excess)
    np.testing.assert_allclose(fit.spread @ fit.spread.T, expected, rtol=1e-4, atol=1e-8)
