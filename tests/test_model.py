"""The Pyro program against the paper's formula, written out by hand."""

import math
from dataclasses import replace

import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, TraceEnum_ELBO
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from pyro_cocoiv import Guide, Model, Settings, Spec, datasets
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.nn.heads import mutual_information
from pyro_cocoiv.settings import PAPER
from pyro_cocoiv.training.elbo import SiteELBO

pytestmark = pytest.mark.usefixtures("own_state")


def build(frame, settings, rows=64):
    study = prepare(frame, "x", "y", standardize=settings.standardize)
    split = Spec.split(study.schema, settings, frozenset([0]))
    spec = Spec.shared(study.schema, settings) if settings.method == "paper" else split
    data = [torch.tensor(values[:rows]).float() for values in (study.d, study.x, study.y)]
    return Model(spec), Guide(spec), data


def log_normal(value, loc, scale):
    return (-0.5 * ((value - loc) / scale) ** 2 - scale.log() - 0.5 * math.log(2 * math.pi)).sum(-1)


def paper_loss(model, guide, d, x, y, z_noise, c_noise):
    """L_ELBO + 5 L_pred + 5 L_MI, with the component summed out as in VaDE."""

    def error(output, target):
        if set(target.tolist()) <= {0, 1}:
            return cross_entropy(output, target, reduction="none")
        return (output - target) ** 2 + 0.5 * math.log(math.pi)

    (z_loc, z_scale), (c_loc, c_scale) = guide.z_encoder(d), guide.c_encoder(d)
    z, c = z_loc + z_scale * z_noise, c_loc + c_scale * c_noise
    zc = torch.cat([z, c], 1)
    reconstruction = ((model.decoder(zc) - d) ** 2 + 0.5 * math.log(math.pi)).sum(1)
    z_divergence = log_normal(z, z_loc, z_scale) - log_normal(z, *model.z_prior(d))
    mixture = model.mixture
    joint = mixture.logits.log_softmax(0) + log_normal(
        c[:, None], mixture.locs, mixture.log_scales.exp()
    )
    posterior = joint.softmax(1)
    c_divergence = log_normal(c, c_loc, c_scale) + (posterior * (posterior.log() - joint)).sum(1)

    from_z = model.z_head.network(z)[:, 0]
    prediction = error(from_z, x) + error(model.zc_head.network(zc)[:, 0], x)
    outcome = model.outcome_head
    if outcome.by_arm:
        p = from_z.sigmoid().detach()
        prediction += p * error(outcome.treated(c)[:, 0], y)
        prediction += (1 - p) * error(outcome.head.network(c)[:, 0], y)
    else:
        prediction += error(
            outcome.head.network(torch.cat([from_z.detach()[:, None], c], 1))[:, 0], y
        )
    information = (torch.corrcoef(zc.T)[:3, 3:] ** 2).sum()
    return (reconstruction + z_divergence + c_divergence + 5 * prediction).mean() + 5 * information


def gradient(loss, *modules):
    parameters = [p for module in modules for p in module.parameters()]
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, parameters)])


def stock_loss(model, guide, *data):
    return TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(model, guide, *data)


@pytest.mark.parametrize("treatment", ["continuous", "binary"])
@pytest.mark.parametrize("binary_outcome", [False, True])
def test_loss_and_gradient_equal_the_papers_formula(treatment, binary_outcome):
    frame = datasets.paper(200, treatment=treatment).frame
    if binary_outcome:
        frame["y"] = frame["y"] > frame["y"].median()
    model, guide, data = build(frame, PAPER)
    torch.manual_seed(1)
    expected = paper_loss(model, guide, *data, torch.randn(64, 3), torch.randn(64, 2))
    expected_gradient = gradient(expected, model, guide)

    for elbo in (SiteELBO(), TraceEnum_ELBO(max_plate_nesting=1)):
        torch.manual_seed(1)
        loss = elbo.differentiable_loss(model, guide, *data, 5000) / 5000
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(
            gradient(loss, model, guide), expected_gradient, atol=1e-4, rtol=1e-3
        )


@pytest.mark.parametrize(("rows", "total"), [(32, None), (32, 10**6), (200, 200), (200, 5000)])
def test_information_weight_ignores_row_count_and_batch_size(rows, total):
    frame = datasets.paper(200).frame
    losses = []
    for weight in (0.0, 500.0):
        torch.manual_seed(0)
        model, guide, data = build(frame, replace(PAPER, information_weight=weight), rows)
        torch.manual_seed(1)
        losses.append(stock_loss(model, guide, *data, total) / (total or rows))
    torch.manual_seed(1)
    sites = poutine.trace(guide.forward).get_trace(*data).nodes
    correlations = torch.corrcoef(torch.cat([sites["z"]["value"], sites["c"]["value"]], 1).T)
    expected = 500 * (correlations[:3, 3:] ** 2).sum()
    assert (losses[1] - losses[0]).item() == pytest.approx(expected.item(), rel=1e-3)


def test_log_form_is_gaussian_mutual_information():
    z = torch.randn(100_000, 1)
    c = 0.6 * z + 0.8 * torch.randn(100_000, 1)
    assert mutual_information(z, c, "log").item() == pytest.approx(-0.5 * math.log(0.64), abs=0.01)


@pytest.mark.parametrize("settings", [PAPER, Settings()], ids=["paper", "default"])
def test_runs_under_stock_pyro_with_validation(settings, mixed_table):
    model, guide, data = build(mixed_table, replace(settings, standardize=True))
    with pyro.validation_enabled(True):
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.003}), TraceEnum_ELBO(max_plate_nesting=1))
        losses = [svi.step(*data) for _ in range(25)]
        draws = Predictive(poutine.uncondition(model), guide=guide, num_samples=5)(data[0])
    assert sum(losses[-5:]) < sum(losses[:5])
    assert draws["d"].shape == (5, *data[0].shape)
    assert not torch.equal(draws["d"][0], data[0])
    factors = {"treatment_from_z", "treatment_from_zc", "outcome_from_zc", "mutual_information"}
    assert factors <= set(poutine.trace(model).get_trace(*data).nodes)


def test_outcome_term_never_reads_the_observed_treatment():
    model, guide, (d, x, y) = build(datasets.paper(200).frame, Settings())
    terms = []
    for treatment in (x, -x):
        torch.manual_seed(1)
        terms.append(SiteELBO().terms(model, guide, d, treatment, y))
    assert terms[0]["outcome_from_zc"] == terms[1]["outcome_from_zc"]
    assert terms[0]["treatment_from_z"] != terms[1]["treatment_from_z"]


@pytest.mark.parametrize("settings", [PAPER, Settings()], ids=["shared", "split"])
def test_each_encoder_reads_its_own_columns(settings):
    model, guide, (d, _, _) = build(datasets.paper(200).frame, settings)
    d.requires_grad_()
    sites = poutine.trace(guide.forward).get_trace(d).nodes
    outputs = {"z": sites["z"]["value"], "c": sites["c"]["value"], "prior": model.z_dist(d).mean}
    reads = {
        name: torch.autograd.grad(value.sum(), d, retain_graph=True)[0].any(0).tolist()
        for name, value in outputs.items()
    }
    first = [True] + [(settings is PAPER)] * 5
    assert reads == {"z": first, "prior": first, "c": [(settings is PAPER)] + [True] * 5}
