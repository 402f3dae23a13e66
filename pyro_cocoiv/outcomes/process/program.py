"""The story of :class:`Outcome`, with a Gaussian process added to each of its three functions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_cocoiv.outcomes.distributions import Additive, Interpolated
from pyro_cocoiv.outcomes.families import Normal
from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.outcomes.process.basis import Factors
from pyro_cocoiv.outcomes.process.kernel import Kernel
from pyro_cocoiv.outcomes.program import Function
from pyro_cocoiv.regression.linalg import Array


@dataclass(frozen=True)
class Process:
    """A kernel at some rows.

    Attributes
    ----------
    inputs
        (n, any), the first being the argument as it was observed. With no rows, the process only
        draws its sites, which is all that SVI needs of it.
    noise
        What the kernel's scales are multiples of.
    centers
        What is taken off the factors of the argument (factors, n), for each row.
    """

    kernel: Kernel
    inputs: Array
    noise: float = 1.0
    centers: Array | None = None

    @cached_property
    def factors(self) -> Array:
        """The factors (factors, n) at the observed argument."""
        factors = self.kernel.basis.factors(self.inputs)
        self._center(factors)
        return factors

    def factors_at(self, argument: Array, shifts: Array | None = None) -> Factors:
        """The factors at another argument (n,), averaged over any ``shifts`` (any,) of it."""
        inputs = self.inputs.copy(order="F")
        inputs[:, 0] = np.ravel(argument)
        factors = self.kernel.basis.moved(self.factors, inputs, shifts)
        self._center(factors)
        return factors

    def scales(self, name: str) -> Tensor:
        """Draw the kernel's sites, and return the prior scales (terms,) of the weights."""
        return self.noise * self.kernel.sample(name)

    def but(self, **changes: Any) -> "Process":
        """The same rows with another kernel or noise. The factors are kept if the axes are."""
        process = replace(self, **changes)
        if process.kernel.basis.axes is self.kernel.basis.axes and "factors" in vars(self):
            vars(process)["factors"] = self.factors
        return process

    def _center(self, factors: Factors) -> None:
        if self.centers is not None:
            for factor, center in zip(factors[1:], self.centers, strict=False):
                factor -= center


@dataclass(frozen=True)
class ProcessRows(Observations):
    """Observations with the processes that go with them.

    ``instruments`` and ``controls`` are standardised, and otherwise as the table has them.

    Attributes
    ----------
    processes
        By the name of the model's method. A function that has none here is only its lines.
    scores
        A rising map from the treatment to the scale on which its error is additive, if any.
    spread
        Each row's deviation of that error over the usual one, if they differ.
    """

    processes: Mapping[str, Process] = field(default_factory=dict)
    scores: Interpolated | None = None
    spread: Tensor | None = None


class GaussianProcess(Normal):
    """The default outcome model, whose g, h and λ are each a line plus a Gaussian process::

        treatment = g(instruments, controls) + v
        outcome   = h(treatment, controls) + λ(v) + noise

    λ may vary with the instruments and the controls, but has mean zero given them. Each process
    is a weighted sum of fixed features. The weights are integrated out, and SVI sets their scales.

    Override ``first_stage``, ``response`` or ``confounding`` to change g, h or λ. What you return
    must be linear in its sites, and those must be normal. Their scales may be sites of any kind.
    """

    estimand = "the mean slope of the response"

    def first_stage(self, rows: Observations) -> Additive:
        line = super().first_stage(rows)
        assert isinstance(line, Additive)
        index = line.index + self.process("first_stage", rows)(rows.instruments[:, 0])
        if not isinstance(rows, ProcessRows):
            return Additive(index, line.noise)
        return Additive(
            index, line.noise * (1 if rows.spread is None else rows.spread), rows.scores
        )

    def response(self, rows: Observations) -> Function:
        line, curves = super().response(rows), self.process("response", rows)
        return lambda treatment: line(treatment) + curves(treatment)

    def confounding(self, rows: Observations) -> Function:
        line, curves = super().confounding(rows), self.process("confounding", rows)
        if not isinstance(rows, ProcessRows) or (spread := rows.spread) is None:
            return lambda hidden: line(hidden) + curves(hidden)
        # The outcome may follow the treatment's error itself, and not its standardised value.
        weight = pyro.sample("error_weight", self.prior(rows.outcome_scale))
        return lambda hidden: line(hidden) + weight * spread * hidden + curves(hidden)

    def process(self, name: str, rows: Observations) -> Function:
        """Draw a process's scales and weights, and return it as a function of its argument."""
        process = rows.processes.get(name) if isinstance(rows, ProcessRows) else None
        if process is None or not len(process.kernel.basis.terms):
            return lambda argument: torch.zeros(())
        weights = pyro.sample(f"{name}_weights", dist.Normal(0.0, process.scales(name)).to_event(1))
        if not len(process.inputs):
            return lambda argument: torch.zeros(())

        def curves(argument: Tensor) -> Tensor:
            factors = process.factors_at(argument.detach().numpy())
            return torch.from_numpy(process.kernel.basis.products(factors)) @ weights

        return curves
