"""Draw the model with ``pyro.render_model``. Writing the picture needs Graphviz's ``dot``."""

import argparse
from pathlib import Path
from typing import Any

import pyro
import torch

from pyro_cocoiv import CoCoIV, datasets
from pyro_cocoiv.nn.summing import Explicit


def graph() -> Any:
    """The Graphviz graph of a briefly trained model."""
    estimator = CoCoIV(epochs=1, epoch_steps=1, progress=False, device="cpu")
    fit = estimator.fit(datasets.paper(500).frame, "x", "y")
    study = fit.study
    batch = tuple(torch.tensor(values[:10]).float() for values in (study.d, study.x, study.y))
    return pyro.render_model(Explicit()(fit.models[0].forward), model_args=batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("docs/model.png"))
    output = parser.parse_args().output
    output.write_bytes(graph().pipe(format=output.suffix.lstrip(".")))


if __name__ == "__main__":
    main()
