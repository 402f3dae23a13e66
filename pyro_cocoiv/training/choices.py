"""The user's own ELBO, particles, optimiser and callback."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import torch
from pyro.infer import ELBO, TraceEnum_ELBO
from pyro.optim import PyroOptim
from torch import Tensor

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.training.elbo import SiteELBO, WrappedELBO
from pyro_cocoiv.training.sites import in_rows

# It is given the epoch and that epoch's terms by fold, and returns True to stop.
Callback = Callable[[int, pd.DataFrame], bool | None]


@dataclass(frozen=True)
class Choices:
    """How to take the steps. The arguments are those of :class:`CoCoIV`."""

    elbo: ELBO | None = None
    particles: int = 1
    optimizer: Callable[..., torch.optim.Optimizer] | PyroOptim | None = None
    callback: Callback | None = None

    def __post_init__(self) -> None:
        if self.elbo is not None and not (
            isinstance(self.elbo, ELBO) and hasattr(self.elbo, "differentiable_loss")
        ):
            raise InputError(
                "elbo must be a Pyro ELBO that has a differentiable_loss, such as "
                f"TraceMeanField_ELBO(), not {self.elbo!r}."
            )
        if getattr(self.elbo, "vectorize_particles", False):
            raise InputError("The model has room for one plate, so particles cannot be vectorised.")
        if not isinstance(self.particles, int) or self.particles < 1:
            raise InputError(f"particles must be a positive whole number, not {self.particles!r}.")
        for name, given in (("optimizer", self.optimizer), ("callback", self.callback)):
            if given is not None and not callable(given):
                raise InputError(f"{name} must be callable, not {given!r}.")

    @property
    def identity(self) -> list[object]:
        """What a checkpoint must share with its run. Nothing, for the defaults."""
        if (self.elbo, self.particles, self.optimizer) == (None, 1, None):
            return []
        weights = [torch.zeros(1, requires_grad=True)]
        optimizer = self.optimizer and self.build_optimizer(weights, 1.0)
        return [type(self.elbo), getattr(self.elbo, "num_particles", 1), self.particles, optimizer]

    def build_elbo(self, model_sites: dict[str, Any], guide_sites: dict[str, Any]) -> SiteELBO:
        """The user's ELBO; or else the one by site where it is exact, and Pyro's where not."""
        if self.elbo is not None:
            return WrappedELBO(self.elbo, self.particles)
        enumerated = [site for site in model_sites.values() if site["infer"].get("enumerate")]
        reparameterised = all(site["fn"].has_rsample for site in guide_sites.values())
        if reparameterised and all(map(in_rows, enumerated)):
            return SiteELBO(self.particles)
        general = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)
        return WrappedELBO(general, self.particles)

    def build_optimizer(self, weights: list[Tensor], rate: float) -> torch.optim.Optimizer:
        """The user's optimiser, whose learning rate is ``rate`` unless it names one."""
        constructor: Any = self.optimizer
        if isinstance(constructor, PyroOptim):
            wrapper: Any = constructor
            constructor = partial(wrapper.pt_optim_constructor, **wrapper.pt_optim_args)
        return constructor(weights, **{"lr": rate, **getattr(constructor, "keywords", {})})
