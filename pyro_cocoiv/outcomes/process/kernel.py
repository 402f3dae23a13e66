"""The prior scales of a Gaussian process's features, as Pyro sites."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_cocoiv.outcomes.process.basis import Basis
from pyro_cocoiv.regression.linalg import Array, Indices

# Three pieces of a basis in rising order, filled up with the constant.
Pieces = tuple[int, ...]
Values = Mapping[str, Tensor]

# Where the log scales of a curve, a product of two and one of three start, against the noise.
_BY_ORDER = (-3.0, -3.0, -3.5)
# The rough spectrum falls as frequency to twice this power, which lets a step or a kink through.
_ROUGH_DECAY = 1.25


@dataclass(frozen=True)
class Kernel:
    """A basis, and where SVI has left the prior of its weights.

    A feature's log scale is its block's, plus that of each of its waves in its axis's spectrum::

        one curve     main[piece]
        a product     order + Σ relevance[piece] + deviation[block]
        a spectrum    a smooth one of some length, and a share of a rough one

    With no deviations, the products make up a tensor-product kernel. So a column that matters in
    one product is expected in others, and an idle one leaves them all.

    Attributes
    ----------
    rows
        How many it is fitted to.
    lean
        What is added to the log scale of every product, to favour or doubt them.
    values, deviations
        The sites' values, and those of ``deviation`` for every block that has had one.
    dilution
        For each piece, the log of how much the clusters' shocks add to the noise that it faces.
        The prior is on a block's size against that noise.
    """

    basis: Basis
    rows: int
    lean: float = 0.0
    values: Values = field(default_factory=dict)
    deviations: Mapping[Pieces, float] = field(default_factory=dict)
    dilution: Array | None = None

    @cached_property
    def _grouped(self) -> tuple[Indices, Indices]:
        blocks, owner = np.unique(self.basis.pieces[self.basis.terms], axis=0, return_inverse=True)
        return blocks, owner.ravel()

    @cached_property
    def current(self) -> dict[str, Tensor]:
        """Every site's value. One that is new, or has grown, starts from zero."""
        pieces, axes = self.basis.constant, len(self.basis.axes)
        sizes = {"relevance": pieces, "main": pieces, "length": axes, "roughness": axes, "order": 2}
        values = {name: torch.zeros(size) for name, size in sizes.items()}
        for name, known in self.values.items():
            values[name][: len(known)] = known
        return values | {"deviation": self.deviation(self._grouped[0])}

    def deviation(self, blocks: Indices) -> Tensor:
        """The latest deviation of each of the ``blocks`` (any, 3)."""
        return torch.tensor([self.deviations.get(self.key(b), 0.0) for b in blocks.tolist()])

    def key(self, block: list[int]) -> Pieces:
        """A block without the constant, whose number changes when an axis is added."""
        return tuple(piece for piece in block if piece != self.basis.constant)

    def at(self, values: Values) -> "Kernel":
        """The same kernel with other values for its sites."""
        keys = map(self.key, self._grouped[0].tolist())
        latest = dict(zip(keys, values["deviation"].tolist(), strict=True))
        others = {name: value for name, value in values.items() if name != "deviation"}
        return replace(self, values=others, deviations={**self.deviations, **latest})

    def sample(self, prefix: str) -> Tensor:
        """Draw the sites, and return each feature's scale (terms,) as a multiple of the noise."""
        values, (blocks, owner) = dict(self.current), self._grouped

        def draw(name: str, prior: dist.TorchDistribution) -> None:
            each = prior.expand(values[name].shape).to_event(1)
            values[name] = pyro.sample(f"{prefix}_{name}", each)

        draw("relevance", dist.Normal(0.0, 1.5))
        draw("main", dist.StudentT(3.0, values["relevance"], 2.0))
        draw("order", dist.Normal(0.0, 2.0))
        draw("deviation", dist.StudentT(3.0, 0.0, 0.5))
        draw("length", dist.Normal(0.0, 1.0))
        draw("roughness", dist.Normal(0.0, 2.0))
        by_block = self.block_scales(blocks, values, values["deviation"])
        pyro.factor(f"{prefix}_sparsity", -self._cost(blocks, self.rows * (2 * by_block).exp()))
        if self.dilution is not None:
            by_block = by_block + torch.tensor(self.dilution[blocks].min(axis=1))
        return (by_block[owner] + self.spectrum(values)[self.basis.terms].sum(1)).exp()

    def block_scales(self, blocks: Indices, values: Values, deviation: Tensor) -> Tensor:
        """The log scale of each of the ``blocks`` (any, 3)."""
        order, curves = np.sum(blocks < self.basis.constant, axis=1), np.sum(blocks % 2, axis=1)
        relevance = torch.cat([values["relevance"], torch.zeros(1)])[blocks].sum(1)
        product = values["order"][(order - 2).clip(min=0)] + relevance + deviation
        product = product + torch.tensor(self.lean - curves / 2)
        own = torch.where(torch.tensor(order == 1), values["main"][blocks[:, 0]], product)
        return own + torch.tensor(_BY_ORDER)[order - 1]

    def spectrum(self, values: Values) -> Tensor:
        """Each factor's log scale within its piece, so that every piece has variance one."""
        basis = self.basis
        piece, frequency = torch.tensor(basis.pieces), torch.tensor(basis.frequencies)
        axis = (piece // 2).clamp(max=len(basis.axes) - 1)
        length = (values["length"] - 0.3).exp()[axis]
        smooth = (-((frequency * length) ** 2 / 2).clamp(max=200)).exp()
        both = torch.stack([smooth, (1 + frequency**2) ** -_ROUGH_DECAY])
        totals = torch.zeros(2, basis.constant + 1)
        both = both / totals.index_add(1, piece, both * torch.tensor(basis.variances))[:, piece]
        share = (2 * values["roughness"] - 3).sigmoid()[axis]
        return torch.lerp(both[0], both[1], share).log() / 2

    @property
    def generic_scales(self) -> Array:
        """Each feature's scale if its block had variance one, under the prior's own spectrum."""
        sizes = self.spectrum(Kernel(self.basis, self.rows).current).exp().numpy()
        return sizes[self.basis.terms].prod(axis=1)

    def _cost(self, blocks: Indices, strength: Tensor) -> Tensor:
        """A charge for each curve, and for each piece that enters any product.

        The evidence alone is indifferent to faint blocks, and hundreds of them would fit noise.
        """
        alone = blocks[:, 1] == self.basis.constant
        members = torch.tensor(blocks[~alone].ravel())
        totals = torch.zeros(self.basis.constant + 1)
        totals = totals.index_add(0, members, strength[~alone].repeat_interleave(3))[:-1]
        return (strength[alone].log1p().sum() + totals.log1p().sum()) / 2
