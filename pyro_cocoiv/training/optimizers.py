"""One optimiser for all the weights of an ensemble."""

from collections.abc import Callable
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor

from pyro_cocoiv.nn.recipes import Recipe


class FusedAdam:
    """The state for torch's functional Adam or AdamW, on one tensor.

    torch's optimiser classes import its compiler, which takes longer than a whole small fit.
    """

    def __init__(
        self, update: Callable[..., None], weights: Tensor, weight_decay: float, graphed: bool
    ) -> None:
        self._update, self._weights = update, weights
        # A captured step reads its learning rate from the device.
        self.param_groups = [{"params": [weights], "lr": weights.new_zeros(()) if graphed else 0.0}]
        self._options = {"weight_decay": weight_decay, "capturable": graphed, "fused": True}
        self._options |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
        self._state = {name: torch.zeros_like(weights) for name in ("mean", "square")}
        self._state["step"] = weights.new_zeros((), dtype=torch.float32)

    @torch.no_grad()
    def step(self) -> None:
        """Move the weights along their gradient."""
        weights, (mean, square, step) = self._weights, self._state.values()
        tensors: Any = [weights], [weights.grad], [mean], [square], [], [step]
        rate = self.param_groups[0]["lr"]
        self._update(*tensors, lr=rate, amsgrad=False, maximize=False, **self._options)

    def zero_grad(self) -> None:
        """Drop the gradient."""
        self._weights.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        """The moments, and the number of steps."""
        return self._state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Go on from a :meth:`state_dict`."""
        for name, own in self._state.items():
            own.copy_(state[name])


class Optimizer(PyroOptim):
    """What SVI calls. Pyro's own makes one optimiser for every tensor."""

    def __init__(self, inner: torch.optim.Optimizer | FusedAdam, max_norm: float | None) -> None:
        self.inner, self.max_norm = inner, max_norm

    @classmethod
    def of(cls, weights: Tensor, weight_decay: float, recipe: Recipe, graphed: bool) -> "Optimizer":
        """The recipe's own."""
        inner = FusedAdam(recipe.optimizer, weights, weight_decay, graphed)
        return cls(inner, recipe.max_gradient_norm)

    def set_learning_rate(self, rate: float) -> None:
        """Use this rate from the next step on."""
        group: Any = self.inner.param_groups[0]
        if isinstance(group["lr"], Tensor):
            group["lr"] = group["lr"].to(group["params"][0].device).fill_(rate)
        else:
            group["lr"] = rate

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        for weights in params if self.max_norm else ():
            # Row by row, so that one fold's gradient never changes another's step.
            norms = weights.grad.norm(dim=1, keepdim=True)
            weights.grad.mul_((self.max_norm / norms).clamp(max=1.0))
        self.inner.step()
        # Cheaper than the zeros that SVI would otherwise fill it with.
        self.inner.zero_grad()
