"""Each neural rival's loss against the same formula written out by hand."""

import math

import pytest
import torch
from pyro import poutine
from pyro.infer import Trace_ELBO
from torch.distributions import Bernoulli, Normal
from torch.nn.functional import softplus

from pyro_cocoiv import datasets
from pyro_cocoiv.baselines import DVAECIV, VIV, AutoIV
from pyro_cocoiv.data.preparation import prepare

pytestmark = pytest.mark.usefixtures("own_state")


@pytest.fixture
def study():
    return prepare(datasets.paper(120, seed=430, treatment="binary").frame, "x", "y")


@pytest.fixture
def batch(study):
    return tuple(torch.tensor(values).float() for values in (study.d, study.x, study.y))


def loss_and_latents(networks, batch):
    torch.manual_seed(1)
    nodes = poutine.trace(networks.guide).get_trace(*batch).nodes
    torch.manual_seed(1)
    loss = Trace_ELBO(max_plate_nesting=1).differentiable_loss(
        networks.model, networks.guide, *batch
    )
    return loss.item(), {name: site.get("value") for name, site in nodes.items()}


def test_dvae_civ(study, batch):
    networks, (d, x, y) = DVAECIV(hidden=8).build(study.schema), batch
    loss, latents = loss_and_latents(networks, batch)
    s, c, f = (latents[name] for name in "scf")

    def gaussian(output, value):
        loc, raw = output.chunk(2, -1)
        return Normal(loc, softplus(raw) + 1e-3).log_prob(value).sum(-1)

    def by_arm(untreated, treated):
        return (1 - x) * gaussian(untreated, y[:, None]) + x * gaussian(treated, y[:, None])

    elbo = (
        Normal(0, 1).log_prob(s).sum(-1)
        + sum(gaussian(networks.priors[name](d), latents[name]) for name in "cf")
        - sum(gaussian(networks.encoders[name](d), latents[name]) for name in "scf")
        + gaussian(networks.decoder(s, c, f), d)
        + Bernoulli(logits=networks.treatment(s, c)[:, 0]).log_prob(x)
        + by_arm(*(arm(c, f) for arm in networks.arms))
    )
    auxiliary = Bernoulli(logits=networks.auxiliary_treatment(s, c)[:, 0]).log_prob(x)
    auxiliary += by_arm(*networks.auxiliary_outcome(c, f).chunk(2, -1))
    assert loss == pytest.approx(-(elbo + 100 * auxiliary).sum().item(), rel=1e-5)


def test_viv(study, batch):
    networks, (d, x, y) = VIV(hidden=8).build(study.schema), batch
    loss, latents = loss_and_latents(networks, batch)
    z, c, a, u = (latents[name] for name in "zcau")
    expected = 0.1 * networks.discriminator(z, c, a, u).sum()
    for name, inputs in {"z": [x], "c": [d, x, y], "a": [d, y], "u": [x, y]}.items():
        loc, log_variance = networks.encoders[name](*inputs).chunk(2, -1)
        expected += 0.1 * (loc**2 + (log_variance.exp().sqrt() - 1) ** 2).sum()
    for name, weight, value, inputs in (
        ("d", 10, d, [c, a]),
        ("x", 1, x[:, None], [z, c, u]),
        ("y", 10, y[:, None], [a, c, u, x]),
    ):
        errors = (networks.decoders[name](*inputs) - value) ** 2
        expected += weight * (errors + math.log(math.pi) / 2).sum()
    assert loss == pytest.approx(expected.item(), rel=1e-5)


def test_autoiv(study, batch):
    networks, (d, _, y) = AutoIV().build(study.schema), batch
    x, shuffle = 0.2 * torch.randn(len(d), 1), torch.randperm(len(d))
    values = {"z": networks.maps["z"](d), "c": networks.maps["c"](d), "x": x, "y": y[:, None]}

    def gap(pair):
        critic, (a, b) = networks.critics[pair], (values[name] for name in pair)
        q = Normal(critic.loc(a), critic.log_variance(a).tanh().exp().sqrt())
        return 2 * (q.log_prob(b) - q.log_prob(b[shuffle])).sum(-1)

    weights = torch.exp(-((x - x[shuffle])[:, 0] ** 2) / (2 * 0.1**2)).softmax(0)
    expected = weights @ gap("zy") + (gap("zc") - gap("zx") - gap("cx") - gap("cy")).mean()
    assert networks.information_loss(values, shuffle).item() == pytest.approx(
        expected.item(), abs=1e-5
    )
