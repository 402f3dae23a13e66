"""The designs of Kim, Kim, Hwang and Lee (sections B.1 and C.2)."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pyro_cocoiv.datasets.simulation import (
    ResponseShape,
    Simulation,
    Treatment,
    as_treatment,
    assemble,
    choose,
    gaussian_process,
)
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array

_NOISY_PIXELS = 100


def paper(
    rows: int = 5000,
    *,
    seed: int = 0,
    treatment: Treatment = "continuous",
    response: ResponseShape = "linear",
    dependence: Literal["independent", "within", "shared"] = "independent",
) -> Simulation:
    """Two instruments that act through Gaussian processes, and four confounded columns.

    ``dependence="within"`` correlates the noise inside each group of columns. ``"shared"`` adds
    one hidden cause to both groups, which breaks the method's assumptions.
    """
    choose("dependence", dependence, "independent", "within", "shared")
    rng = np.random.default_rng(seed)
    correlation = 0.5 if dependence == "within" else 0.0
    shared = rng.normal(size=(rows, 1)) * (dependence == "shared")
    source = np.sqrt(10) * _equicorrelated(rng, rows, 2, correlation)
    d1 = np.column_stack([gaussian_process(rng, source) for _ in range(2)]) + shared
    z = np.column_stack([gaussian_process(rng, d1) for _ in range(2)])
    z += 0.1 * rng.normal(size=z.shape)

    u, c = rng.normal(size=rows), rng.normal(size=(rows, 3))
    d2 = c @ rng.normal(size=(3, 4)) + 0.5 * _equicorrelated(rng, rows, 4, correlation)
    d2 += np.outer(u, rng.random(4) < 0.5) + shared
    confounded = np.hstack([c, d2])
    signal = gaussian_process(rng, z)
    index = signal + confounded @ rng.normal(size=7) + u
    x = as_treatment(index, treatment, index < 0)
    baseline = gaussian_process(rng, confounded) + u
    return replace(assemble(rng, d1, d2, x, baseline, response), signal=signal)


def mnist(
    images: Array,
    labels: NDArray[np.integer],
    rows: int = 5000,
    *,
    seed: int = 0,
    treatment: Treatment = "continuous",
    response: ResponseShape = "linear",
) -> Simulation:
    """Images whose digit moves the treatment, with the first 100 pixels confounded.

    ``images`` and ``labels`` come from :func:`load_mnist`. A binary treatment is cut at the
    median, since a cut at zero leaves one arm nearly empty in some draws.
    """
    if rows > len(images):
        raise InputError(f"{rows:,} rows need as many images, and there are {len(images):,}.")
    rng = np.random.default_rng(seed)
    chosen = rng.choice(len(images), rows, replace=False)
    pixels = images[chosen].reshape(rows, -1)
    u, c = rng.normal(size=rows), rng.normal(size=(rows, 50))
    noisy = pixels[:, :_NOISY_PIXELS] + c @ rng.normal(0, 0.1, (50, _NOISY_PIXELS))
    noisy += 0.5 * rng.normal(size=noisy.shape) + np.outer(u, rng.random(_NOISY_PIXELS) < 0.5)
    confounded = np.hstack([noisy, c])
    index = np.sqrt(10) * gaussian_process(rng, labels[chosen].astype(float))
    index += confounded @ rng.normal(0, 0.1, confounded.shape[1]) + u
    x = as_treatment(index, treatment, index < np.median(index))
    baseline = np.sqrt(10) * rng.normal(size=rows) + u
    names = [f"pixel{j}" for j in np.roll(np.arange(pixels.shape[1]), -_NOISY_PIXELS)]
    return assemble(rng, pixels[:, _NOISY_PIXELS:], noisy, x, baseline, response, names)


def _equicorrelated(rng: np.random.Generator, rows: int, width: int, correlation: float) -> Array:
    common, unique = rng.normal(size=(rows, 1)), rng.normal(size=(rows, width))
    return np.sqrt(correlation) * common + np.sqrt(1 - correlation) * unique
