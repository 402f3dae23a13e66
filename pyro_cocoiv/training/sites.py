"""Read the sample sites of a trace, and steer the values that they take."""

from collections.abc import Callable, Iterator
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.trace_struct import Trace
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pyro_cocoiv.nn.summing import Explicit


def sample_sites(trace: Trace) -> Iterator[tuple[str, Any]]:
    """A trace's sample sites and factors, without its plates."""
    for name, site in trace.nodes.items():
        if site["type"] == "sample" and not site_is_subsample(site):
            yield name, site


def values_of(trace: Trace) -> dict[str, Tensor]:
    """The value at each of a trace's sample sites."""
    return {name: site["value"] for name, site in sample_sites(trace)}


def in_rows(site: Any) -> bool:
    """Whether a site has a value for each row."""
    return any(frame.name == "rows" for frame in site["cond_indep_stack"])


def log_marginal(log_probs: list[Tensor]) -> Tensor:
    """log Σₖ Πᵢ pᵢ(k) for each row, from log densities of shape (enumerated axes..., rows)."""
    joint = sum(log_probs, torch.zeros(()))
    return joint.logsumexp(tuple(range(joint.dim() - 1)))


class AtMeans(Messenger):
    """Replace each latent draw by its mean, where the distribution knows it."""

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and not site_is_subsample(msg):
            try:
                msg["value"] = msg["fn"].mean
            except NotImplementedError:
                return


class Enumerate(Explicit):
    """Give each enumerated site its own axis, as ``poutine.enum`` does outside ``vmap``."""

    def __init__(self) -> None:
        super().__init__()
        self.axes = 1

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and msg["infer"].get("enumerate"):
            support = msg["fn"].enumerate_support(expand=False)
            msg["value"] = support.reshape(-1, *[1] * self.axes, *msg["fn"].event_shape)
            self.axes += 1


def summed_out(model: Callable[..., object]) -> Callable[..., None]:
    """The same joint density, with one factor in place of the enumerated sites' densities."""

    def marginal_model(*args: Any, **kwargs: Any) -> None:
        with _HideEnumerated() as hidden:
            model(*args, **kwargs)
        if hidden.log_probs:
            pyro.factor("summed_out", hidden.scale * log_marginal(hidden.log_probs).sum())

    return marginal_model


class _HideEnumerated(Enumerate):
    """Hide the enumerated sites, flatten those that depend on them, and keep their densities."""

    def __init__(self) -> None:
        super().__init__()
        self.log_probs: list[Tensor] = []
        self.scale: Any = 1.0
        self._hidden: dict[str, dist.TorchDistribution] = {}

    def _pyro_sample(self, msg: Any) -> None:
        fn = msg["fn"]
        if msg["value"] is None and msg["infer"].get("enumerate"):
            super()._pyro_sample(msg)
            msg["stop"] = msg["done"] = True
            self._hidden[msg["name"]], self.scale = fn, msg["scale"]
        elif len(getattr(fn, "batch_shape", ())) > 1:
            msg["fn"] = dist.ImproperUniform(fn.support, fn.batch_shape[-1:], fn.event_shape)
            self._hidden[msg["name"]] = fn

    def _pyro_post_sample(self, msg: Any) -> None:
        if msg["name"] in self._hidden:
            self.log_probs.append(self._hidden[msg["name"]].log_prob(msg["value"]))
