"""Put the folds' image codes on common coordinates, and calibrate their errors out of fold.

Each fold's code has axes of its own, but all folds predict the same targets. So a direction is
known by what it does to the predictions, and the common ones are those that do the most.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import RANK_TOLERANCE, Array, Indices

_MAX_COORDINATES = 3
_CANDIDATES = 6
# In standard errors: how clearly a further coordinate must predict rows that it has not seen.
_SIGNAL = 5.0


@dataclass(frozen=True)
class FoldView:
    """What one fold's networks make of every row.

    Attributes
    ----------
    means, scales
        Of the guide, as (rows, code).
    slopes
        Of the predictions in the code, as (rows, targets, code).
    residuals
        The targets less their predictions at the mean, as (rows, targets).
    """

    means: Array
    scales: Array
    slopes: Array
    residuals: Array


@dataclass(frozen=True)
class Alignment:
    """Fold k's code has the coordinates ``(code − centers[k]) @ maps[k]``.

    ``centers`` is (folds, code) and ``maps`` (folds, code, coordinates). ``inflation``
    (coordinates,) is what the guides' scales must be multiplied by, on pictures that are new.
    """

    centers: Array
    maps: Array
    inflation: Array


def align(
    views: Sequence[FoldView], fold: Indices, design: SamplingDesign, least: int
) -> Alignment:
    """The coordinates that carry signal out of fold, or else the ``least`` leading ones.

    Each has a standard deviation of one over the rows, which are read by their own ``fold``.
    """
    own = fold, np.arange(len(fold))
    centers = np.array([design.mean(view.means) for view in views])
    codes = np.array([view.means for view in views]) - centers[:, None]
    residuals = np.array([view.residuals for view in views])[own]
    noise = np.sqrt(design.mean(residuals**2)) + RANK_TOLERANCE
    slopes = np.array([view.slopes for view in views]) / noise[:, None]
    effects = _principal_effects(slopes, [code[fold == k] for k, code in enumerate(codes)])
    maps = np.einsum("kntc,ntj->kcj", slopes, effects, optimize=True)
    values = codes @ maps

    # What is left to explain when a row is given the mean picture.
    unexplained = residuals / noise + np.einsum("ntc,nc->nt", slopes[own], codes[own])
    strength = _t_statistics(effects * values[own][:, None], unexplained, design)
    kept = np.flatnonzero(strength > _SIGNAL)[: max(_MAX_COORDINATES, least)]
    kept = kept if len(kept) >= least else np.arange(len(strength))[:least]

    # The folds that trained on a picture read it better, so the gap to them measures its error.
    gaps = values[own] - (values.sum(axis=0) - values[own]) / (len(views) - 1)
    variances = (np.array([view.scales for view in views]) ** 2 @ maps**2)[own]
    inflation = np.sqrt(design.mean(gaps**2) / (design.mean(variances) + 1e-300)).clip(min=1)
    spread = values[own].std(axis=0)
    maps /= np.where(spread > 0, spread, 1)
    return Alignment(centers, maps[..., kept], inflation[kept])


def _principal_effects(slopes: Array, codes: Sequence[Array]) -> Array:
    """Orthonormal patterns (rows, targets, any) along which new pictures move the predictions."""
    moved = []
    for own, code in zip(slopes, codes, strict=True):
        variances, axes = np.linalg.eigh(code.T @ code / len(code))
        moved.append(own.reshape(-1, len(axes)) @ axes * np.sqrt(variances.clip(min=0)))
    patterns, sizes, _ = np.linalg.svd(np.hstack(moved), full_matrices=False)
    patterns = patterns[:, : np.clip(np.sum(sizes > 1e-3 * sizes[0]), 1, _CANDIDATES)]
    patterns *= np.where(patterns.sum(axis=0) < 0, -1, 1)
    return patterns.reshape(*slopes.shape[1:3], -1)


def _t_statistics(terms: Array, targets: Array, design: SamplingDesign) -> Array:
    """Of the coefficients in a regression of ``targets`` (rows, t) on ``terms`` (rows, t, any)."""
    terms, targets = terms * design.root[:, None, None], targets * design.root[:, None]
    inverse = np.linalg.pinv(np.einsum("ntj,ntk->jk", terms, terms))
    coefficients = inverse @ np.einsum("ntj,nt->j", terms, targets)
    scores = np.einsum("ntj,nt->nj", terms, targets - terms @ coefficients) @ inverse
    return coefficients / np.sqrt(design.squares([(slice(None), scores)]) + 1e-300)
