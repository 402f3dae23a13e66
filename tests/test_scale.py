"""Chunks, thinning and batches must not change the answer."""

import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pyro_cocoiv import CoCoIV, datasets, screen
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import independent_columns, whitener
from pyro_cocoiv.regression.span import Span
from pyro_cocoiv.roles import identification, selection
from pyro_cocoiv.training.stepping import Stepper


@pytest.mark.parametrize(
    "design", [{}, {"cluster": "group", "weights": "w"}, {"absorb": "group", "weights": "w"}]
)
def test_small_chunks_give_the_same_answer(quick, strong, monkeypatch, design):
    rng = np.random.default_rng(0)
    frame = strong.frame.assign(group=rng.integers(300, size=2000), w=rng.uniform(0.5, 2, 2000))
    whole = quick().fit(frame, "x", "y", **design)
    expected = whole.effect(), whole.instruments(frame), whole.comparisons
    monkeypatch.setattr("pyro_cocoiv.regression.design.CHUNK_ROWS", 333)
    chunked = quick().fit(frame, "x", "y", **design)
    assert len(chunked.study.design.chunks()) >= 6
    np.testing.assert_allclose(
        *(fit.roles["instrument_probability"] for fit in (whole, chunked)), atol=1e-8
    )
    for name in ("conditional_interval", "first_stage_f"):
        assert getattr(chunked.effect(), name) == pytest.approx(getattr(expected[0], name))
    np.testing.assert_allclose(chunked.instruments(frame), expected[1], atol=1e-8)
    np.testing.assert_allclose(chunked.comparisons, expected[2])


@pytest.mark.parametrize("response", ["linear", "nonlinear"])
def test_shapes_chosen_on_some_rows_serve_them_all(quick, monkeypatch, response):
    for module in (selection, identification):
        monkeypatch.setattr(module, "SCREENING_ROWS", 3000)
    truth = datasets.paper(9000, seed=203, response=response)
    fit = quick().fit(truth.frame, "x", "y")
    assert set(fit.effect().instruments) == set(truth.instruments)
    assert fit.effect().estimate == pytest.approx(truth.effect, abs=3 * fit.effect().std_error)
    assert fit.to_dict()["curved"] == (response == "nonlinear")


def test_seeds_train_as_one_batch(quick, mixed_table, monkeypatch):
    sizes, step = set(), Stepper.step
    monkeypatch.setattr(
        Stepper, "step", lambda s, batch, rate: sizes.add(len(batch.d)) or step(s, batch, rate)
    )
    fits = quick().replicate(mixed_table, "x", "y", seeds=[3, 4], controls=["age"])
    estimates = [fit.effect(using="z").estimate for fit in fits]
    assert sizes == {6}
    assert estimates[0] != estimates[1]
    assert estimates == pytest.approx([2, 2], abs=0.2)
    assert [list(fit.history.index.unique("fold")) for fit in fits] == [[0, 1, 2]] * 2


def test_replications_of_the_paper_stop_separately():
    estimator = CoCoIV.paper(
        pretrain_epochs=0,
        epochs=40,
        hidden=8,
        patience=1,
        learning_rate=0.1,
        batch_size=50,
        progress=False,
    )
    for fit in (fits := estimator.replicate(datasets.paper(200).frame, "x", "y", seeds=range(4))):
        changes = fit.history["loss"].diff().dropna()
        assert (changes[:-1] < 0).all()
        assert changes.iloc[-1] >= 0
    assert len({len(fit.history) for fit in fits}) > 1


def test_a_step_never_reads_a_value_back_from_the_device(quick, mixed_table, monkeypatch):
    operations, step = set(), Stepper.step

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            operations.add(operation.overloadpacket)
            return operation(*args, **(kwargs or {}))

    def recorded(*arguments):
        with Recorder():
            step(*arguments)

    monkeypatch.setattr(Stepper, "step", recorded)
    quick(epochs=1, epoch_steps=2).fit(mixed_table, "x", "y")
    aten = torch.ops.aten
    assert aten.bmm in operations
    assert operations.isdisjoint({aten._local_scalar_dense, aten.nonzero, aten.equal, aten.item})


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("effects", [1, 2, 3])
def test_absorbing_a_chain_equals_a_regression_on_dummies(effects, weighted):
    rng, rows = np.random.default_rng(0), np.arange(900)
    # Each worker links one firm to the next, and every fifth never moves.
    worker = rows // 3
    firm = (worker + (rows % 3 == 2) * (worker % 5 > 0)) // 2
    groups = np.column_stack([firm, worker, rng.integers(4, size=900)])[:, :effects]
    weights = rng.uniform(0.2, 5, 900) if weighted else None
    design = SamplingDesign.of(900, [], weights, groups)
    values = rng.normal(size=(900, 3)).cumsum(axis=0) * [1e-9, 1, 1e9]
    dummies = np.hstack([np.eye(own.max() + 1)[own] for own in groups.T]) * design.root[:, None]
    scaled = values * design.root[:, None]
    expected = scaled - dummies @ np.linalg.lstsq(dummies, scaled, rcond=1e-10)[0]
    spread, found = expected.std(axis=0), design.within(values)
    np.testing.assert_allclose(found / spread, expected / spread, atol=1e-6)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(design)).within(values) / spread, found / spread, atol=1e-6
    )


def test_rows_of_no_weight_do_not_upset_absorbing():
    for rng in map(np.random.default_rng, range(200)):
        groups, values = rng.integers([133, 133, 7], size=(400, 3)), rng.normal(size=400)
        kept = np.flatnonzero(rng.random(400) > 0.2)
        weights = np.where(np.isin(np.arange(400), kept), 1.0, 1e-100)
        design = SamplingDesign.of(400, [], weights, groups)
        expected = design.subset(kept).demeaned(values[kept])
        np.testing.assert_allclose(design.demeaned(values)[kept], expected, atol=1e-6)


@pytest.mark.parametrize("repeated", [0, 3])
def test_a_large_whitener_drops_only_what_is_redundant(repeated):
    columns = np.random.default_rng(0).normal(size=(1000, 250))
    columns = np.hstack([columns, columns[:, :repeated] + 1e-7 * columns[::-1, :repeated]])
    gram = columns.T @ columns / 1000
    weights = whitener(gram)
    np.testing.assert_allclose(weights.T @ gram @ weights, np.eye(250), atol=1e-8)


@pytest.mark.parametrize("repeated", [[], [120, 249]])
def test_the_later_of_hundreds_of_columns_are_the_redundant_ones(repeated):
    matrix = np.random.default_rng(0).normal(size=(600, 250))
    matrix[:, repeated] = matrix[:, : len(repeated)] + matrix[:, [7]]
    assert independent_columns(matrix).tolist() == sorted(set(range(250)) - set(repeated))


def test_a_span_is_shared_only_for_the_same_columns_and_design_and_is_not_kept():
    design, matrix = SamplingDesign(50), np.random.default_rng(0).normal(size=(50, 3))
    span, changed = Span.of(design, matrix), matrix.copy()
    changed[-1, -1] += 1e-9
    assert Span.of(design, matrix) is span
    assert Span.of(design, matrix, np.arange(2)) is not span
    assert Span.of(design, changed) is not span
    assert Span.of(design.reweighted(np.arange(1, 51)), matrix) is not span
    reference = weakref.ref(span)
    del span
    assert reference() is None


def test_a_curved_control_is_found_among_hundreds():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3000, 220))).add_prefix("w")
    curve, confounder = frame["w117"] ** 2, rng.normal(size=3000)
    frame["z"] = rng.normal(0.5 * curve)
    frame["x"] = rng.normal(frame["z"] + confounder)
    frame["y"] = rng.normal(frame["x"] + curve + confounder)
    answer = screen(frame, "x", "y", instruments="z")
    assert answer.effect(using="linear").estimate > 1.4
    assert answer.effect().estimate == pytest.approx(1, abs=0.1)
