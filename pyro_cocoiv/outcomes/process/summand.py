"""One of g, h and λ as a regression's features, with the prior scales that its sites give."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from pyro_cocoiv.outcomes.inference.coordinates import elementwise
from pyro_cocoiv.outcomes.observations import on_host
from pyro_cocoiv.outcomes.process.basis import in_blocks
from pyro_cocoiv.outcomes.process.lines import Lines, not_linear
from pyro_cocoiv.outcomes.process.program import GaussianProcess, Process, ProcessRows
from pyro_cocoiv.regression.linalg import Array


@dataclass(frozen=True)
class Summand:
    """g, h or λ at the observed argument: ``offset``, and the features of its lines and process."""

    lines: Lines
    process: Process
    offset: Array
    columns: Array

    @classmethod
    def of(cls, lines: Lines, rows: ProcessRows, process: Process) -> "Summand":
        """The function at these rows."""
        return cls(lines, process, *lines.at(rows, process.inputs[:, 0]))

    @property
    def size(self) -> int:
        """The number of features."""
        return self.lines.size + len(self.process.kernel.basis.terms)

    @property
    def features(self) -> Iterator[Array]:
        """Those of the lines, and then those of the process, a few (n, any) at a time."""
        yield from in_blocks(self.columns)
        yield from self.process.kernel.basis.blocks(self.process.factors)

    def weighted(self, weights: Array) -> Array:
        """The sum (n,) of the features times these ``weights`` (size,)."""
        straight, curved = np.split(weights, [self.lines.size])
        curves = self.process.kernel.basis.weighted(self.process.factors, curved)
        return self.columns @ straight + curves

    def value(self, rows: ProcessRows, weights: Array, argument: Array) -> Array:
        """The function (n,) under these ``weights`` (size,), at another ``argument`` (n,)."""
        offset, columns = self.lines.at(rows, argument)
        straight, curved = np.split(weights, [self.lines.size])
        curves = self.process.kernel.basis.weighted(self.process.factors_at(argument), curved)
        return offset + columns @ straight + curves

    def sites(self, weights: Array) -> dict[str, Tensor]:
        """The values of all its sites, given the ``weights`` (size,)."""
        straight, curved = map(on_host, np.split(weights, [self.lines.size]))
        values = {**self.process.kernel.current, "weights": curved}
        return self.lines.sites(straight) | {f"{self.lines.name}_{k}": v for k, v in values.items()}

    def scales(self, rows: ProcessRows) -> list[Tensor]:
        """Run the priors, and return the scales of the lines' and the process's weights."""
        name, muted = self.lines.name, replace(self.process, inputs=self.process.inputs[:0])
        weights = self.lines.sites(torch.zeros(self.lines.size))
        weights[f"{name}_weights"] = torch.zeros(self.size - self.lines.size)
        held = weights | {"treatment_noise": torch.ones(())}
        with poutine.block(hide=list(held)), poutine.trace() as run, poutine.condition(data=held):
            self.lines.function(rows, muted)
        sites: Any = run.trace.nodes
        return [
            elementwise(sites[key]["fn"]).scale.expand(value.shape).reshape(-1)
            for key, value in weights.items()
            if key in sites
        ]

    def priors(self, rows: ProcessRows) -> Callable[[], list[Tensor]]:
        """:meth:`scales` as a program for SVI to run many times.

        The stock model's lines have fixed scales, and running them would cost a pass over the rows.
        """
        if type(self.lines.model) is not GaussianProcess or self.size == self.lines.size:
            return partial(self.scales, rows)
        lines = self.scales(rows)[:-1]
        return lambda: [*lines, self.process.scales(self.lines.name)]

    def require_sum(self, rows: ProcessRows, weights: Array) -> None:
        """Refuse a function that is not its features times these ``weights`` after all."""
        name, argument = self.lines.name, self.process.inputs[:, 0]
        with poutine.condition(data=self.sites(weights)), torch.no_grad():
            value = self.lines.function(rows, self.process)(on_host(argument)).numpy()
        expected = self.offset + self.weighted(weights)
        if np.abs(value - expected).max() > 1e-4 * (expected.std() + self.process.noise):
            raise not_linear(self.lines.model, name, "Its value is not that sum")
