"""Tables whose every column is confounded: linear mixtures, and two that are not."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pyro_cocoiv import datasets
from pyro_cocoiv.datasets import Simulation
from pyro_cocoiv.datasets.mixtures import confounded_latents
from pyro_cocoiv.datasets.simulation import assemble
from pyro_cocoiv.regression.linalg import standardized

_DIGITS = 10


def saturating(*, seed: int) -> Simulation:
    """Thirty noisy sensors, which read 13% low at two standard deviations."""
    truth = datasets.mixed(seed=seed, columns=30, noise=0.5)
    frame, columns = truth.frame.copy(), list(truth.controls)
    frame[columns] = 3 * np.tanh(standardized(frame[columns].to_numpy()) / 3)
    return replace(truth, frame=frame)


def overlaid(folder: Path, *, seed: int, rows: int = 5000) -> Simulation:
    """Digits that move the treatment, under four confounded patterns that cover every pixel."""
    rng, (images, labels) = np.random.default_rng(seed), datasets.load_mnist(folder)
    chosen = rng.choice(len(images), rows, replace=False)
    pixels = images[chosen].reshape(rows, -1)
    c, x, baseline = confounded_latents(rng, rows)
    d = rng.normal(pixels + c @ rng.normal(0, 0.1, (c.shape[1], pixels.shape[1])), 0.05)
    z = rng.normal(size=_DIGITS)[labels[chosen]]
    return replace(assemble(rng, d[:, :0], d, x + z, baseline), latents=np.column_stack([z, c]))


IDENTIFIED: dict[str, Callable[..., Simulation]] = {
    "7 columns": datasets.mixed,
    "30 columns": partial(datasets.mixed, columns=30, noise=0.5),
    "200 columns": partial(datasets.mixed, columns=200, noise=1.0),
    "binary": partial(datasets.mixed, treatment="binary"),
}
DESIGNS: dict[str, Callable[..., Simulation]] = {
    **IDENTIFIED,
    "gaussian": partial(datasets.mixed, kind="gaussian"),
    "invalid": partial(datasets.mixed, kind="invalid"),
    "saturating": saturating,
}


def simulate(design: str, seed: int, mnist: Path | None) -> Simulation:
    """One draw. ``"mnist"`` needs the folder that holds the images."""
    if design != "mnist":
        return DESIGNS[design](seed=seed)
    assert mnist is not None
    return overlaid(mnist, seed=seed)
