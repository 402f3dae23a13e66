"""The paper's recipe in plain PyTorch, for a continuous treatment: the yardstick for speed."""

import math
from itertools import pairwise

import torch
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

_Z, _C, _COMPONENTS, _HIDDEN, _BATCH, _WEIGHT = 3, 2, 4, 200, 512, 5.0


class PlainCoCoIV(nn.Module):
    """The same networks and loss as ``CoCoIV.paper()``, with no Pyro."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.z_encoder = _network(features, 2 * _Z, depth=2)
        self.c_encoder = _network(features, 2 * _C, depth=3)
        self.z_prior = _network(features, 2 * _Z, depth=3)
        self.decoder = _network(_Z + _C, features, depth=3)
        self.z_head = _network(_Z, 1, depth=1)
        self.zc_head = _network(_Z + _C, 1, depth=1)
        self.outcome_head = _network(1 + _C, 1, depth=2)
        self.logits = nn.Parameter(torch.zeros(_COMPONENTS))
        self.locs = nn.Parameter(torch.zeros(_COMPONENTS, _C))
        self.log_variances = nn.Parameter(torch.zeros(_COMPONENTS, _C))

    def reconstruction(self, d: Tensor) -> Tensor:
        """The pretraining loss."""
        codes = torch.cat([self.z_encoder(d)[:, :_Z], self.c_encoder(d)[:, :_C]], dim=1)
        return (self.decoder(codes) - d).square().sum(1).mean()

    def forward(self, d: Tensor, x: Tensor, y: Tensor) -> Tensor:
        (z_loc, z_spread), (c_loc, c_spread), (prior_loc, prior_spread) = (
            network(d).chunk(2, dim=1) for network in (self.z_encoder, self.c_encoder, self.z_prior)
        )
        z_spread, prior_spread = z_spread.clamp(-1, 5), prior_spread.clamp(-1, 5)
        z = z_loc + (z_spread / 2).exp() * torch.randn_like(z_loc)
        c = c_loc + (c_spread / 2).exp() * torch.randn_like(c_loc)
        codes = torch.cat([z, c], dim=1)
        by_component = self.logits.log_softmax(0) + _log_normal(
            c[:, None], self.locs, self.log_variances
        )
        divergence = _log_normal(z, z_loc, z_spread) - _log_normal(z, prior_loc, prior_spread)
        divergence += _log_normal(c, c_loc, c_spread) - by_component.logsumexp(1)
        predicted = self.z_head(z)
        outcome = self.outcome_head(torch.cat([predicted.detach(), c], dim=1))
        errors = torch.cat(
            [predicted - x[:, None], self.zc_head(codes) - x[:, None], outcome - y[:, None]], 1
        )
        rows = (
            (self.decoder(codes) - d).square().sum(1)
            + divergence
            + _WEIGHT * errors.square().sum(1)
        )
        return rows.mean() + _WEIGHT * torch.corrcoef(codes.T)[:_Z, _Z:].square().sum()


def fit(d: Tensor, x: Tensor, y: Tensor, epochs: tuple[int, int], device: str) -> PlainCoCoIV:
    """Pretrain and then train for these ``epochs``, with a DataLoader and default Adam."""
    model = PlainCoCoIV(d.shape[1])
    # The authors pretrain Z's encoder with one more layer than they train.
    model.z_encoder = _network(d.shape[1], 2 * _Z, depth=3)
    model.to(device)
    loader = DataLoader(TensorDataset(d, x, y), batch_size=_BATCH, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
    for _ in range(epochs[0]):
        for batch in loader:
            descend(optimizer, model.reconstruction(batch[0].to(device)))
    del model.z_encoder[2:4]
    with torch.no_grad():
        codes = model.c_encoder(d.to(device))[:, :_C].cpu().numpy()
        mixture = GaussianMixture(_COMPONENTS, covariance_type="diag", random_state=0).fit(codes)
        model.logits.copy_(torch.from_numpy(mixture.weights_).log())
        model.locs.copy_(torch.from_numpy(mixture.means_))
        model.log_variances.copy_(torch.from_numpy(mixture.covariances_).log())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001, weight_decay=0.0001)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.9)
    for _ in range(epochs[1]):
        for batch in loader:
            descend(optimizer, model(*(values.to(device) for values in batch)))
        schedule.step()
    return model


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """One gradient step."""
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _network(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    shapes = pairwise([inputs, *[_HIDDEN] * depth, outputs])
    return nn.Sequential(
        *[part for shape in shapes for part in (nn.Linear(*shape), nn.ReLU())][:-1]
    )


def _log_normal(value: Tensor, loc: Tensor, log_variance: Tensor) -> Tensor:
    squared = (value - loc).square() / log_variance.exp()
    return -0.5 * (squared + log_variance + math.log(2 * math.pi)).sum(-1)
