from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pytest
import torch

from pyro_cocoiv import CoCoIV, Guide, InputError, Model, Settings, Spec, TrainingError, datasets
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.settings import PAPER
from pyro_cocoiv.training.crossfit import Run, learn
from pyro_cocoiv.training.devices import resolve_device
from pyro_cocoiv.training.sampling import represent

SHORT = Settings(epochs=3, epoch_steps=5, draws=2)


def networks_for(study):
    spec = Spec.split(study.schema, SHORT, frozenset([0, 1]))
    return learn(study, spec, Run(Model, Guide, torch.device("cpu")), [0])[0]


def weights(module):
    return torch.nn.utils.parameters_to_vector(module.parameters())


@pytest.mark.parametrize("number", [0, 2])
def test_no_rows_z_comes_from_a_network_trained_on_it(strong, number):
    study = prepare(strong.frame, "x", "y")
    first = networks_for(study)
    in_fold = first.fold == number
    flipped = replace(
        study,
        treatments=np.where(in_fold, -study.x, study.x)[:, None],
        y=np.where(in_fold, 0.0, study.y),
    )
    second = networks_for(flipped)
    before, after = (np.hstack([*vars(represent(n, study.d)).values()]) for n in (first, second))
    np.testing.assert_array_equal(before[in_fold], after[in_fold])
    assert np.abs(before[~in_fold] - after[~in_fold]).max() > 0.01

    moved = networks_for(replace(study, d=np.where(in_fold[:, None], -study.d, study.d)))
    assert torch.equal(weights(moved.pairs[number]), weights(first.pairs[number]))


def test_clusters_stay_whole():
    clusters = np.random.default_rng(0).integers(50, size=1000)
    fold = pd.Series(SamplingDesign(1000, clusters).folds(3, seed=0))
    assert (fold.groupby(clusters).nunique() == 1).all()
    assert set(fold) == {0, 1, 2}


@pytest.mark.parametrize(
    "step",
    [lambda z: float(z.sum()), lambda z: z.numpy(), lambda z: z[z > 0]],
    ids=["item", "numpy", "mask"],
)
def test_a_refusal_by_vmap_falls_back_to_a_loop(quick, mixed_table, step):
    class Awkward(Model):
        def information(self, z, c):
            step(z.detach())
            return super().information(z, c)

    assert len(quick(model=Awkward, epochs=1).fit(mixed_table, "x", "y").history) == 3


def test_another_error_under_vmap_is_raised(quick, mixed_table):
    class Greedy(Model):
        def information(self, z, c):
            # Under vmap, plain tensors stand in for the parameters.
            if not isinstance(self.mixture.locs, torch.nn.Parameter):
                raise RuntimeError("cannot allocate memory")
            return super().information(z, c)

    with pytest.raises(RuntimeError, match="allocate"):
        quick(model=Greedy, epochs=1).fit(mixed_table, "x", "y")


def test_a_fit_repeats_from_its_seed_and_a_second_leaves_it_alone(quick, mixed_table):
    first = quick(seed=1).fit(mixed_table, "x", "y")
    saved, table = weights(first.guides[0]).clone(), first.instruments(mixed_table)
    other = quick(seed=2).fit(mixed_table, "x", "y")
    again = quick(seed=1).fit(mixed_table, "x", "y")
    assert torch.equal(weights(first.guides[0]), saved)
    assert first.effect(using="z") == again.effect(using="z") != other.effect(using="z")
    pd.testing.assert_frame_equal(again.instruments(mixed_table), table)


@pytest.mark.usefixtures("own_state")
def test_the_users_pyro_state_is_neither_read_nor_changed(quick, mixed_table):
    expected = quick().fit(mixed_table, "x", "y").effect()
    mine = pyro.param("model", torch.ones(2))
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        with torch.no_grad():
            fit = quick().fit(mixed_table, "x", "y")
            assert fit.effect() == expected
            assert fit.response([0, 1])["estimate"].notna().all()
        torch.distributions.Normal(0.0, -1.0)  # Validation would refuse this.
    finally:
        torch.distributions.Distribution.set_default_validate_args(True)
    assert pyro.param("model") is mine


def test_history_has_a_column_for_each_term(strong_fit):
    history = strong_fit.history
    terms = [
        "z",
        "c",
        "d",
        "treatment_from_z",
        "treatment_from_zc",
        "outcome_from_zc",
        "mutual_information",
    ]
    assert set(history) == {*terms, "loss", "held_out"}
    np.testing.assert_allclose(history[terms].sum(axis=1), history["loss"], rtol=1e-5)
    by_fold = history["loss"].groupby("fold")
    assert (by_fold.last() < by_fold.first()).all()


def test_training_stops_early_when_nothing_improves(quick, mixed_table):
    fit = quick(epochs=60, patience=1, learning_rate=0.1).fit(mixed_table, "x", "y")
    assert len(fit.history.loc[0]) < 60


def test_the_progress_bar_goes_to_standard_error(quick, mixed_table, capsys):
    quick(progress=True).fit(mixed_table, "x", "y")
    printed = capsys.readouterr()
    assert "Training" in printed.err
    assert printed.out == ""


def test_a_loss_that_blows_up_is_an_error():
    frame = datasets.paper(200).frame
    frame["y"] *= 1e25
    with pytest.raises(TrainingError, match=r"non-finite.*outcome_from_zc"):
        CoCoIV.paper(pretrain_epochs=1, epochs=2, progress=False).fit(frame, "x", "y")


def test_the_papers_autoencoder_starts_as_small_as_the_authors(own_state):
    spec = Spec.shared(prepare(datasets.paper(200).frame, "x", "y").schema, CoCoIV.paper().settings)
    model, guide = Model(spec), Guide(spec)
    for network in (guide.z_encoder, guide.c_encoder, model.decoder):
        spreads = [layer.weight.std().item() for layer in (*network.layers, network.last)]
        assert spreads == pytest.approx([0.02] * len(spreads), rel=0.1)
    assert model.z_prior.layers[0].weight.std() > 0.2


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_the_papers_z_encoder_is_pretrained_with_a_layer_that_training_drops(seeds):
    depths, pretrained = [], {}

    class Watched(Guide):
        def z_dist(self, inputs):
            depths.append((len(self.z_encoder.layers), len(self.c_encoder.layers)))
            return super().z_dist(inputs)

    class Kept(Model):
        def initialize(self, z, c):
            pretrained[self] = self.decoder.last.weight.clone()

    settings = {"pretrain_epochs": 20, "epochs": 1, "hidden": 8, "progress": False}
    estimator = CoCoIV.paper(model=Kept, guide=Watched, **settings)
    fits = estimator.replicate(datasets.paper(200).frame, "x", "y", seeds=seeds)
    assert (depths.count((3, 3)), depths[-1]) == (20 + len(seeds), (2, 3))
    for model in (fit.models[0] for fit in fits):
        # One Adam step moves a weight by the learning rate, so training began from pretraining.
        step = (model.decoder.last.weight - pretrained[model]).abs().max().item()
        assert step == pytest.approx(0.001, rel=0.01)


def test_the_papers_hyperparameters():
    schema = prepare(datasets.paper(200).frame, "x", "y").schema
    spec = Spec.shared(schema, CoCoIV.paper().settings)
    assert (spec.z_dim, spec.c_dim, spec.hidden, spec.prediction_weight) == (3, 2, 200, 5)
    assert spec.depths == (2, 3, 3, 3, 1, 1, 2)
    rates = [PAPER.learning_rate * spec.recipe.schedule(epoch, 128) for epoch in (0, 9.9, 10, 25)]
    assert rates == pytest.approx([0.001, 0.001, 0.0009, 0.00081])


def test_a_card_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InputError, match="cuda:3"):
        resolve_device("cuda:3")
