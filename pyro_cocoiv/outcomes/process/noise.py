"""What a round of fitting assumes about the errors: their size, and the clusters' shocks."""

from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.outcomes.process.basis import in_blocks
from pyro_cocoiv.outcomes.process.program import Process
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.gaussian import totals
from pyro_cocoiv.regression.linalg import RANK_TOLERANCE, Array

_MAX_SHARED, _MAX_LEVERAGE = 25.0, 0.9


@dataclass(frozen=True)
class Noise:
    """What a round leaves for the next to assume about the errors.

    Attributes
    ----------
    scale, shared
        A row's own deviation, and the variance of its cluster's shock over that one's.
    design_effect
        How many rows count as one, for weights and for any dependence that is left.
    """

    scale: float
    shared: float = 0.0
    design_effect: float = 1.0

    @classmethod
    def left_by(
        cls, design: SamplingDesign, scores: Array, residuals: Array, errors: Array, least: float
    ) -> tuple["Noise", Array]:
        """What a fit leaves, and its standardised errors (n,) as they would be without their row.

        ``scores`` (n, any) are a root of its hat matrix, and ``errors`` its whitened ``residuals``.
        The scale is at ``least`` so much.
        """
        leverage = np.einsum("ij,ij->i", scores, scores)
        spare = max(design.rows - design.hat.dof - leverage.sum(), 1)
        scale = max(float(np.sqrt(errors @ errors / spare)), float(least))
        errors = errors / scale / np.sqrt(1 - leverage.clip(max=_MAX_LEVERAGE))
        if design.clusters is None:
            squares = leverage @ errors**2
        else:
            blocks = (block * errors[:, None] for block in in_blocks(scores))
            squares = sum(design.squares([(slice(None), block)]).sum() for block in blocks)
        design_effect = max(1.0, squares / (leverage.sum() or 1))
        return cls(scale, _shared(design, residuals), design_effect), errors

    def whitened(self, design: SamplingDesign, values: Array) -> Array:
        """Columns (n, any) less the fixed effects, weighted, and with the shocks discounted."""
        return self._rescaled(design, design.within(values), -0.5)

    def restored(self, design: SamplingDesign, values: Array) -> Array:
        """The column (n,), less the fixed effects, whose :meth:`whitened` form is ``values``."""
        return self._rescaled(design, values[:, None].copy(), 0.5)[:, 0] / design.root

    def facing(self, design: SamplingDesign, process: Process) -> Process:
        """The process with its prior set against this noise."""
        kernel = process.kernel
        if design.clusters is not None:
            pieces, first = np.unique(kernel.basis.pieces, return_index=True)
            factors = process.factors[first].T
            whole, left = design.within(factors), self.whitened(design, factors)
            sizes = [np.sum(side**2, axis=0) + RANK_TOLERANCE for side in (whole, left)]
            dilution = np.zeros(kernel.basis.constant + 1)
            dilution[pieces] = np.log(sizes[0] / sizes[1]) / 2
            # The constant never decides a block's.
            dilution[-1] = np.inf
            kernel = replace(kernel, dilution=dilution)
        return process.but(noise=self.scale, kernel=kernel)

    def _rescaled(self, design: SamplingDesign, values: Array, power: float) -> Array:
        """Multiply weighted ``values`` (n, any), in place, by a power of the errors' covariance."""
        if design.clusters is None or not self.shared:
            return values
        size = np.bincount(design.clusters, design.root**2)
        share = (1 - (1 + self.shared * size) ** power) / size
        means = totals(values, design.clusters, design.root) * share[:, None]
        values -= means[design.clusters] * design.root[:, None]
        return values


def _shared(design: SamplingDesign, residuals: Array) -> float:
    """The variance of the clusters' shocks over the rows' own, by analysis of variance."""
    if design.clusters is None or design.units == design.rows:
        return 0.0
    size = np.bincount(design.clusters, design.root**2)
    means = np.bincount(design.clusters, design.root**2 * residuals) / size
    squares = float(design.root**2 @ (residuals - means[design.clusters]) ** 2)
    within = max(squares / (design.rows - design.units), 1e-100)
    return float(np.clip(np.mean(size * means**2 - within) / size.mean() / within, 0, _MAX_SHARED))
