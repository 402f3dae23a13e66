import subprocess
import sys

import pytest
import torch

from pyro_cocoiv.nn.recipes import RECIPES
from pyro_cocoiv.training.optimizers import EnsembleOptimizer, FusedAdam


def matrices():
    return [torch.linspace(-2, 2, 3 * width).reshape(3, width).requires_grad_() for width in (4, 5)]


@pytest.mark.parametrize(
    ("method", "stock"), [("roles", torch.optim.AdamW), ("paper", torch.optim.Adam)]
)
def test_the_optimiser_takes_the_steps_of_torchs_own(method, stock):
    ours, theirs = matrices(), matrices()
    fused = FusedAdam(RECIPES[method].decoupled_decay, ours, 0.3, graphed=False)
    for weights, inner in ((ours, fused), (theirs, stock(theirs, weight_decay=0.3))):
        optimizer = EnsembleOptimizer(inner, weights, max_norm=None)
        optimizer.set_learning_rate(0.1)
        for _ in range(5):
            torch.cat(weights, dim=1).sin().sum().backward()
            optimizer(weights)
    torch.testing.assert_close(ours, theirs)


def test_each_copys_gradient_is_clipped_alone():
    weights = matrices()
    before = torch.cat(weights, dim=1)
    (before * torch.tensor([[0.1], [1.0], [100.0]])).sum().backward()
    EnsembleOptimizer(torch.optim.SGD(weights, lr=1.0), weights, max_norm=2.0)(weights)
    lengths = (torch.cat(weights, dim=1) - before).norm(dim=1)
    assert lengths.tolist() == pytest.approx([0.3, 2.0, 2.0], rel=1e-4)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="its vmap imports the compiler")
def test_a_fit_does_not_import_torchs_compiler():
    script = """
import sys
from pyro_cocoiv import CoCoIV, datasets
CoCoIV(epochs=1, progress=False, device="cpu").fit(datasets.strong(300).frame, "x", "y")
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
