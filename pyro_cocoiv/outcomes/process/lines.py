"""Read the ordinary sites of g, h or λ as a regression, by differentiating the program."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.outcomes.inference.coordinates import elementwise
from pyro_cocoiv.outcomes.observations import on_host
from pyro_cocoiv.outcomes.process.program import GaussianProcess, Process, ProcessRows
from pyro_cocoiv.outcomes.program import Function
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.training.sites import sample_sites


@dataclass(frozen=True)
class Lines:
    """One of the model's functions without its process: offset + features · (sites − means).

    Attributes
    ----------
    name
        The model's method: ``first_stage``, ``response`` or ``confounding``.
    means
        The prior mean of each site that the function is linear in.
    """

    model: GaussianProcess
    name: str
    means: Mapping[str, Array]

    @classmethod
    def of(cls, model: GaussianProcess, name: str, rows: ProcessRows, argument: Array) -> "Lines":
        """Find the sites that the function reads.

        Raises
        ------
        InputError
            If one of them is not normal around a fixed mean.
        """
        with torch.enable_grad(), poutine.trace() as run, _Leaves():
            value = cls(model, name, {}).function(rows)(on_host(argument)).sum()
        sites = {k: site for k, site in sample_sites(run.trace) if site["value"].requires_grad}
        latents = {k: site for k, site in sites.items() if not site["is_observed"]}
        leaves = [site["value"] for site in latents.values()]
        slopes: list[Tensor | None] = [None] * len(leaves)
        if value.requires_grad:
            slopes = list(torch.autograd.grad(value, leaves, allow_unused=True))
        means: dict[str, Array] = {}
        for (key, site), slope in zip(latents.items(), slopes, strict=True):
            if slope is None:
                continue
            if not isinstance(prior := elementwise(site["fn"]), torch.distributions.Normal):
                raise not_linear(model, name, f"Site {key!r} enters it, and is not normal")
            if prior.loc.requires_grad:
                raise not_linear(model, name, f"The mean of site {key!r} is another site")
            means[key] = prior.loc.expand(site["value"].shape).numpy().copy()
        return cls(model, name, means)

    @property
    def size(self) -> int:
        """The number of features."""
        return sum(mean.size for mean in self.means.values())

    def function(self, rows: ProcessRows, process: Process | None = None) -> Function:
        """Draw the sites, and return the function, with or without its ``process``."""
        processes = {} if process is None else {self.name: process}
        part = getattr(self.model, self.name)(replace(rows, processes=processes))
        return part if callable(part) else lambda argument: part.index

    def sites(self, weights: Tensor) -> dict[str, Tensor]:
        """The sites' values, given the ``weights`` (size,) of the features."""
        parts = weights.split([mean.size for mean in self.means.values()])
        pairs = zip(self.means.items(), parts, strict=True)
        return {name: on_host(mean) + part.view(mean.shape) for (name, mean), part in pairs}

    def columns(self, rows: ProcessRows, read: Callable[[Function], Tensor]) -> tuple[Array, Array]:
        """The offset (n,) and the features (n, size) of what ``read`` makes of the function."""

        def value(weights: Tensor) -> Tensor:
            with _Leaves(traced=False), poutine.condition(data=self.sites(weights)):
                return read(self.function(rows)).expand(len(rows))

        with torch.no_grad():
            steps = torch.eye(self.size + 1)[:, 1:]
            values = torch.vmap(value, randomness="same")(steps).numpy()
        return values[0], (values[1:] - values[0]).T

    def at(self, rows: ProcessRows, argument: Array) -> tuple[Array, Array]:
        """:meth:`columns` of the function at an ``argument`` (n,)."""
        return self.columns(rows, lambda function: function(on_host(argument)))

    def means_at(self, rows: ProcessRows, grid: Array, shares: Array) -> tuple[Array, Array]:
        """The offset (groups, grid) and features (groups, grid, size), averaged by ``shares``."""
        weights = torch.zeros(self.size, requires_grad=True)
        means = np.zeros((len(shares), len(grid), 1 + self.size))
        with torch.enable_grad(), _Leaves(False), poutine.condition(data=self.sites(weights)):
            function = self.function(rows)
            for k, argument in enumerate(on_host(grid)):
                totals = on_host(shares) @ function(argument.expand(len(rows))).expand(len(rows))
                for mean, total in zip(means[:, k], totals + 0 * weights.sum(), strict=True):
                    slopes = torch.autograd.grad(total, weights, retain_graph=True)[0]
                    mean[:] = np.append(total.item(), slopes)
        return means[..., 0], means[..., 1:]


def not_linear(model: GaussianProcess, name: str, fault: str) -> InputError:
    """The error for a function whose weights cannot be integrated out."""
    return InputError(
        f"{type(model).__name__}.{name} must be a sum of its process and of normal sites times "
        f"features. {fault}. For any other function, extend outcomes.Normal."
    )


class _Leaves(Messenger):
    """Give every free site a value of its own: a leaf of the gradient, if it is ``traced``."""

    def __init__(self, traced: bool = True) -> None:
        super().__init__()
        self.traced = traced

    def _pyro_sample(self, msg: Any) -> None:
        if not site_is_subsample(msg) and msg["value"] is None:
            msg["value"] = torch.ones(msg["fn"].shape(), requires_grad=self.traced)
