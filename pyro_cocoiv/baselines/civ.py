"""DVAE.CIV and CIV.VAE (Cheng et al., 2023): a conditional instrument and its controls."""

import math
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO
from torch import Tensor, nn

from pyro_cocoiv.baselines.neural import NeuralBaseline, Perceptron, RivalNetworks, descend
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.nn.likelihood import Covariates, Layout

_AUXILIARY_WEIGHT = 100.0
_LARGEST_GRADIENT = 10.0
_FINAL_RATE = 0.01


class CIVNetworks(RivalNetworks):
    """The model and its guide. For each row::

        s ~ Normal(0, I)         the conditional instrument
        c ~ p(c | d)             a confounder
        f ~ p(f | d)             a cause of the outcome alone; CIV.VAE has none
        d ~ p(d | s, c, f)
        x ~ p(x | s, c)          logistic
        y ~ p(y | x, c, f)       one network for each arm

    Separate, smaller networks add 100 · [log q(x | s, c) + log q(y | x, c, f)] as factors.
    """

    def __init__(self, schema: Schema, widths: dict[str, int], hidden: int) -> None:
        super().__init__()
        self.widths, self.layout = widths, Layout(schema)
        self.binary_outcome = schema.outcome.kind == "binary"
        self.control_names = [name for name in widths if name != "s"]
        features, controls = schema.width, sum(widths.values()) - widths["s"]
        deep, shallow = [hidden] * 3, [hidden] * 2
        self.encoders = nn.ModuleDict(
            {name: Perceptron(features, shallow, 2 * width) for name, width in widths.items()}
        )
        self.priors = nn.ModuleDict(
            {name: Perceptron(features, deep, 2 * widths[name]) for name in self.control_names}
        )
        self.decoder = Perceptron(sum(widths.values()), deep, 2 * features)
        self.treatment = Perceptron(widths["s"] + widths["c"], [], 1)
        self.arms = nn.ModuleList(Perceptron(controls, deep, 2) for _ in range(2))
        self.auxiliary_treatment = Perceptron(widths["s"] + widths["c"], [], 1)
        self.auxiliary_outcome = Perceptron(controls, shallow, 4)

    def model(self, d: Tensor, x: Tensor, y: Tensor) -> None:
        """The story, on a minibatch."""
        with pyro.plate("rows", len(d), dim=-1):
            s = pyro.sample("s", dist.Normal(d.new_zeros(self.widths["s"]), 1.0).to_event(1))
            controls = [
                pyro.sample(name, _normal(self.priors[name](d)).to_event(1))
                for name in self.control_names
            ]
            c = controls[0]
            pyro.sample("d", self._d_dist(self.decoder(s, *controls)), obs=d)
            pyro.sample("x", dist.Bernoulli(logits=self.treatment(s, c)[:, 0]), obs=x)
            pyro.sample("y", self._y_dist(x, *(arm(*controls) for arm in self.arms)), obs=y)
            from_x = dist.Bernoulli(logits=self.auxiliary_treatment(s, c)[:, 0])
            from_y = self._y_dist(x, *self.auxiliary_outcome(*controls).chunk(2, dim=-1))
            pyro.factor("auxiliary_x", _AUXILIARY_WEIGHT * from_x.log_prob(x))
            pyro.factor("auxiliary_y", _AUXILIARY_WEIGHT * from_y.log_prob(y))

    def guide(self, d: Tensor, x: Tensor, y: Tensor) -> None:
        """One Gaussian encoder of d for each latent."""
        with pyro.plate("rows", len(d), dim=-1):
            for name, encoder in self.encoders.items():
                pyro.sample(name, _normal(encoder(d)).to_event(1))

    def represent(self, d: Tensor, x: Tensor | None) -> tuple[Tensor, Tensor]:
        means = {name: _normal(encoder(d)).mean for name, encoder in self.encoders.items()}
        return means["s"], torch.hstack([means[name] for name in self.control_names])

    def _d_dist(self, output: Tensor) -> dist.TorchDistribution:
        loc, raw_scale = output.chunk(2, dim=-1)
        scale = _positive(self.layout.continuous_part(raw_scale))
        return Covariates(self.layout, loc, lambda part: dist.Normal(part, scale))

    def _y_dist(self, x: Tensor, untreated: Tensor, treated: Tensor) -> dist.TorchDistribution:
        loc, raw_scale = torch.where(x[:, None] > 0, treated, untreated).unbind(-1)
        if self.binary_outcome:
            return dist.Bernoulli(logits=loc)
        return dist.Normal(loc, _positive(raw_scale))


@dataclass(frozen=True, kw_only=True)
class CIVVAE(NeuralBaseline[CIVNetworks]):
    """A reconstruction of CIV.VAE, whose code we could not find: DVAE.CIV without its f.

    It assumes that no covariate is tied to the hidden confounder. c gives the controls.
    """

    name = "CIV.VAE"
    binary_only = True

    instrument_width: int = 1
    confounder_width: int = 3
    hidden: int = 100
    epochs: int = 128
    batch_size: int = 512

    @property
    def widths(self) -> dict[str, int]:
        """The width of each latent."""
        return {"s": self.instrument_width, "c": self.confounder_width}

    def build(self, schema: Schema) -> CIVNetworks:
        return CIVNetworks(schema, self.widths, self.hidden)

    def train(self, networks: CIVNetworks, d: Tensor, x: Tensor, y: Tensor) -> None:
        # Pyro's ClippedAdam, put together from torch's fused parts, which are much faster.
        weights = list(networks.parameters())
        optimizer = torch.optim.Adam(weights, self.learning_rate, weight_decay=1e-4, fused=True)
        optimizer.register_step_pre_hook(
            lambda *_: nn.utils.clip_grad_value_(weights, _LARGEST_GRADIENT, foreach=True)
        )
        steps = self.epochs * math.ceil(len(d) / self.batch_size)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, _FINAL_RATE ** (1 / steps))
        elbo = Trace_ELBO(max_plate_nesting=1)
        for _ in self.counted(self.epochs):
            for rows in torch.randperm(len(d), device=d.device).split(self.batch_size):
                batch = d[rows], x[rows], y[rows]
                loss = elbo.differentiable_loss(networks.model, networks.guide, *batch)
                descend(optimizer, loss * len(d) / len(rows))
                schedule.step()


@dataclass(frozen=True, kw_only=True)
class DVAECIV(CIVVAE):
    """DVAE.CIV assumes that no covariate is tied to the hidden confounder.

    Its controls are c and f. Nothing keeps the true instruments out of them, so with a hidden
    confounder the estimate varies widely from seed to seed.
    """

    name = "DVAE.CIV"

    outcome_width: int = 2

    @property
    def widths(self) -> dict[str, int]:
        return super().widths | {"f": self.outcome_width}


def _normal(output: Tensor) -> dist.Normal:
    loc, raw_scale = output.chunk(2, dim=-1)
    return dist.Normal(loc, _positive(raw_scale))


def _positive(raw: Tensor) -> Tensor:
    return nn.functional.softplus(raw) + 1e-3
