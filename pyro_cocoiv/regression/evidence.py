"""Set the prior scales of blocks of features by their marginal likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.regression.gaussian import Layer, totals
from pyro_cocoiv.regression.linalg import RANK_TOLERANCE, Array, Indices, any_whitener, subtracted

_STEPS, _REVIVAL = 24, 6
# A block whose prior explains this share of one row's noise is too small to move any digit shown.
_NEGLIGIBLE = 0.02


@dataclass(frozen=True)
class Features:
    """Blocks of features side by side, net of the linear controls.

    Block b's coefficients are Normal(0, σ²·λ_b).

    Attributes
    ----------
    values, gram
        Φ, of shape (n, features), and ΦᵀΦ.
    block
        The block of each feature, counted from 0.
    """

    values: Array
    gram: Array
    block: Indices

    @classmethod
    def of(cls, layer: Layer, raw: Array, widths: Sequence[int]) -> "Features":
        """Take over ``raw`` (n, features) in place. Its columns are of order one."""
        linear = layer.bases[0]
        subtracted(raw, linear, linear.T @ layer.design.sweep(raw))
        return cls(raw, raw.T @ raw, np.repeat(np.arange(len(widths)), widths))

    def scaled(self, variances: Array) -> Array:
        """The features for :meth:`Layer.shrunk`, given each one's λ, less those that have none."""
        return self.values[:, variances > 0] * np.sqrt(variances[variances > 0])

    def variances(self, layer: Layer, targets: Array, caution: float) -> Array:
        """Each feature's λ, by the marginal likelihood of ``targets`` (n, any) beyond ``layer``.

        The targets share the λs, and each has its own σ². The steps are MacKay's (1992), but with
        a block's sampling noise counted κ times, so that one feature with statistic t gets
        λ·ΦᵀΦ = max(t² − κ, 0). κ is the block's design effect times 1 + caution/√width: a prior
        that favours an idle block by about as much as its evidence varies by chance.
        """
        if not len(block := self.block):
            return np.zeros(0)
        residuals = layer.residual(targets)
        total, dof = np.einsum("ij,ij->j", targets, residuals), layer.design.rows - layer.dof
        varied = total > RANK_TOLERANCE * np.einsum("ij,ij->j", targets, targets)
        if not varied.any() or dof < 2:
            return np.zeros(len(block))
        residuals = residuals[:, varied] / np.sqrt(total[varied] / dof)
        shared = np.vstack([self.gram[:0], *(u.T @ self.values for u in layer.bases[1:])])
        gram, cross = self.gram - shared.T @ shared, self.values.T @ residuals
        size = np.bincount(block, gram.diagonal())
        usable = size > 100 * RANK_TOLERANCE * len(targets)
        width = size**2 / np.bincount(block, gram.diagonal() ** 2).clip(min=RANK_TOLERANCE)
        kappa = self._design_effect(layer, residuals) * (1 + caution / np.sqrt(width.clip(min=1)))
        variance = np.zeros(len(size))
        for step in range(_STEPS):
            live = np.flatnonzero(variance[block])
            scale, owner = np.sqrt(variance[block[live]]), block[live]
            links, pull = scale[:, None] * gram[live], scale[:, None] * cross[live]
            root = any_whitener(links[:, live] * scale + np.eye(len(live)))
            posterior = root @ root.T
            mean, unknown = posterior @ pull, posterior.diagonal()
            noise = np.maximum(1 - np.sum(mean * pull, axis=0) / dof, RANK_TOLERANCE)
            chance = unknown - np.einsum("ij,ij->i", posterior, posterior)
            signal = np.bincount(owner, np.mean(mean**2 / noise, axis=1), len(size))
            expected = np.bincount(owner, 1 - unknown + (kappa[owner] - 1) * chance, len(size))
            variance *= signal / np.maximum(expected, RANK_TOLERANCE)
            variance[(variance * size < _NEGLIGIBLE * width) & (signal < expected)] = 0
            if step % _REVIVAL == 0:
                # A block at zero starts again where the evidence rises (Tipping and Faul 2003).
                left = gram.diagonal() - np.einsum("ij,ij->j", links, posterior @ links)
                score = np.mean((cross - links.T @ mean) ** 2 / noise, axis=1)
                rise = np.bincount(block, score - kappa[block] * left)
                start = rise / np.bincount(block, left**2).clip(min=RANK_TOLERANCE)
                variance = np.where((variance == 0) & usable, start.clip(min=0), variance)
            if not variance.any():
                break
        return variance[block]

    def _design_effect(self, layer: Layer, residuals: Array) -> Array:
        """By how much clusters, weights and uneven noise raise the variance of a block's score."""
        design = layer.design
        errors = np.mean(layer.left_out(residuals, None) ** 2, axis=1) * np.mean(1 - layer.leverage)
        spread = np.einsum("ij,ij,i->j", self.values, self.values, errors)
        for clusters in (way for way in (design.clusters, design.crossed) if way is not None):
            # Centring keeps a real curve, which all clusters show, from counting as their noise.
            share = np.bincount(clusters, design.root**2)[:, None] / np.sum(design.root**2)
            sums = (totals(self.values, clusters, e) for e in layer.left_out(residuals, clusters).T)
            squares = [np.sum((score - share * score.sum(axis=0)) ** 2, axis=0) for score in sums]
            spread = np.maximum(spread, np.mean(squares, axis=0))
        usual = np.bincount(self.block, self.gram.diagonal()).clip(min=RANK_TOLERANCE)
        return np.maximum(np.bincount(self.block, spread) / usual, 1.0)
