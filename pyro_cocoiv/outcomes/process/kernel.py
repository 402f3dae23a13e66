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
# The smooth spectrum's length where its site is zero, in typical deviations.
_LENGTH = float(np.exp(-0.3))
_OF_BLOCKS = ("relevance", "main", "order", "deviation")
# The position in a sum that adds zero.
_NOTHING = -1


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
        values = dict(self.current)

        def draw(name: str, prior: dist.TorchDistribution) -> None:
            values[name] = pyro.sample(f"{prefix}_{name}", prior)

        priors = self._priors
        draw("relevance", priors["relevance"])
        draw("main", dist.StudentT(3.0, values["relevance"], 2.0).to_event(1))
        for name in ("order", "deviation", "length", "roughness"):
            draw(name, priors[name])
        by_block = self._by_block(*(values[name] for name in _OF_BLOCKS))
        strengths = self._charged @ (2 * by_block).exp()
        pyro.factor(f"{prefix}_sparsity", strengths.log1p().sum() / -2)
        return self._by_feature(by_block, self.spectrum(values)).exp()

    def block_scales(self, blocks: Indices, deviation: Tensor) -> Array:
        """The present log scale of each of the ``blocks`` (any, 3), with this ``deviation``."""
        values = self.current | {"deviation": deviation}
        return self._block_sums(blocks)(*(values[name] for name in _OF_BLOCKS)).numpy()

    def spectrum(self, values: Values) -> Tensor:
        """Each factor's log scale within its piece, so that every piece has variance one."""
        return self._spectra(values["length"], values["roughness"])

    @property
    def generic_scales(self) -> Array:
        """Each feature's scale if its block had variance one, under the prior's own spectrum."""
        sizes = self.spectrum(Kernel(self.basis, self.rows).current).exp().numpy()
        return sizes[self.basis.terms].prod(axis=1)

    @cached_property
    def _priors(self) -> dict[str, dist.TorchDistribution]:
        """Those that read no other site. Like all below, they serve every step of SVI."""
        priors = {
            "relevance": dist.Normal(0.0, 1.5),
            "order": dist.Normal(0.0, 2.0),
            "deviation": dist.StudentT(3.0, 0.0, 0.5),
            "length": dist.Normal(0.0, 1.0),
            "roughness": dist.Normal(0.0, 2.0),
        }
        return {k: prior.expand(self.current[k].shape).to_event(1) for k, prior in priors.items()}

    @cached_property
    def _spectra(self) -> "_Spectra":
        return _Spectra(self.basis)

    @cached_property
    def _by_block(self) -> "_Sums":
        return self._block_sums(self._grouped[0])

    def _block_sums(self, blocks: Indices) -> "_Sums":
        """The log scales of ``blocks`` (any, 3), as sums of the sites in ``_OF_BLOCKS``."""
        pieces, count = self.basis.constant, len(blocks)
        order, curves = np.sum(blocks < pieces, axis=1), np.sum(blocks % 2, axis=1)
        alone, main, orders, deviations = order == 1, pieces, 2 * pieces, 2 * pieces + 2
        relevance = np.where(blocks < pieces, blocks, _NOTHING)
        positions = np.column_stack([relevance, orders + order - 2, deviations + np.arange(count)])
        positions[alone] = _NOTHING
        positions[alone, 0] = main + blocks[alone, 0]
        return _Sums(positions, np.take(_BY_ORDER, order - 1) + ~alone * (self.lean - curves / 2))

    @cached_property
    def _by_feature(self) -> "_Sums":
        """The features' log scales, as sums of the blocks' and the :meth:`spectrum`."""
        blocks, owner = self._grouped
        dilution = np.zeros(self.basis.constant + 1) if self.dilution is None else self.dilution
        positions = np.column_stack([owner, len(blocks) + self.basis.terms])
        return _Sums(positions, dilution[blocks].min(axis=1)[owner])

    @cached_property
    def _charged(self) -> Tensor:
        """The rows times what (any, blocks) is charged for: each curve, and each piece's products.

        The evidence alone is indifferent to faint blocks, and hundreds of them would fit noise.
        """
        blocks = self._grouped[0]
        members = (blocks == np.arange(self.basis.constant)[:, None, None]).any(axis=2)
        alone = blocks[:, 1] == self.basis.constant
        return torch.tensor(np.vstack([members & alone, members & ~alone]) * float(self.rows))


class _Sums:
    """Sums of some vectors' entries, at ``positions`` (sums, any) in all of them end to end.

    Autograd's cost is by the operation at these sizes, so a sum takes few, whatever it adds up.
    """

    def __init__(self, positions: Indices, offsets: Array) -> None:
        self.positions, self.offsets = torch.tensor(positions), torch.tensor(offsets)

    def __call__(self, *vectors: Tensor) -> Tensor:
        entries = torch.cat([*vectors, torch.zeros(1)])
        return entries.take(self.positions).sum(1) + self.offsets


class _Spectra:
    """The log scales of a basis's factors, given each axis's length and roughness."""

    def __init__(self, basis: Basis) -> None:
        self.piece, self.variances = torch.tensor(basis.pieces), torch.tensor(basis.variances)
        self.axis = (self.piece // 2).clamp(max=len(basis.axes) - 1)
        self.zeros, squares = torch.zeros(basis.constant + 1), torch.tensor(basis.frequencies**2)
        self.decay = -squares * _LENGTH**2 / 2
        self.rough = self._normalized((1 + squares) ** -_ROUGH_DECAY)

    def __call__(self, length: Tensor, roughness: Tensor) -> Tensor:
        smooth = (self.decay * (2 * length).exp().take(self.axis)).clamp(min=-200).exp()
        share = (2 * roughness - 3).sigmoid().take(self.axis)
        return self._normalized(smooth).lerp(self.rough, share).log() / 2

    def _normalized(self, powers: Tensor) -> Tensor:
        totals = self.zeros.index_add(0, self.piece, powers * self.variances)
        return powers / totals.take(self.piece)
