"""The field's benchmarks, from the equations in their papers."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import ndtr

from experiments.response.problem import Array, Problem
from pyro_cocoiv import datasets

SHAPES: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "sin": np.sin,
    "step": lambda x: np.where(x < 0, 1.0, 2.5),
    "linear": lambda x: x,
}
DEMAND_NOISE = 158.0


def season(time: Array) -> Array:
    """Hartford et al.'s ψ."""
    return 2 * ((time - 5) ** 4 / 600 + np.exp(-4 * (time - 5) ** 2) + time / 10 - 2)


def demand(
    rng: Generator, rows: int, idle: int = 0, pricing: Callable[[Array], Array] = season
) -> Problem:
    """Airline demand (Hartford et al. 2017), with the noise of Shao et al. (2024).

    The price follows the same season as the sales, unless another ``pricing`` is given.
    """

    def sales(table: pd.DataFrame) -> Array:
        price, time, kind = (table[name].to_numpy() for name in ("x", "time", "customer"))
        return 100 + (10 + price) * kind * season(time) - 2 * price

    fuel, shock, noise = rng.normal(size=(3, rows))
    frame = pd.DataFrame({"time": rng.uniform(0, 10, rows), "customer": rng.integers(1, 8, rows)})
    frame["fuel"], frame["x"] = fuel, 25 + (fuel + 3) * pricing(frame["time"].to_numpy()) + shock
    frame["y"] = sales(frame) + DEMAND_NOISE * (0.9 * shock + np.sqrt(1 - 0.9**2) * noise)
    mesh = np.meshgrid(np.linspace(10, 25, 20), np.linspace(0, 10, 20), np.arange(1, 8))
    test = pd.DataFrame(dict(zip(["x", "time", "customer"], map(np.ravel, mesh), strict=True)))
    others = [f"idle{k}" for k in range(idle)]
    for table in (frame, test):
        for name in others:
            table[name] = rng.normal(size=len(table))
    arguments = {"instruments": ["fuel"], "controls": ["time", "customer", *others]}
    return Problem(frame, arguments, test, sales(test), DEMAND_NOISE)


def pictured_demand(rng: Generator, rows: int, mnist: Path) -> Problem:
    """The customer's type is a handwritten digit. No test picture is among the training ones."""
    plain, (images, labels) = demand(rng, rows), datasets.load_mnist(mnist)
    cut = len(images) * 4 // 5
    frame, test = (
        table.assign(customer=_drawn(rng, table["customer"].to_numpy(), images[pool], labels[pool]))
        for table, pool in ((plain.frame, slice(cut)), (plain.test, slice(cut, None)))
    )
    return replace(
        plain, frame=frame, test=test, arguments=plain.arguments | {"images": ["customer"]}
    )


def sigmoid(rng: Generator, rows: int) -> Problem:
    """Chen and Christensen's (2018) design, as Singh, Sahani and Gretton (2019) score it."""

    def curve(x: Array) -> Array:
        return np.sign(x - 0.5) * np.log1p(16 * np.abs(x - 0.5))

    source, shock, noise = rng.normal(size=(3, rows))
    x, grid = ndtr((source + shock) / np.sqrt(2)), np.linspace(0, 1, 1000)
    frame = pd.DataFrame(
        {"x": x, "y": curve(x) + (shock + np.sqrt(3) * noise) / 2, "z": ndtr(source)}
    )
    return Problem(frame, {"instruments": ["z"]}, pd.DataFrame({"x": grid}), curve(grid))


def deepgmm(rng: Generator, shape: str, rows: int = 2000) -> Problem:
    """Bennett, Kallus and Schnabel's (2019) curves. The second instrument is idle."""
    z, hidden = rng.uniform(-3, 3, (2, 2 * rows)), rng.normal(size=2 * rows)
    x, error = rng.normal(z[0] + hidden, 0.1), rng.normal(2 * hidden, 0.1)
    return Problem.split(SHAPES[shape](x), error, {"z": z[0], "idle": z[1]}, {}, x)


def mnist_z(rng: Generator, mnist: Path, rows: int = 10_000) -> Problem:
    """Their abs curve, with the instrument seen only as the picture of a digit."""
    plain = deepgmm(rng, "abs", rows)
    digits = np.rint(np.clip(5 + 1.5 * plain.frame["z"].to_numpy(), 0, 9))
    frame = plain.frame[["x", "y"]].assign(digit=_drawn(rng, digits, *datasets.load_mnist(mnist)))
    return replace(plain, frame=frame, arguments={"instruments": ["digit"], "images": ["digit"]})


def _drawn(rng: Generator, digits: Array, images: Array, labels: np.ndarray) -> list[Array]:
    pools = {digit: np.flatnonzero(labels == digit) for digit in np.unique(digits)}
    return [images[rng.choice(pools[digit])] for digit in digits]
