"""What every simulator returns, and the parts that they are built from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array

Treatment = Literal["continuous", "binary"]
ResponseShape = Literal["linear", "nonlinear"]

_FOURIER_FEATURES = 400


@dataclass(frozen=True)
class Simulation:
    """A simulated table and its truth.

    Attributes
    ----------
    frame
        The treatment ``x``, the outcome ``y`` and the covariates in random order.
    instruments
        The covariates that the design makes its instruments.
    effect
        The average derivative of the response, or its step from 0 to 1 for a binary treatment.
    shape
        Whether the response is 3x or exp(x/2).
    signal
        What the instruments add to each row's treatment index. Only :func:`paper` records it.
    candidates
        The columns that the design offers as possible instruments, if it names any.
    latents
        The causes that the columns mix, instruments first. Only :func:`mixed` records them.
    """

    frame: pd.DataFrame
    instruments: tuple[str, ...]
    effect: float
    shape: ResponseShape
    signal: Array | None = None
    candidates: tuple[str, ...] = ()
    latents: Array | None = None

    @property
    def controls(self) -> tuple[str, ...]:
        """The covariates that are not instruments."""
        others = {"x", "y", *self.instruments}
        return tuple(name for name in self.frame.columns if name not in others)

    def response(self, treatment: ArrayLike) -> Array:
        """The true response curve, without the level that the covariates add to the outcome."""
        return _curve(np.asarray(treatment, dtype=float), self.shape)


def assemble(
    rng: np.random.Generator,
    instruments: Array,
    others: Array,
    x: Array,
    baseline: Array,
    response: ResponseShape = "linear",
    labels: Sequence[str] | None = None,
) -> Simulation:
    """Add the response to the untreated outcome, and hide the instruments among the columns."""
    choose("response", response, "linear", "nonlinear")
    d = np.hstack([instruments, others])
    order = rng.permutation(d.shape[1])
    names = [f"d{k}" if labels is None else labels[j] for k, j in enumerate(order)]
    y = _curve(x, response) + baseline
    frame = pd.DataFrame(np.column_stack([x, y, d[:, order]]), columns=["x", "y", *names])
    if response == "linear":
        effect = 3.0
    elif np.isin(x, (0, 1)).all():
        effect = float(np.exp(0.5) - 1)
    else:
        effect = float(np.mean(np.exp(x / 2) / 2))
    valid = tuple(name for name, j in zip(names, order, strict=True) if j < instruments.shape[1])
    return Simulation(frame, valid, effect, response)


def gaussian_process(rng: np.random.Generator, inputs: Array) -> Array:
    """One draw from a unit RBF Gaussian process at ``inputs``, by random Fourier features."""
    inputs = inputs.reshape(len(inputs), -1)
    values = np.zeros(len(inputs))
    for _ in range(_FOURIER_FEATURES):
        frequency, phase = rng.normal(size=inputs.shape[1]), rng.uniform(0, 2 * np.pi)
        values += rng.normal() * np.cos(inputs @ frequency + phase)
    return values * np.sqrt(2 / _FOURIER_FEATURES)


def as_treatment(index: Array, treatment: Treatment, treated: ArrayLike) -> Array:
    """The index itself, or for a binary treatment the indicator ``treated``."""
    choose("treatment", treatment, "continuous", "binary")
    return index if treatment == "continuous" else np.asarray(treated, dtype=float)


def choose(argument: str, value: str, *options: str) -> None:
    """Refuse a value that is not one of the options."""
    if value not in options:
        raise InputError(f"{argument} must be one of {', '.join(options)}, not {value!r}.")


def _curve(x: Array, response: ResponseShape) -> Array:
    return 3 * x if response == "linear" else np.exp(x / 2)
