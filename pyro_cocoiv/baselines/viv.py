"""VIV (Li and Yao, 2024): an adversarial autoencoder that generates an instrument."""

from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer import Trace_ELBO
from torch import Tensor, nn

from pyro_cocoiv.baselines.neural import NeuralBaseline, Perceptron, RivalNetworks, descend
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.nn.likelihood import Covariates, Layout
from pyro_cocoiv.training.sites import values_of

# What each latent's encoder reads.
_READS = {"z": "x", "c": "dxy", "a": "dy", "u": "xy"}
_RECONSTRUCTION_WEIGHTS = {"d": 10.0, "x": 1.0, "y": 10.0}
_PRIOR_WEIGHT = 0.1
_ADVERSARY_WEIGHT = 0.1
_LARGEST_GRADIENT = 0.1


class VIVNetworks(RivalNetworks):
    """The model, its guide and a discriminator. For each row::

        z, c, a, u ~ Normal(0, I)     instrument, confounder, adjustment and hidden confounder
        d ~ p(d | c, a)
        x ~ p(x | z, c, u)
        y ~ p(y | a, c, u, x)

    The penalty ‖μ‖² + ‖σ − 1‖² stands in for the KL divergence, so the latents' own densities are
    masked. A factor rewards latents that the discriminator takes for independent.
    """

    def __init__(self, schema: Schema, width: int, hidden: int) -> None:
        super().__init__()

        def network(inputs: int, outputs: int) -> Perceptron:
            return Perceptron(inputs, [hidden] * 2, outputs, glorot=True)

        sizes = {"d": schema.width, "x": 1, "y": 1}
        self.width, self.layout = width, Layout(schema)
        self.encoders = nn.ModuleDict(
            {
                name: network(sum(sizes[v] for v in reads), 2 * width)
                for name, reads in _READS.items()
            }
        )
        inputs = {"d": 2 * width, "x": 3 * width, "y": 3 * width + 1}
        self.decoders = nn.ModuleDict({v: network(inputs[v], sizes[v]) for v in sizes})
        self.discriminator = network(len(_READS) * width, 1)

    def model(self, d: Tensor, x: Tensor, y: Tensor) -> None:
        """The story, on a minibatch."""
        with pyro.plate("rows", len(d), dim=-1):
            prior = dist.Normal(d.new_zeros(self.width), 1.0).to_event(1).mask(False)
            z, c, a, u = (pyro.sample(name, prior) for name in _READS)
            for name, value, likelihood in (
                ("d", d, Covariates(self.layout, self.decoders["d"](c, a), _squared_error)),
                ("x", x, _squared_error(self.decoders["x"](z, c, u)[:, 0])),
                ("y", y, _squared_error(self.decoders["y"](a, c, u, x)[:, 0])),
            ):
                with poutine.scale(scale=_RECONSTRUCTION_WEIGHTS[name]):
                    pyro.sample(name, likelihood, obs=value)
            pyro.factor("independence", -_ADVERSARY_WEIGHT * self.discriminator(z, c, a, u)[:, 0])

    def guide(self, d: Tensor, x: Tensor, y: Tensor) -> None:
        """q(z | x) q(c | d, x, y) q(a | d, y) q(u | x, y)."""
        observed = {"d": d, "x": x, "y": y}
        with pyro.plate("rows", len(d), dim=-1):
            for name, reads in _READS.items():
                loc, log_variance = self.encoders[name](*(observed[v] for v in reads)).chunk(2, -1)
                scale = (log_variance.clamp(max=20) / 2).exp()
                pyro.sample(name, dist.Normal(loc, scale).to_event(1).mask(False))
                # A guide's factor counts against the ELBO.
                penalty = _PRIOR_WEIGHT * (loc**2 + (scale - 1) ** 2).sum(-1)
                pyro.factor(f"{name}_penalty", penalty, has_rsample=True)

    def discriminator_loss(self, d: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Cross-entropy for telling a row's latents from those of four different rows."""
        with torch.no_grad():
            draw = values_of(poutine.trace(self.guide).get_trace(d, x, y))
        joint = [draw[name] for name in _READS]
        apart = [latent[torch.randperm(len(d), device=d.device)] for latent in joint]
        logits = torch.cat([-self.discriminator(*joint), self.discriminator(*apart)])
        return nn.functional.softplus(logits).mean()

    def represent(self, d: Tensor, x: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.encoders["z"](x)[:, : self.width], d


@dataclass(frozen=True, kw_only=True)
class VIV(NeuralBaseline[VIVNetworks]):
    """VIV treats the covariates as confounders, so they are its controls.

    Its instrument is encoded from the treatment alone. It therefore carries the treatment's
    confounding, and the estimate stays near that of a regression on the controls.
    """

    name = "VIV"
    reads_treatment = True

    width: int = 2
    hidden: int = 128
    steps: int = 1000
    batch_size: int = 256

    def build(self, schema: Schema) -> VIVNetworks:
        return VIVNetworks(schema, self.width, self.hidden)

    def train(self, networks: VIVNetworks, d: Tensor, x: Tensor, y: Tensor) -> None:
        weights = [*networks.encoders.parameters(), *networks.decoders.parameters()]
        autoencoder, adversary = (
            torch.optim.RMSprop(group, alpha=0.97, foreach=True)
            for group in (weights, networks.discriminator.parameters())
        )
        autoencoder.register_step_pre_hook(lambda *_: _clip(weights))
        elbo = Trace_ELBO(max_plate_nesting=1)
        for step in self.counted(self.steps):
            rate = self.learning_rate * 0.97 ** (step // 10)
            autoencoder.param_groups[0]["lr"], adversary.param_groups[0]["lr"] = rate, rate / 10
            rows = torch.randint(len(d), (self.batch_size,), device=d.device)
            batch = d[rows], x[rows], y[rows]
            descend(adversary, networks.discriminator_loss(*batch))
            loss = elbo.differentiable_loss(networks.model, networks.guide, *batch)
            descend(autoencoder, loss / self.batch_size)


def _squared_error(loc: Tensor) -> dist.TorchDistribution:
    """The Gaussian whose log density is minus the squared error, up to a constant."""
    return dist.Normal(loc, 0.5**0.5)


def _clip(weights: list[nn.Parameter]) -> None:
    nn.utils.clip_grad_norm_(weights, _LARGEST_GRADIENT, foreach=True)
