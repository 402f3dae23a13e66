"""The losses against Pyro's own, and an ensemble against its copies run alone."""

import copy
import math

import pyro
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO, TraceEnum_ELBO
from torch.nn.utils import parameters_to_vector

from guides.flow import FlowGuide
from models.row_noise import RowNoiseGuide, RowNoiseModel
from pyro_cocoiv import Guide, Model, Settings, Spec
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.training.elbo import ReconstructionLoss, SiteELBO, WrappedELBO
from pyro_cocoiv.training.ensemble import Ensemble, EnsembleELBO, can_vectorize

TOTAL = 1000


class TiedModel(Model):
    def __init__(self, spec):
        super().__init__(spec)
        self.zc_head.network.layers[1].weight = self.z_head.network.layers[1].weight


every_pair = pytest.mark.parametrize(
    "classes",
    [(Model, Guide), (RowNoiseModel, RowNoiseGuide), (Model, FlowGuide), (TiedModel, Guide)],
    ids=["stock", "added site", "flow", "tied weights"],
)


@pytest.fixture(autouse=True)
def double_precision(own_state):
    """So that no comparison depends on the order in which a kernel adds."""
    torch.set_default_dtype(torch.float64)
    with pyro.validation_enabled(False):
        yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def study(mixed_table):
    return prepare(mixed_table, "x", "y")


@pytest.fixture
def spec(study):
    return Spec.split(study.schema, Settings(), frozenset([0]))


@pytest.fixture
def batches(study):
    """d, x and y for three copies."""
    return [torch.tensor(values).unflatten(0, (3, -1)) for values in (study.d, study.x, study.y)]


def value_and_gradient(elbo, model, guide, batch):
    torch.manual_seed(1)
    loss = elbo.differentiable_loss(model.forward, guide.forward, *batch, TOTAL)
    parameters = [*model.parameters(), *guide.parameters()]
    return loss, parameters_to_vector(torch.autograd.grad(loss, parameters, materialize_grads=True))


@every_pair
@pytest.mark.parametrize("particles", [1, 3])
def test_value_and_gradient_equal_those_of_trace_enum_elbo(classes, particles, spec, batches):
    arguments = *(cls(spec) for cls in classes), [values[0] for values in batches]
    expected = value_and_gradient(TraceEnum_ELBO(particles, max_plate_nesting=1), *arguments)
    torch.testing.assert_close(value_and_gradient(SiteELBO(particles), *arguments), expected)


@pytest.mark.parametrize("elbo", [Trace_ELBO(), TraceEnum_ELBO(max_plate_nesting=1)])
def test_any_elbo_sums_the_component_out(elbo, spec, batches):
    arguments = Model(spec), Guide(spec), [values[0] for values in batches]
    expected = value_and_gradient(SiteELBO(), *arguments)
    torch.testing.assert_close(value_and_gradient(WrappedELBO(elbo), *arguments), expected)


def test_svi_takes_the_same_steps_as_with_trace_enum_elbo(spec, batches):
    start, batch, runs = (Model(spec), Guide(spec)), [values[0] for values in batches], []
    for elbo in (SiteELBO(), TraceEnum_ELBO(max_plate_nesting=1)):
        torch.manual_seed(1)
        with pyro.get_param_store().scope():
            svi = SVI(*copy.deepcopy(start), pyro.optim.SGD({"lr": 1e-6}), elbo)
            runs.append([svi.step(*batch), svi.step(*batch), svi.evaluate_loss(*batch)])
    assert runs[0] == pytest.approx(runs[1], rel=1e-9)


def test_the_pretraining_loss_decodes_the_guides_means(spec, batches):
    model, guide, (d, x, y) = Model(spec), Guide(spec), (values[0] for values in batches)
    z, c = guide.z_encoder(guide.z_inputs(d))[0], guide.c_encoder(guide.c_inputs(d))[0]
    terms = ReconstructionLoss().terms(model, guide, d, x, y)
    torch.testing.assert_close(terms, {"d": -model.d_dist(z, c).log_prob(d).sum()})


@every_pair
def test_vmapped_copies_equal_each_copy_alone(classes, spec, batches):
    model, guide = (Ensemble(cls(spec) for _ in range(3)) for cls in classes)
    assert can_vectorize(SiteELBO(), model, guide, *batches, TOTAL)
    elbo = EnsembleELBO(SiteELBO(), TOTAL, vectorize=True)
    torch.manual_seed(1)
    elbo.loss_and_grads(model, guide, *batches, TOTAL)
    losses = sum(elbo.latest_terms.values())
    gradients = torch.cat([model.weights.grad, guide.weights.grad], dim=1)
    for k, programs in enumerate(zip(model.copies, guide.copies, strict=True)):
        batch = [values[k] for values in batches]
        expected = value_and_gradient(TraceEnum_ELBO(max_plate_nesting=1), *programs, batch)
        torch.testing.assert_close((TOTAL * losses[k], TOTAL * gradients[k]), expected)


@every_pair
def test_vmapped_steps_equal_looped_steps(classes, spec, batches):
    class SameNoise(SiteELBO):
        def terms(self, *args):
            torch.manual_seed(1)
            return super().terms(*args)

    runs = []
    for vectorize in (True, False):
        torch.manual_seed(0)
        model, guide = (Ensemble(cls(spec) for _ in range(3)) for cls in classes)
        start, elbo = model.weights.clone(), EnsembleELBO(SameNoise(), TOTAL, vectorize)
        with pyro.get_param_store().scope():
            svi = SVI(model, guide, pyro.optim.SGD({"lr": 1e-4}), elbo)
            assert all(math.isnan(svi.step(*batches, TOTAL)) for _ in range(3))
        assert (model.weights != start).any(dim=1).all()
        weights = [parameters_to_vector(ensemble.parameters()) for ensemble in (model, guide)]
        runs.append((weights, elbo.latest_terms))
    torch.testing.assert_close(*runs)


def test_the_loss_is_that_of_the_programs_that_svi_is_given(spec, batches):
    elbo, losses = EnsembleELBO(SiteELBO(), TOTAL, vectorize=True), []
    models, guides = (
        [Ensemble(cls(spec) for _ in range(3)) for _ in "ab"] for cls in (Model, Guide)
    )
    for first, second in [(0, 0), (0, 0), (0, 1), (1, 0)]:
        torch.manual_seed(1)
        svi = SVI(models[first], guides[second], pyro.optim.SGD({"lr": 0.1}), elbo)
        losses.append(svi.evaluate_loss(*batches, TOTAL))
    assert losses[0] == losses[1]
    assert len(set(losses)) == 3


def test_copies_with_different_buffers_are_not_vmapped(spec, batches):
    model, guide = (Ensemble(cls(spec) for _ in range(3)) for cls in (Model, Guide))
    model.copies[2].decoder_scale.fixed.mul_(2)
    assert not can_vectorize(SiteELBO(), model, guide, *batches, TOTAL)
