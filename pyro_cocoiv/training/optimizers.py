"""One optimiser for the weight matrices of a model and its guide."""

from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw


class FusedAdam:
    """Holds the state for torch's public function ``adam``, or ``adamw`` if ``decoupled``.

    torch's optimiser classes import its compiler, which takes as long as a whole small fit.
    """

    def __init__(
        self, decoupled: bool, weights: list[Tensor], weight_decay: float, graphed: bool
    ) -> None:
        self._update: Any = adamw if decoupled else adam
        self._weights = weights
        # A captured step reads its learning rate from the device.
        self.param_groups = [{"lr": weights[0].new_zeros(()) if graphed else 0.0}]
        self._options = {"weight_decay": weight_decay, "capturable": graphed, "fused": True}
        self._options |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
        self._state = {name: list(map(torch.zeros_like, weights)) for name in ("means", "squares")}
        self._state["steps"] = [matrix.new_zeros((), dtype=torch.float32) for matrix in weights]

    @torch.no_grad()
    def step(self) -> None:
        """Move the weights along their gradient."""
        means, squares, steps = self._state.values()
        tensors = self._weights, [matrix.grad for matrix in self._weights], means, squares
        rate = self.param_groups[0]["lr"]
        self._update(*tensors, [], steps, lr=rate, amsgrad=False, maximize=False, **self._options)

    def state_dict(self) -> dict[str, list[Tensor]]:
        """The moments, and the number of steps."""
        return self._state

    def load_state_dict(self, state: dict[str, list[Tensor]]) -> None:
        """Go on from a :meth:`state_dict`."""
        for name, tensors in self._state.items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)


class EnsembleOptimizer(PyroOptim):
    """Clips each copy's gradient to ``max_norm``, and then steps ``inner``.

    ``weights`` are the matrices (copies, parameters) that ``inner`` moves. Pyro's optimisers would
    clip a whole matrix, so that one fold's rows would change another fold's step.
    """

    def __init__(
        self,
        inner: torch.optim.Optimizer | FusedAdam,
        weights: list[Tensor],
        max_norm: float | None,
    ) -> None:
        self.inner, self.weights, self.max_norm = inner, weights, max_norm

    def set_learning_rate(self, rate: float) -> None:
        """Use this rate from the next step on."""
        group: Any = self.inner.param_groups[0]
        if isinstance(group["lr"], Tensor):
            group["lr"] = group["lr"].to(self.weights[0].device).fill_(rate)
        else:
            group["lr"] = rate

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        if self.max_norm:
            gradients: list[Any] = [matrix.grad for matrix in self.weights]
            norms = torch.cat(gradients, dim=1).norm(dim=1, keepdim=True)
            shrinkage = (self.max_norm / norms).clamp(max=1.0)
            for gradient in gradients:
                gradient.mul_(shrinkage)
        self.inner.step()
        for matrix in params:
            matrix.grad = None  # Or SVI would allocate zeros for it.
