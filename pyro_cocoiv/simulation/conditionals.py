"""Small networks, one for each of several columns, that give the distribution of its cell."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_cocoiv.regression.linalg import Array, Indices, Mask, standardized
from pyro_cocoiv.simulation.margins import Margin

_HIDDEN = 16
_TILTS, _WAVES = 4, 4
# The priors' deviations: of a line's weights on a column's location and shape, and of a network's.
_LOCATION_PRIOR, _SHAPE_PRIOR, _NETWORK_PRIOR = 1.0, 0.1, 0.2
# The share of a column's variance that the start leaves unexplained at least, and the ridge on the
# parents' correlations.
_FLOOR, _RIDGE = 0.003, 0.01


class Cells(dist.TorchDistribution):
    """A categorical distribution, given ``logits`` (..., cells) that are already normalised.

    ``Categorical`` would normalise them again, which costs more than the networks do.
    """

    arg_constraints: ClassVar[dict] = {}
    support = dist.constraints.nonnegative_integer

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        super().__init__(logits.shape[:-1])

    @property
    def probs(self) -> Tensor:
        """The probability of each cell."""
        return self.logits.softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(value.shape, self.batch_shape)
        return self.logits.expand(*shape, -1).gather(-1, value.long().expand(shape)[..., None])[
            ..., 0
        ]

    def sample(self, sample_shape: Any = ()) -> Tensor:  # type: ignore[override]
        return dist.Categorical(self.probs).sample(sample_shape)


class Conditionals(nn.Module):
    """For each column, with s its cells' normal scores and t their other statistics::

        log p(cell | parents) = base[cell] − ½ ((s[cell] − μ) / σ)² + η · t[cell] + constant

    μ, log σ and η are a line in the parents plus a network of one hidden layer. It starts as a
    Gaussian copula. t holds the cell's value, so that at the optimum the column's covariance with
    each parent is the table's, in the user's units. Labels with no order have a learned t alone.
    """

    parents: Tensor
    center: Tensor
    whitener: Tensor
    start: Tensor
    noise: Tensor
    fixed: Tensor
    log_shares: Tensor
    unordered: Tensor
    gain: Tensor

    def __init__(self, margins: Sequence[Margin], parents: int) -> None:
        super().__init__()
        self.sizes = [len(margin.shares) for margin in margins]
        count, cells, outputs = len(margins), max(self.sizes), 3 + _TILTS + _WAVES
        fixed, log_shares = np.zeros((count, outputs, cells)), np.full((count, 1, cells), -1e4)
        for k, margin in enumerate(margins):
            fixed[k, :, : self.sizes[k]] = own = _statistics(margin)
            log_shares[k, 0, : self.sizes[k]] = np.log(margin.shares.clip(min=1e-30)) + own[1] / 2
        buffers = {
            "fixed": fixed,
            "log_shares": log_shares,
            "unordered": np.array([not margin.ordered for margin in margins])[:, None, None],
            # A rare value has a large score, and would otherwise be fitted to its own few rows.
            "gain": 9 / fixed[:, 1:2].max(axis=-1, keepdims=True).clip(min=9),
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.get_default_dtype()), False)
        self.register_buffer("parents", torch.zeros(count, parents, dtype=torch.long))
        self.register_buffer("center", torch.zeros(count, 1, parents))
        self.register_buffer("whitener", torch.zeros(count, parents, parents))
        self.register_buffer("start", torch.zeros(count, parents, 1))
        self.register_buffer("noise", torch.ones(count, 1, 1))
        self.base = nn.Parameter(torch.zeros(count, 1, cells))
        self.learned = nn.Parameter(torch.randn(count, _WAVES, cells) / 2)
        self.line = nn.Parameter(torch.zeros(count, parents, outputs))
        self.first = nn.Parameter(torch.randn(count, parents, _HIDDEN) / parents**0.5)
        self.second = nn.Parameter(torch.zeros(count, _HIDDEN, outputs))
        self.bias = nn.Parameter(torch.randn(count, 1, _HIDDEN))
        self.offset = nn.Parameter(torch.zeros(count, 1, outputs))

    def forward(self, features: Tensor, columns: slice) -> Cells:
        """The cells (rows, columns) of some of the columns, given ``features`` (features, rows)."""
        noise, cells = self.noise[columns], max(self.sizes[columns])
        weights = torch.cat([self.start[columns], self.line[columns], self.first[columns]], -1)
        weights = self.whitener[columns] @ weights
        origin = torch.cat([torch.zeros_like(noise), self.offset[columns], self.bias[columns]], -1)
        origin = origin - self.center[columns] @ weights
        # The rows come last, so that each output is one run of memory.
        layer = torch.baddbmm(origin.mT, weights.mT, features[self.parents[columns]])
        start, line, hidden = layer.split([1, self.line.shape[-1], _HIDDEN], 1)
        outputs = torch.baddbmm(line, self.second[columns].mT, hidden.tanh()) * self.gain[columns]
        shift, tilts, recorded, sharpness, waves = outputs.split([1, _TILTS, 1, 1, _WAVES], 1)
        loc, log_precision = start + noise * shift, 4 * torch.tanh(sharpness / 4) - 2 * noise.log()
        precision = log_precision.exp()
        # The square's constant matters only against the cell of the gaps.
        recorded = recorded + (log_precision - precision * loc**2) / 2
        natural = torch.cat([precision * loc, -precision / 2, tilts, recorded, waves], 1)
        learned = self.learned[columns] * self.unordered[columns]
        learned = nn.functional.pad(learned, (0, 0, 3 + _TILTS, 0))
        statistics = (self.fixed[columns] + learned)[..., :cells]
        base = (self.log_shares[columns] + self.base[columns])[..., :cells]
        return Cells(torch.baddbmm(base, natural.mT, statistics).log_softmax(-1).transpose(0, 1))

    def log_prior(self) -> Tensor:
        """Normal priors on the weights, up to a constant. Few rows then leave little but a line."""
        networks = (self.first.square().sum() + self.second.square().sum()) / _NETWORK_PRIOR**2
        location, shape = self.line.square().sum((0, 1)).split([2 + _TILTS, 1 + _WAVES])
        lines = location.sum() / _LOCATION_PRIOR**2 + shape.sum() / _SHAPE_PRIOR**2
        return -(lines + networks + self.learned.square().sum()) / 2

    @torch.no_grad()
    def initialize(self, features: Array, cells: Indices, readable: Mask, needed: Mask) -> None:
        """Choose each column's parents, whiten them, and regress its normal score on them.

        Of the ``features`` (rows, features) that are ``readable`` (columns, features), the parents
        are the ``needed`` ones and then the most correlated.
        """
        scores, marks = (t[:, 0].cpu().numpy() for t in (self.fixed, self.learned.detach()))
        # Labels have no score, so any numbers for them will do to find what they go with.
        marks = np.where(scores.any(axis=1, keepdims=True), scores, marks)
        scores, marks = (np.take_along_axis(table.T, cells, 0) for table in (scores, marks))
        scale = features.std(axis=0)
        correlations = standardized(marks).T @ features / (len(cells) * scale.clip(min=1e-9))
        strength = np.abs(correlations) + needed
        for k, allowed in enumerate(readable & (scale > 1e-6)):
            chosen = np.argsort(-np.where(allowed, strength[k], -1.0))[: self.parents.shape[1]]
            chosen = chosen[allowed[chosen]]
            inputs, size = standardized(features[:, chosen].astype(float)), len(chosen)
            variances, axes = np.linalg.eigh(inputs.T @ inputs / len(inputs))
            whitener = axes / np.sqrt(variances + _RIDGE)
            slopes = (inputs @ whitener).T @ scores[:, k] / len(inputs)
            left = np.var(scores[:, k] - inputs @ (whitener @ slopes)) or 1.0
            for target, values in (
                (self.parents[k, :size], chosen),
                (self.center[k, 0, :size], features[:, chosen].mean(axis=0)),
                (self.whitener[k, :size, :size], whitener / scale[chosen, None]),
                (self.start[k, :size, 0], slopes),
                (self.noise[k], np.sqrt(left + _FLOOR)),
            ):
                target.copy_(torch.as_tensor(np.asarray(values)))


def _statistics(margin: Margin) -> Array:
    """By cell, as (any, cells): s, s², the tilts, whether it is no gap, and waves in its rank.

    The tilts are its value, score and rank, and whether it is the heap. They are nearly collinear,
    so they are mixed to be uncorrelated, or the optimiser would be slow to tell them apart.
    """
    shares, (_, score, rank, _, recorded) = margin.shares, margin.statistics.T
    tilts = margin.statistics[:, :_TILTS] - shares @ margin.statistics[:, :_TILTS]
    variances, axes = np.linalg.eigh(tilts.T * shares @ tilts)
    tilts = (tilts @ axes / np.sqrt(variances + _RIDGE)).T
    # A long tail would otherwise turn one step into a leap.
    tilts /= (np.abs(tilts).max(axis=1, keepdims=True) / 4).clip(min=1)
    waves = np.cos(np.pi * np.arange(2, 2 + _WAVES)[:, None] * (rank / 12**0.5 + 0.5)) * recorded
    return np.vstack([score, score**2, tilts, recorded, waves])
