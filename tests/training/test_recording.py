import subprocess
import sys

import pandas as pd
import pytest
import torch

from pyro_cocoiv import CoCoIV, Guide, Model, datasets
from pyro_cocoiv.nn.recipes import RECIPES
from pyro_cocoiv.training.optimizers import Optimizer
from pyro_cocoiv.training.recording import Recording

SHORT = {"epochs": 2, "pretrain_epochs": 2, "progress": False, "device": "cpu"}


class Traced(Guide):
    """The stock guide, which as a subclass is run afresh at every step."""


def test_a_repeat_follows_its_inputs_and_draws_new_numbers():
    values, fixed = torch.arange(6.0).reshape(2, 3), torch.tensor([2, 0, 2])

    def function():
        # A constant that is added to in place, and a tensor whose shape changes after its use.
        total = torch.ones(3).index_add_(0, fixed, values.T.sum(1))
        noise = torch.empty(1, 3).normal_()
        return (noise / 3 + total).squeeze_(0), values.max(1).indices

    with torch.random.fork_rng():
        recording = Recording(function, [values])
        for seed in range(3):
            values.neg_().add_(seed)
            torch.manual_seed(seed)
            expected = function()
            torch.manual_seed(seed)
            assert all(map(torch.equal, recording.repeat(), expected))


def test_a_function_that_branches_on_a_value_is_run_again():
    value = torch.ones(())
    recording = Recording(lambda: value * 2 if value > 0 else value * 3, [value])
    value.neg_()
    assert recording.repeat() == -3


@pytest.mark.parametrize(("limit", "runs"), [(4000, 2), (40_000, 1)])
def test_a_function_with_large_intermediates_is_run_again(limit, runs, monkeypatch):
    monkeypatch.setattr("pyro_cocoiv.training.recording._MAX_BYTES", limit)
    values, calls = torch.ones(1000), []
    recording = Recording(lambda: calls.append(1) or (values + 1).square().sum(), [values])
    values.fill_(2)
    assert (recording.repeat(), len(calls)) == (9000, runs)


@pytest.mark.parametrize("case", ["mixed columns", "binary", "paper", "latent"])
def test_recorded_training_ends_exactly_where_traced_training_does(case, mixed_table, monkeypatch):
    binary = datasets.strong(600, treatment="binary").frame
    binary["visits"] = binary.index % 7
    build, frame, columns = {
        "mixed columns": (CoCoIV, mixed_table, {}),
        "binary": (CoCoIV, binary, {"counts": ["visits"]}),
        # Its last batch is smaller than the others.
        "paper": (lambda **k: CoCoIV.paper(hidden=8, batch_size=256, **k), binary, {}),
        "latent": (lambda **k: CoCoIV(split="latent", **k), datasets.mixed(2000).frame, {}),
    }[case]
    repeats, repeat = [], Recording.repeat
    monkeypatch.setattr(Recording, "repeat", lambda self: repeats.append(1) or repeat(self))
    traced = build(guide=Traced, **SHORT).fit(frame, "x", "y", **columns)
    assert not repeats
    recorded = build(**SHORT).fit(frame, "x", "y", **columns)
    assert repeats
    pd.testing.assert_frame_equal(recorded.history, traced.history, check_exact=True)
    for pairs in zip(recorded.networks.pairs, traced.networks.pairs, strict=True):
        assert all(map(torch.equal, *(pair.parameters() for pair in pairs)))


def test_a_subclass_may_keep_state_in_python(mixed_table):
    calls = []

    class Annealed(Model):
        def information(self, z, c):
            calls.append(1)
            return super().information(z, c) / len(calls)

    CoCoIV(model=Annealed, epoch_steps=20, **SHORT).fit(mixed_table, "x", "y")
    assert len(calls) > 40


@pytest.mark.parametrize(
    ("method", "stock"), [("roles", torch.optim.AdamW), ("paper", torch.optim.Adam)]
)
def test_the_optimiser_takes_the_steps_of_torchs_own(method, stock):
    ours, theirs = (torch.linspace(-2, 2, 12).reshape(3, 4).requires_grad_() for _ in range(2))
    optimizer = Optimizer.of(ours, 0.3, RECIPES[method], graphed=False)
    optimizer.set_learning_rate(0.1)
    reference = stock([theirs], 0.1, weight_decay=0.3)
    for weights, stepper in ((ours, optimizer.inner), (theirs, reference)):
        for _ in range(5):
            weights.sin().sum().backward()
            stepper.step()
            stepper.zero_grad()
    torch.testing.assert_close(ours, theirs)


def test_a_fit_does_not_import_torchs_compiler():
    script = f"""
import sys
from pyro_cocoiv import CoCoIV, datasets
CoCoIV(**{SHORT}).fit(datasets.strong(300).frame, "x", "y")
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
