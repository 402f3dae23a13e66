"""Sum a mixture's component out, unless the inference that is running wants it as a site.

Only ``TraceEnum_ELBO`` sums over an enumerated site. The other losses draw it from its prior and
give a wrong objective, an ``AutoGuide`` refuses it, and NUTS gives what depends on it a stray axis.
"""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine import runtime
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.do_messenger import DoMessenger
from pyro.poutine.enum_messenger import EnumMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.replay_messenger import ReplayMessenger
from torch import Tensor

Component = Callable[[Tensor], dist.TorchDistribution]


class Explicit(Messenger):
    """Under this handler a component is a latent site, and comes before what depends on it."""


class Mixture(dist.TorchDistribution):
    """Σₖ p(k) · p(value | k), where ``components`` has k on its first batch axis."""

    arg_constraints: ClassVar[dict] = {}

    def __init__(self, weights: Tensor, components: dist.TorchDistribution) -> None:
        self.weights, self.components = weights, components
        shape = torch.broadcast_shapes(weights.shape, components.batch_shape)
        super().__init__(shape[1:], components.event_shape)

    @property
    def support(self) -> Any:
        return self.components.support

    @property
    def mean(self) -> Tensor:
        shares = self.weights.exp().reshape(*self.weights.shape, *[1] * self.event_dim)
        return (shares * self.components.mean).sum(0)

    def expand(self, batch_shape: Any) -> "Mixture":  # type: ignore[override]
        return Mixture(self.weights.expand(-1, *batch_shape), self.components)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._joint(value).logsumexp(-1)

    def posterior(self, value: Tensor) -> dist.Categorical:
        """p(k | value)."""
        return dist.Categorical(logits=self._joint(value))

    def sample(self, sample_shape: Any = ()) -> Tensor:  # type: ignore[override]
        shape, axis = (len(self.weights), *self.batch_shape), len(sample_shape)
        chosen = dist.Categorical(logits=self.weights.expand(shape).movedim(0, -1))
        index = chosen.sample(sample_shape).unsqueeze(axis)[(..., *[None] * self.event_dim)]
        draws = self.components.expand(shape).sample(sample_shape)
        return draws.take_along_dim(index, axis).squeeze(axis)

    def _joint(self, value: Tensor) -> Tensor:
        """log p(k, value), with k last."""
        axis = max(0, value.dim() - self.event_dim - len(self.batch_shape))
        joint = self.weights + self.components.log_prob(value.unsqueeze(axis) if axis else value)
        return joint.movedim(axis, -1)


def sample_mixture(
    names: tuple[str, str], weights: dist.TorchDistribution, component: Component, record: bool
) -> Tensor:
    """k ~ ``weights`` and a value ~ ``component(k)``, at the sites with these two ``names``.

    If no handler gives k a value or enumerates it, then with ``record`` its site holds a draw from
    its exact posterior, which adds nothing to the density.
    """
    handlers = list(_handlers(names[0], weights))
    if any(_gives(handler, names[0]) for handler in handlers):
        return pyro.sample(names[1], component(_enumerated(names[0], weights)))
    axes = max(-plate.dim for plate in runtime.get_plates() if plate.dim is not None)
    every = weights.enumerate_support(expand=False).reshape(-1, *[1] * axes)
    mixture = Mixture(weights.log_prob(every), component(every))
    value = pyro.sample(names[1], mixture)
    if any(isinstance(handler, EnumMessenger) for handler in handlers):
        _enumerated(names[0], mixture.posterior(value))
    elif record:
        recorded(names[0], mixture.posterior(value))
    return value


def recorded(name: str, distribution: dist.TorchDistribution) -> Tensor:
    """A draw at a site that ``Predictive`` returns and ``do`` can set, but that is no latent."""
    return pyro.sample(name, distribution.mask(False), obs=distribution.sample())


def _enumerated(name: str, distribution: dist.TorchDistribution) -> Tensor:
    return pyro.sample(name, distribution, infer={"enumerate": "parallel"})


def _handlers(name: str, distribution: dist.TorchDistribution) -> Iterator[Messenger]:
    """Those that a latent site of this name would reach."""
    site: Any = {"type": "sample", "name": name, "fn": distribution, "is_observed": False}
    site |= {"value": None, "infer": {"enumerate": "parallel"}, "cond_indep_stack": ()}
    for handler in reversed(runtime._PYRO_STACK):
        if isinstance(handler, BlockMessenger) and handler.hide_fn(site):
            return
        yield handler


def _gives(handler: Messenger, name: str) -> bool:
    if isinstance(handler, ReplayMessenger):
        return handler.trace is not None and name in handler.trace
    if isinstance(handler, ConditionMessenger | DoMessenger):
        return name in handler.data
    return isinstance(handler, Explicit)
