"""Pyro's own inference on the model and the guide, each against an oracle."""

import warnings

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, TraceEnum_ELBO, infer_discrete
from pyro.infer.autoguide import AutoNormal
from torch.nn.utils import parameters_to_vector

from guides.convolutional import ConvolutionalGuide
from guides.flow import FlowGuide
from guides.full_rank import FullRankGuide
from guides.structured import StructuredGuide
from models.gaussian_prior import GaussianPriorModel
from models.mixture_prior import MixturePriorModel
from models.row_noise import RowNoiseGuide, RowNoiseModel
from models.standard_normal import StandardNormalModel
from models.student_t import StudentTModel
from pyro_cocoiv import Guide, Model, Settings, Spec
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.training.elbo import SiteELBO
from pyro_cocoiv.training.sites import values_of

MODELS = Model, GaussianPriorModel, MixturePriorModel, StandardNormalModel, StudentTModel
GUIDES = ConvolutionalGuide, FlowGuide, FullRankGuide, StructuredGuide
PAIRS = [
    *((m, Guide) for m in MODELS),
    *((Model, g) for g in GUIDES),
    (RowNoiseModel, RowNoiseGuide),
]
ROWS = 12

every_pair = pytest.mark.parametrize("classes", PAIRS, ids=lambda p: p[0].__name__ + p[1].__name__)


@pytest.fixture(autouse=True)
def strict(own_state):
    """Pyro only warns of a site that its loss gets wrong."""
    with pyro.validation_enabled(True), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


def build(classes=(Model, Guide), binary=False, **settings):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 5)), columns=["p0", "p1", "p2", "x", "y"])
    frame["p3"] = rng.choice(["a", "b", "c"], 100)
    frame["x"] = frame["x"] > 0 if binary else frame["x"]
    study = prepare(frame, "x", "y")
    spec = Spec.split(
        study.schema, Settings(**settings), frozenset([study.schema.names.index("p0")])
    )
    data = [torch.tensor(values[:ROWS]).float() for values in (study.d, study.x, study.y)]
    return *(cls(spec) for cls in classes), data


def loss_and_gradient(elbo, model, guide, data):
    torch.manual_seed(1)
    loss, weights = elbo.differentiable_loss(model, guide, *data), [*model.parameters()]
    gradient = torch.autograd.grad(loss, [*weights, *guide.parameters()], materialize_grads=True)
    return loss, parameters_to_vector(gradient)


def component_posterior(model, c):
    every = model.mixture.component(torch.arange(4)).log_prob(c.unsqueeze(-2))
    return (every + model.mixture.logits).softmax(-1).detach()


@every_pair
def test_every_elbo_has_the_training_objective(classes):
    arguments = build(classes)
    expected = loss_and_gradient(SiteELBO(), *arguments)
    for elbo in (Trace_ELBO(), TraceEnum_ELBO(), TraceEnum_ELBO(max_plate_nesting=1)):
        elbo.loss(*arguments[:2], *arguments[2])  # Its first run may guess the plates.
        torch.testing.assert_close(
            loss_and_gradient(elbo, *arguments), expected, atol=1e-2, rtol=1e-4
        )


@every_pair
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("elbo", [Trace_ELBO, TraceEnum_ELBO])
def test_vectorised_particles_give_the_mean_of_their_losses(classes, binary, elbo):
    model, guide, data = build(classes, binary, information_weight=50.0)
    torch.manual_seed(1)
    with pyro.plate("particles", 3, dim=-2):
        drawn = values_of(poutine.trace(guide).get_trace(*data))
    each = [poutine.condition(guide, {k: v[n] for k, v in drawn.items()}) for n in range(3)]
    traces = [poutine.trace(one).get_trace(*data) for one in each]
    expected = 0.0
    for trace in traces:
        story = poutine.trace(poutine.condition(model, values_of(trace))).get_trace(*data)
        expected += (trace.log_prob_sum() - story.log_prob_sum()).item() / 3
    torch.manual_seed(1)
    loss = elbo(3, max_plate_nesting=1, vectorize_particles=True).loss(model, guide, *data)
    assert loss == pytest.approx(expected, rel=1e-4)


@every_pair
def test_parallel_predictions_have_the_shapes_of_sequential_ones(classes):
    model, guide, (d, _, _) = build(classes)
    one_by_one, at_once = (
        Predictive(poutine.uncondition(model), guide=guide, num_samples=5, parallel=parallel)(d)
        for parallel in (False, True)
    )
    assert {"d", "z", "c", "component", "treatment", "outcome"} <= set(at_once)
    assert {k: v.shape for k, v in at_once.items()} == {k: v.shape for k, v in one_by_one.items()}
    assert at_once["d"].shape == (5, *d.shape)


def test_parallel_predictions_follow_the_prior():
    model, _, (d, _, _) = build()
    model.mixture.logits.data = torch.tensor([0.1, 0.2, 0.3, 0.4]).log()
    draws = Predictive(model, num_samples=1000, parallel=True)(d)
    c, component = draws["c"].flatten(0, -2), draws["component"].flatten()
    assert (component.bincount() / len(c)).tolist() == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.02)
    means = torch.stack([c[component == k].mean(0) for k in range(4)])
    torch.testing.assert_close(means, model.mixture.locs.detach(), atol=0.12, rtol=0)


class Conjugate(Model):
    """c ~ Normal(μ, 1) in every component, and the first feature ~ Normal(c, 1)."""

    def c_dist(self, component):
        return dist.Normal(torch.full((*component.shape, 1), 2.0), 1.0).to_event(1)

    def z_dist(self, d):
        return dist.Normal(torch.zeros(1), 1.0).to_event(1)

    def d_dist(self, z, c):
        first = torch.arange(self.spec.features) == self.spec.z_features[0]
        return dist.Normal(c * first, 1.0).to_event(1)


def conjugate():
    """The model, its rows, and the posterior means of c. Their deviation is √½."""
    model, _, (d, _, _) = build((Conjugate, Guide), z_dim=1, c_dim=1)
    return model.requires_grad_(False), d, (2 + d[:, model.spec.z_features[:1]]) / 2


@pytest.mark.filterwarnings("ignore:.*was not registered in the param store")
def test_an_auto_normal_finds_a_known_posterior():
    model, d, mean = conjugate()
    guide = AutoNormal(model.forward)
    elbo = Trace_ELBO(32, max_plate_nesting=1, vectorize_particles=True)
    svi = SVI(model.forward, guide, pyro.optim.ClippedAdam({"lr": 0.2, "lrd": 0.98}), elbo)
    for _ in range(150):
        svi.step(d)
    torch.testing.assert_close(guide.locs.c.detach(), mean, atol=0.12, rtol=0)
    assert guide.scales.c.mean().item() == pytest.approx(0.5**0.5, abs=0.05)


@pytest.mark.parametrize("model", [*MODELS, RowNoiseModel])
@pytest.mark.parametrize("elbo", [Trace_ELBO, TraceEnum_ELBO])
def test_an_auto_normal_trains_beside_each_model(model, elbo):
    model, _, data = build((model, Guide))
    svi = SVI(model, AutoNormal(model), pyro.optim.Adam({"lr": 0.02}), elbo(max_plate_nesting=1))
    losses = [svi.step(*data) for _ in range(8)]
    assert losses[-1] < losses[0]


def test_nuts_finds_a_known_posterior_with_no_stray_axis():
    model, d, mean = conjugate()
    chain = MCMC(NUTS(model.forward, adapt_mass_matrix=False), 100, 25, disable_progbar=True)
    chain.run(d)
    c = chain.get_samples()["c"]
    assert c.shape == (100, ROWS, 1)
    assert (c.mean(0) - mean).abs().mean() < 0.15
    assert c.std(0).mean().item() == pytest.approx(0.5**0.5, abs=0.1)


@pytest.mark.parametrize("model", [*MODELS, RowNoiseModel])
def test_nuts_runs_on_each_model(model):
    model, _, data = build((model, Guide))
    chain = MCMC(
        NUTS(model, step_size=1e-3, adapt_step_size=False, max_tree_depth=1),
        2,
        0,
        disable_progbar=True,
    )
    chain.run(*data)
    assert chain.get_samples()["c"].shape == (2, ROWS, model.spec.c_dim)


def test_infer_discrete_gives_the_components_exact_posterior():
    model, guide, (d, x, y) = build()
    model.mixture.locs.data /= 3
    d, x, y = d[:1].expand(4000, -1), x[:1].expand(4000), y[:1].expand(4000)
    drawn = poutine.trace(guide).get_trace(d)
    exact = component_posterior(model, drawn.nodes["c"]["value"])

    def inferred(temperature, *data):
        story = infer_discrete(poutine.replay(model, drawn), -2, temperature)
        return poutine.trace(story).get_trace(*data).nodes["component"]["value"]

    assert torch.equal(inferred(0, d, x, y), exact.argmax(-1))
    torch.testing.assert_close(inferred(1, d).bincount() / 4000, exact.mean(0), atol=0.03, rtol=0)


@pytest.mark.parametrize("handler", [poutine.condition, poutine.do])
def test_a_given_component_sets_the_prior_of_c(handler):
    model, _, (d, _, _) = build()
    given = handler(model, {"component": torch.full((ROWS,), 2)})
    prior = poutine.trace(given).get_trace(d).nodes["c"]["fn"]
    torch.testing.assert_close(prior.mean, model.mixture.locs[2].expand(ROWS, -1))


def test_an_intervention_on_the_treatment_moves_the_outcome_by_the_effect(strong, strong_fit):
    schema, model, guide = strong_fit.study.schema, strong_fit.models[0], strong_fit.guides[0]
    d, means = schema.encode(strong.frame), []
    for dose in (-0.5, 0.5):
        story = pyro.do(model, {"treatment": torch.tensor(dose)})
        draws = Predictive(story, guide=guide, num_samples=10, parallel=True)(d)
        means.append(draws["outcome"].mean().item())
    assert np.diff(means)[0] * schema.effect_unit == pytest.approx(strong.effect, rel=0.2)


def test_the_programs_take_encoded_rows_as_they_stand(strong, strong_fit):
    study, programs = strong_fit.study, (strong_fit.models[1], strong_fit.guides[1])
    arrays = study.schema.encode(strong.frame), study.x, study.y
    losses = []
    for data in (arrays, [torch.tensor(values).float() for values in arrays]):
        torch.manual_seed(0)
        losses.append(Trace_ELBO().loss(*programs, data[0], treatment=data[1], outcome=data[2]))
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)
