"""What the neural rivals share: ELU networks, and training that leaves global state alone."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from pyro_cocoiv.baselines.interface import Baseline
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.training.crossfit import as_tensor
from pyro_cocoiv.training.devices import resolve_device
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.loop import require_finite
from pyro_cocoiv.training.sampling import chunks


class Perceptron(nn.Module):
    """ELU layers of these widths, on its inputs side by side. A vector counts as one column."""

    def __init__(
        self, inputs: int, hidden: Sequence[int], outputs: int, glorot: bool = False
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for shape in pairwise([inputs, *hidden, outputs]):
            self.layers.append(layer := nn.Linear(*shape))
            if glorot:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, *inputs: Tensor) -> Tensor:
        *inner, last = self.layers
        # Stacking copies, which a lone table of pixels can do without.
        lone = len(inputs) == 1 and inputs[0].dim() == 2
        values = inputs[0] if lone else torch.column_stack(inputs)
        for layer in inner:
            values = nn.functional.elu(layer(values))
        return last(values)


class RivalNetworks(nn.Module):
    """All of one method's networks."""

    @abstractmethod
    def represent(self, d: Tensor, x: Tensor | None) -> tuple[Tensor, Tensor]:
        """Instruments and controls (rows, any). Latents are taken at their posterior means."""


Built = TypeVar("Built", bound=RivalNetworks)


@dataclass(frozen=True)
class NeuralEncoder:
    """Trained networks, on arrays."""

    networks: RivalNetworks
    device: torch.device

    @torch.no_grad()
    def __call__(self, d: Array, x: Array | None) -> tuple[Array, Array]:
        pieces = [
            self.networks.represent(
                as_tensor(d[rows], self.device),
                None if x is None else as_tensor(x[rows], self.device),
            )
            for rows in chunks(len(d))
        ]
        z, controls = (torch.cat(part).double().cpu().numpy() for part in zip(*pieces, strict=True))
        return z, controls


@dataclass(frozen=True, kw_only=True)
class NeuralBaseline(Baseline, Generic[Built]):
    """A rival that trains networks. ``device`` and ``progress`` are as in :class:`CoCoIV`."""

    device: str | torch.device = "auto"
    progress: bool = True
    learning_rate: float = 0.001

    def learn(self, study: Study) -> NeuralEncoder:
        device = resolve_device(self.device)
        d, x, y = (as_tensor(values, device) for values in (study.d, study.x, study.y))
        with isolated(self.seed, device), torch.enable_grad():
            networks = self.build(study.schema).to(device)
            self.train(networks, d, x, y)
        weights = nn.utils.parameters_to_vector(networks.parameters())
        require_finite({"weights": weights}, f"{self.name}'s training")
        return NeuralEncoder(networks, device)

    @abstractmethod
    def build(self, schema: Schema) -> Built:
        """Untrained networks for this table."""

    @abstractmethod
    def train(self, networks: Built, d: Tensor, x: Tensor, y: Tensor) -> None:
        """Train in place."""

    def counted(self, rounds: int) -> Iterator[int]:
        """``range(rounds)``, with a progress bar."""
        return iter(tqdm(range(rounds), self.name, disable=not self.progress))


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """One step on the optimiser's own parameters. Others that ``loss`` reaches are left alone."""
    optimizer.zero_grad()
    loss.backward(inputs=optimizer.param_groups[0]["params"])
    optimizer.step()
