"""Time the library against plain PyTorch and other libraries. Run it on an idle machine."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from experiments import peers, plain_torch, scale
from experiments.runner import RESULTS, write_table
from pyro_cocoiv import CoCoIV, Guide, Model, Spec, datasets, screen
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.settings import PAPER
from pyro_cocoiv.training.batches import Batch
from pyro_cocoiv.training.elbo import SiteELBO
from pyro_cocoiv.training.ensemble import Ensemble, EnsembleELBO
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.optimizers import EnsembleOptimizer, FusedAdam
from pyro_cocoiv.training.stepping import Stepper

_TRAINING_ROWS = 3500
_REPLICATIONS = 20
_DECLARED: dict[str, Any] = {"instruments": peers.INSTRUMENT}

Task = Callable[[], object]


def median_seconds(tasks: dict[str, Task], repeats: int) -> pd.Series:
    """Tasks take turns, so that a change in the machine's load falls on them all."""
    rounds = []
    for _ in range(repeats):
        times = {}
        for name, task in tasks.items():
            start = time.perf_counter()
            task()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            times[name] = time.perf_counter() - start
        rounds.append(times)
    return pd.DataFrame(rounds).median()


def fit_tasks(frame: pd.DataFrame, epochs: tuple[int, int], device: str) -> dict[str, Task]:
    """Whole fits. The first is the yardstick."""
    training = frame.head(_TRAINING_ROWS)

    def paper(**options: bool) -> CoCoIV:
        fixed = {"pretrain_epochs": epochs[0], "epochs": epochs[1], "patience": epochs[1]}
        return CoCoIV.paper(device=device, progress=False, **fixed, **options)

    tasks: dict[str, Task] = {
        "plain PyTorch fit": lambda: plain_torch.fit(*_tensors(training), epochs, device),
        "paper() fit": lambda: paper().fit(training, "x", "y"),
        "default analysis": lambda: (
            CoCoIV(device=device, progress=False).fit(frame, "x", "y").effect()
        ),
    }
    if device != "cpu":
        seeds = range(_REPLICATIONS)
        tasks[f"{_REPLICATIONS} paper() fits"] = lambda: paper().replicate(
            training, "x", "y", seeds=seeds
        )
        tasks[f"{_REPLICATIONS} paper() fits, graphed"] = lambda: paper(cuda_graph=True).replicate(
            training, "x", "y", seeds=seeds
        )
    return tasks


def declared_tasks(frame: pd.DataFrame, device: str) -> dict[str, Task]:
    """An effect and its interval from one declared instrument, with flexible controls."""
    estimator, question = CoCoIV(device=device, progress=False), _DECLARED
    return {
        "OrthoIV with LightGBM": lambda: peers.ortho_iv(frame),
        "declared screen": lambda: screen(frame, "x", "y", progress=False, **question).effect(),
        "declared analysis": lambda: estimator.fit(frame, "x", "y", **question).effect(),
    }


def screen_tasks(frame: pd.DataFrame, table: str) -> dict[str, Task]:
    """One regression, and then each way of screening, from the least work to the most."""
    screened = partial(screen, frame, "x", "y", progress=False)
    tasks: dict[str, Task] = {
        "IV2SLS": lambda: peers.linearmodels_2sls(frame),
        "screen, textbook": lambda: screened(**_DECLARED, using="linear").effect(),
        "screen, declared": lambda: screened(**_DECLARED).effect(),
        "screen, undeclared": lambda: screened().effect(),
    }
    return {f"{name} ({table})": task for name, task in tasks.items()}


def process_tasks(table: Path) -> dict[str, Task]:
    """The same from a file, imports included."""
    command = ["-m", "pyro_cocoiv"]
    commands = {
        "IV2SLS script": ["-c", peers.REGRESSION_SCRIPT, str(table)],
        "cocoiv screen": [*command, "screen", str(table), "--treatment", "x", "--outcome", "y"],
        "cocoiv --help": [*command, "--help"],
    }
    return {
        name: partial(subprocess.check_output, [sys.executable, *words])
        for name, words in commands.items()
    }


def panel_tasks(frame: pd.DataFrame, weights: str | None) -> dict[str, Task]:
    """Two absorbed effects that few rows link."""
    design = {"absorb": ["worker", "firm"], "weights": weights, "controls": ["d1", "d2"]}
    question: Any = {"progress": False, **_DECLARED, **design}
    screened, suffix = partial(screen, frame, "x", "y", **question), ", weighted" * bool(weights)
    return {
        f"pyfixest on a panel{suffix}": lambda: peers.pyfixest_iv(frame, weights),
        f"screen on a panel{suffix}": lambda: screened().effect(),
        f"textbook screen on a panel{suffix}": lambda: screened(using="linear").effect(),
    }


def step_seconds(frame: pd.DataFrame, device: str, repeats: int) -> pd.Series:
    """One step on one batch, with the same loss and fused Adam on both sides."""
    d, x, y = (values[: PAPER.batch_size].to(device) for values in _tensors(frame))
    spec = Spec.shared(prepare(frame, "x", "y", standardize=False).schema, PAPER)
    with isolated(0, torch.device(device)):
        plain = plain_torch.PlainCoCoIV(d.shape[1]).to(device)
        adam = torch.optim.Adam(plain.parameters(), weight_decay=PAPER.weight_decay, fused=True)
        model, guide = (Ensemble([program(spec).to(device)]) for program in (Model, Guide))
        weights = [model.weights, guide.weights]
        fused = FusedAdam(spec.recipe.decoupled_decay, weights, PAPER.weight_decay, graphed=False)
        optimizer = EnsembleOptimizer(fused, weights, spec.recipe.max_gradient_norm)
        stepper = Stepper(model, guide, optimizer, EnsembleELBO(SiteELBO(), len(d), False))
        batch = Batch(d[None], x[None], y[None], len(d))
        tasks: dict[str, Task] = {
            "plain PyTorch step": lambda: plain_torch.descend(adam, plain(d, x, y)),
            "Pyro step": lambda: stepper.step(batch, PAPER.learning_rate),
        }
        return median_seconds(tasks, repeats)


def _tensors(frame: pd.DataFrame) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    parts = frame.drop(columns=["x", "y"]), frame["x"], frame["y"]
    d, x, y = (torch.tensor(part.to_numpy(np.float32)) for part in parts)
    return d, x, y


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--epochs", type=int, nargs=2, default=(30, 40), metavar=("PRE", "MAIN"))
    parser.add_argument("--panel-rows", type=int, default=1_000_000)
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args(argv)
    frame = datasets.paper(seed=2000).frame
    device, repeats = options.device, options.repeats
    noise = np.random.default_rng(0).normal(size=(len(frame), 4))
    ten_columns = frame.join(pd.DataFrame(noise).add_prefix("noise"))
    straight = scale.declared(len(frame)).iloc[:, :12].rename(columns={"z": peers.INSTRUMENT})
    with isolated(0, torch.device(device)):
        # First calls pay for imports.
        median_seconds(declared_tasks(frame, device) | screen_tasks(frame, ""), 1)
        groups = [
            median_seconds(fit_tasks(frame, tuple(options.epochs), device), repeats),
            median_seconds(declared_tasks(ten_columns, device), repeats),
            step_seconds(frame, device, 50 * repeats),
        ]
    if device == "cpu":
        for name, table in {"curved": ten_columns, "straight": straight}.items():
            groups.append(median_seconds(screen_tasks(table, name), 5 * repeats))
        with tempfile.TemporaryDirectory() as folder:
            ten_columns.to_csv(path := Path(folder, "table.csv"), index=False)
            groups.append(median_seconds(process_tasks(path), repeats))
        median_seconds(panel_tasks(peers.panel(2000), None), 1)
        panel = peers.panel(options.panel_rows)
        groups += [median_seconds(panel_tasks(panel, own), repeats) for own in (None, "weight")]
    # The first task of each group is its yardstick.
    ratios = pd.concat([group / group.iloc[0] for group in groups])
    table = pd.DataFrame({"seconds": pd.concat(groups), "ratio": ratios})
    table["machine"] = (
        torch.cuda.get_device_name()
        if options.device == "cuda"
        else f"{torch.get_num_threads()} CPU threads"
    )
    write_table(table.rename_axis("task"), options.results, f"speed_{options.device}")


if __name__ == "__main__":
    main()
