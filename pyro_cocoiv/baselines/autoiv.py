"""AutoIV (Yuan et al., 2022): split the covariates by bounds on mutual information."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pyro_cocoiv.baselines.neural import NeuralBaseline, Perceptron, RivalNetworks, descend
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.nn.spec import MANY_FEATURES

# Each critic reads the first letter and predicts the second. The maps lower +1 and raise −1.
_SIGNS = {"zy": 1, "zc": 1, "zx": -1, "cx": -1, "cy": -1}
_KERNEL_WIDTH = 0.1
_WEIGHT_DECAY = 1e-4


class Critic(nn.Module):
    """A Gaussian q(b | a)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        hidden = [max(inputs // 2, 1)]
        self.loc = Perceptron(inputs, hidden, outputs, glorot=True)
        self.log_variance = Perceptron(inputs, hidden, outputs, glorot=True)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        """2 log q(b | a) up to a constant, for ``b`` of shape (..., rows, width)."""
        log_variance = self.log_variance(a).tanh()
        return -((b - self.loc(a)) ** 2 * (-log_variance).exp() + log_variance).sum(-1)


class AutoIVNetworks(RivalNetworks):
    """The maps z(d) and c(d), the predictors x̂ = f(z, c) and ŷ = g(c, embed(x̂)), and critics."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()

        def two_layers(inputs: int, outputs: int) -> Perceptron:
            return Perceptron(inputs, [width], outputs, glorot=True)

        self.maps = nn.ModuleDict({name: two_layers(features, width) for name in "zc"})
        self.treatment, self.outcome = two_layers(2 * width, 1), two_layers(2 * width, 1)
        self.embedding = two_layers(1, width)
        self.critics = nn.ModuleDict(
            {pair: Critic(width, width if pair[1] == "c" else 1) for pair in _SIGNS}
        )

    def represent(self, d: Tensor, x: Tensor | None) -> tuple[Tensor, Tensor]:
        # c learns to predict y, the instruments' share included, so it would be a bad control.
        return self.maps["z"](d), d[:, :0]

    def critic_loss(self, values: dict[str, Tensor]) -> Tensor:
        """Minus the critics' log likelihood. ``values`` holds z, c, x and y as (rows, width)."""
        each = [self.critics[a + b](values[a], values[b]).mean() for a, b in map(tuple, _SIGNS)]
        return -torch.stack(each).sum()

    def information_loss(self, values: dict[str, Tensor], shuffle: Tensor) -> Tensor:
        """G(z, y) + G(z, c) − G(z, x) − G(c, x) − G(c, y).

        G is a critic's log likelihood on true pairs less that on shuffled ones. G(z, y) favours
        pairs with a like treatment, which stands for conditioning on it.
        """
        distance = (values["x"] - values["x"][shuffle])[:, 0] / _KERNEL_WIDTH
        alike, each = torch.exp(-(distance**2) / 2).softmax(0), []
        for pair, sign in _SIGNS.items():
            a, b = (values[name] for name in pair)
            true, shuffled = self.critics[pair](a, torch.stack([b, b[shuffle]]))
            gap = true - shuffled
            each.append(sign * (alike @ gap if pair == "zy" else gap.mean()))
        return torch.stack(each).sum()

    def prediction_loss(self, values: dict[str, Tensor]) -> Tensor:
        """The squared errors of the two stages."""
        predicted = self.treatment(values["z"], values["c"])
        outcome = self.outcome(values["c"], self.embedding(predicted))
        return ((predicted - values["x"]) ** 2 + (outcome - values["y"]) ** 2).mean()


@dataclass(frozen=True, kw_only=True)
class AutoIV(NeuralBaseline[AutoIVNetworks]):
    """AutoIV assumes that no covariate is tied to the hidden confounder.

    Attributes
    ----------
    width
        That of z and of c. None is 4, or 16 past 100 features.
    epochs
        Each takes three steps on all the rows: the critics, the maps, and then the two stages.
    """

    name = "AutoIV"

    width: int | None = None
    epochs: int = 1000

    def build(self, schema: Schema) -> AutoIVNetworks:
        return AutoIVNetworks(
            schema.width, self.width or (16 if schema.width > MANY_FEATURES else 4)
        )

    def train(self, networks: AutoIVNetworks, d: Tensor, x: Tensor, y: Tensor) -> None:
        def adam(*parts: nn.Module, decay: float) -> torch.optim.Adam:
            weights = [weight for part in parts for weight in part.parameters()]
            return torch.optim.Adam(weights, self.learning_rate, weight_decay=decay, fused=True)

        def mapped() -> dict[str, Tensor]:
            z, c = (networks.maps[name](d) for name in "zc")
            return {"z": z, "c": c, "x": x[:, None], "y": y[:, None]}

        predictors = networks.treatment, networks.embedding, networks.outcome
        critics, maps, stages = optimizers = (
            adam(networks.critics, decay=0.0),
            adam(networks.maps, decay=_WEIGHT_DECAY),
            adam(networks.maps, *predictors, decay=_WEIGHT_DECAY),
        )
        for epoch in self.counted(self.epochs):
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = self.learning_rate * 0.95 ** (epoch // 100)
            values = mapped()
            descend(critics, networks.critic_loss(values))
            shuffle = torch.randperm(len(d), device=d.device)
            descend(maps, networks.information_loss(values, shuffle))
            descend(stages, networks.prediction_loss(mapped()))
