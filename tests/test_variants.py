"""Every file in ``models/`` and ``guides/``, and what a user's own subclasses may do."""

import ast
import importlib
from pathlib import Path

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.distributions.testing import fakes

import pyro_cocoiv
from experiments.draw_model import graph
from models.row_noise import RowNoiseGuide, RowNoiseModel
from models.standard_normal import StandardNormalModel
from models.student_t import StudentT
from pyro_cocoiv import Guide, InputError, Model, Settings, Spec, datasets, load
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.training.sites import sample_sites

ROOT = Path(__file__).parent.parent
FILES = [p for folder in ("models", "guides") for p in sorted((ROOT / folder).glob("[!_]*.py"))]
every_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)


def classes_in(path):
    module = importlib.import_module(f"{path.parent.name}.{path.stem}")
    own = [
        v for v in vars(module).values() if isinstance(v, type) and v.__module__ == module.__name__
    ]
    assert own
    return [next((cls for cls in own if issubclass(cls, base)), base) for base in (Model, Guide)]


@pytest.fixture(scope="module")
def truth():
    return datasets.proxies(1500, seed=230)


@every_file
@pytest.mark.usefixtures("own_state")
def test_sites_match_and_gradients_reach_every_parameter(path, truth):
    study = prepare(truth.frame, "x", "y")
    spec = Spec.split(study.schema, Settings(), frozenset([0, 1, 2]))
    model, guide = (cls(spec) for cls in classes_in(path))
    data = [torch.tensor(values[:100]).float() for values in (study.d, study.x, study.y)]
    latent = [
        {
            name
            for name, site in sample_sites(poutine.trace(p).get_trace(*data))
            if not site["is_observed"]
        }
        for p in (model, guide)
    ]
    assert latent[0] - {"component"} == latent[1]
    loss = pyro.infer.TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(model, guide, *data)
    loss.backward()
    assert loss.isfinite()
    parameters = [*model.named_parameters(), *guide.named_parameters()]
    assert [name for name, p in parameters if p.grad is None or not p.grad.abs().sum() > 0] == []


@every_file
def test_only_the_public_api_is_used(path):
    imports = [n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("pyro_cocoiv")]
    assert {node.module for node in ours} == {"pyro_cocoiv"}
    assert {alias.name for node in ours for alias in node.names} <= set(pyro_cocoiv.__all__)


@every_file
def test_the_whole_workflow_keeps_working(path, quick, truth, tmp_path):
    model, guide = classes_in(path)
    fit = quick(model=model, guide=guide).fit(truth.frame, "x", "y")
    assert set(fit.effect().instruments) == set(truth.instruments)
    assert fit.effect(using="z").estimate == pytest.approx(3, abs=0.25)
    assert {"z", "c", "component"} <= set(fit.to_arviz(draws=2, max_rows=30).posterior.data_vars)
    assert fit.score(draws=25, max_rows=30).notna().all()
    fit.save(tmp_path / "fit")
    new = truth.frame.head(20) + 0.1
    assert load(tmp_path / "fit").instruments(new).equals(fit.instruments(new))


def test_an_added_site_appears_in_the_history_and_the_export(quick, mixed_table):
    fit = quick(model=RowNoiseModel, guide=RowNoiseGuide).fit(mixed_table, "x", "y")
    assert "noise" in fit.history
    assert (fit.to_arviz(draws=3).posterior["noise"] > 0).all()


def test_an_added_factor_is_trained_and_recorded(quick, mixed_table):
    class Shrunk(Model):
        def prediction_terms(self, z, c, treatment, outcome):
            terms = super().prediction_terms(z, c, treatment, outcome)
            return terms | {"shrinkage": -z.square().sum(-1)}

    sizes = []
    for model in (Model, Shrunk):
        fit = quick(model=model).fit(mixed_table, "x", "y")
        sizes.append(float((fit.to_arviz(draws=2).posterior["z"] ** 2).mean()))
    assert "shrinkage" in fit.history
    assert sizes[1] < sizes[0] / 2


class BranchingModel(Model):
    def z_dist(self, d):
        return super().z_dist(d if d.isfinite().all() else d.nan_to_num())


class ScoreFunctionGuide(Guide):
    def c_dist(self, inputs, z):
        return fakes.NonreparameterizedNormal(*self.c_encoder(inputs)).to_event(1)


@pytest.mark.parametrize("classes", [{"model": BranchingModel}, {"guide": ScoreFunctionGuide}])
def test_programs_that_cannot_be_batched_still_train(quick, mixed_table, classes):
    fit = quick(**classes).fit(mixed_table, "x", "y")
    assert fit.history["loss"][0].is_monotonic_decreasing
    assert fit.effect(using="z").estimate == pytest.approx(2, abs=0.25)


class UnsummedGuide(Guide):
    def z_dist(self, inputs):
        return dist.Normal(*(part[..., :1] for part in self.z_encoder(inputs))).to_event(1)


class GlobalStoreModel(Model):
    def continuous_dist(self, loc):
        return dist.Normal(loc, pyro.param("scale", torch.ones(())))


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ({"model": RowNoiseModel}, "the guide has no site 'noise'"),
        ({"guide": RowNoiseGuide}, "the model has no latent site 'noise'"),
        ({"guide": UnsummedGuide}, "site 'z' has shapes"),
        ({"model": GlobalStoreModel}, "'scale' comes from pyro.param"),
    ],
)
def test_a_mismatch_names_the_site(quick, mixed_table, classes, message):
    with pytest.raises(InputError, match=message):
        quick(**classes).fit(mixed_table, "x", "y")


@pytest.mark.usefixtures("own_state")
def test_a_standard_normal_prior_needs_no_data(quick, truth):
    fit = quick(model=StandardNormalModel, epochs=6).fit(truth.frame, "x", "y")
    simulated = fit.models[0].simulate(2000)
    assert simulated.shape == (2000, 11)
    assert ((simulated.std(0) - 1).abs() < 0.5).all()


@pytest.mark.usefixtures("own_state")
def test_pyro_draws_the_model():
    source = graph().source
    for edge in ("component -> c", "c -> d", "z -> d", "z -> treatment_from_z"):
        assert edge in source


def test_the_gallerys_student_t_is_torchs():
    dof, loc, scale, value = torch.tensor([[1.5, 9.0], [0.0, -1.0], [0.3, 2.0], [4.0, 0.5]])
    expected = torch.distributions.StudentT(dof, loc, scale).log_prob(value)
    torch.testing.assert_close(StudentT(dof, loc, scale).log_prob(value), expected)
