"""The user's own ELBO, particles, optimiser and callback."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import ELBO, TraceEnum_ELBO
from pyro.optim import PyroOptim
from torch import Tensor

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.training.elbo import Batch, Enumerate, Losses, Objective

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
        stepper = self.optimizer and self.build_optimizer(torch.zeros(1, requires_grad=True), 1.0)
        return [type(self.elbo), getattr(self.elbo, "num_particles", 1), self.particles, stepper]

    def objective(self, usual: Objective) -> Objective:
        """The loss: the user's ELBO or the ``usual`` one, averaged over the particles."""
        single = usual if self.elbo is None else partial(_by_elbo, self.elbo)

        def averaged(model: Model, guide: Guide, batch: Batch) -> Losses:
            each = [single(model, guide, batch) for _ in range(self.particles)]
            return {name: torch.stack([own[name] for own in each]).mean(0) for name in each[0]}

        return averaged if self.particles > 1 else single

    def build_optimizer(self, weights: Tensor, rate: float) -> torch.optim.Optimizer:
        """The user's optimiser, at its own peak rate if it has one."""
        given: Any = self.optimizer
        if isinstance(given, PyroOptim):
            wrapped: Any = given
            given = partial(wrapped.pt_optim_constructor, **wrapped.pt_optim_args)
        return given([weights], **{"lr": rate, **getattr(given, "keywords", {})})


def _by_elbo(elbo: Any, model: Model, guide: Guide, batch: Batch) -> Losses:
    def summed_out(*arguments: Any) -> None:
        with _SumOut() as discrete:
            model.forward(*arguments)
        if discrete.parts:
            joint = sum(discrete.parts, torch.zeros(()))
            total = joint.logsumexp(tuple(range(joint.dim() - 1))).sum()
            pyro.factor("summed_out", discrete.scale * total)

    story = model.forward if isinstance(elbo, TraceEnum_ELBO) else summed_out
    estimate = elbo.differentiable_loss if torch.is_grad_enabled() else elbo.loss
    loss = torch.as_tensor(estimate(story, guide.forward, *batch), device=batch.d.device)
    return {"elbo": loss / (batch.total or len(batch.d))}


class _SumOut(Enumerate):
    """Hide the enumerated sites and what depends on them, and keep their log densities.

    An ELBO that does not enumerate would draw those sites from their priors, and only warn.
    """

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[Tensor] = []
        self.scale: Any = 1.0
        self._hidden: dict[str, dist.TorchDistribution] = {}

    def _pyro_sample(self, msg: Any) -> None:
        given = msg["fn"]
        if msg["value"] is None and msg["infer"].get("enumerate"):
            super()._pyro_sample(msg)
            msg["stop"] = msg["done"] = True
            self._hidden[msg["name"]], self.scale = given, msg["scale"]
        elif len(getattr(given, "batch_shape", ())) > 1:
            msg["fn"] = dist.ImproperUniform(
                given.support, given.batch_shape[-1:], given.event_shape
            )
            self._hidden[msg["name"]] = given

    def _pyro_post_sample(self, msg: Any) -> None:
        if msg["name"] in self._hidden:
            self.parts.append(self._hidden[msg["name"]].log_prob(msg["value"]))
