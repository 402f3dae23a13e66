"""The covariance of the moment, with leverage in it, and its degrees of freedom."""

from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.score import Score
from pyro_cocoiv.regression.gaussian import Layer, totals
from pyro_cocoiv.regression.linalg import RANK_TOLERANCE, Array, Indices, any_whitener, combined


@dataclass(frozen=True)
class Index:
    """One instrument for each treatment, net of the controls.

    Attributes
    ----------
    values, fitted
        ẑ (n, p), and the first stage's fit before each cluster was left out of it.
    errors
        Independent errors (any, p, 1 + p) in ẑᵀ[y, x] that come of ẑ having been fitted, each at
        one standard deviation.
    """

    values: Array
    fitted: Array
    errors: Array

    @classmethod
    def exact(cls, values: Array) -> "Index":
        """Instruments that owe nothing to the treatments' errors."""
        return cls(values, values, np.empty((0, values.shape[1], values.shape[1] + 1)))


def reaches_of(controls: Layer, z: Array) -> list[Array]:
    """For each way of clustering, z (p, n) less the controls' fit to the other clusters."""
    return [controls.left_out(z, way).T for way in controls.design.partitions]


def score_of(moments: Moments, index: Index, reaches: list[Array] | None = None) -> Score:
    """The score ẑᵀ(y − x·β) of the ``index``, given the controls of ``moments``.

    Its covariance adds up the clusters' influences, the error in the index, and the prior
    variance of what the controls' curves and the instruments' direct effects add to it. Scores of
    one index for many targets can share its ``reaches``, which are most of the work.
    """
    controls, design, z = moments.layer, moments.design, index.values
    count, net, cross = z.shape[1], moments.net, z.T @ moments.targets
    unknown = controls.prior_variance(z)
    inverse = np.asarray(np.linalg.pinv(z.T @ z + unknown), float)
    errors = net - combined(z, inverse @ cross)
    ways = zip(reaches or reaches_of(controls, z), design.partitions, strict=True)
    each = [_jackknife(reach, z, errors, inverse, way) for reach, way in ways]
    influences, sums, dofs = zip(*each, strict=True)
    covariance = (sums[0] if len(sums) == 1 else _two_way(*sums)).reshape(cross.shape * 2)
    covariance += np.einsum("kia,kjb->iajb", index.errors, index.errors)
    drift = design.drifted(z, np.column_stack([moments.outcome, moments.treatments]))
    covariance += drift.reshape(count + 1, count, count + 1, count).transpose(1, 0, 3, 2)
    contrast = np.append(1, -np.linalg.lstsq(cross[:, 1:], cross[:, 0], rcond=None)[0])
    noise = np.sum((net @ contrast) ** 2) / max(design.rows - controls.dof, 1)
    direct = z.T @ design.within(moments.direct)
    covariance[:, 0, :, 0] += noise * unknown + direct @ direct.T
    return Score(cross, covariance, np.min(dofs[:2], axis=0), z.T @ z, influences[0])


def _jackknife(
    reach: Array, z: Array, errors: Array, inverse: Array, clusters: Indices | None
) -> tuple[Array, Array, Array]:
    """The clusters' influences, the sum of their products, and its degrees of freedom.

    An influence is how far the regression of [y, x] on the instruments moves when the cluster is
    dropped and the controls are refitted (CR3). What the controls' leverage adds to the sum on
    average is divided out, and what the instruments' own leverage adds is not.
    """
    hat = np.stack([totals(combined(z, inverse), clusters, column) for column in reach], axis=1)
    scores = np.stack([totals(errors, clusters, column) for column in reach], axis=1)
    rest = (1 + RANK_TOLERANCE) * np.eye(len(inverse)) - hat
    influence = scores / rest if len(inverse) == 1 else np.linalg.solve(rest, scores)
    usual = max(np.trace(inverse @ (z.T @ z)), RANK_TOLERANCE)
    flat = influence.reshape(len(influence), -1) / np.sqrt(max(np.einsum("gii->", hat) / usual, 1))
    leverage = np.sum(hat * (inverse.T / inverse.diagonal().clip(min=1e-200)), axis=1)
    return np.asarray(influence, float), flat.T @ flat, _satterthwaite(leverage)


def _satterthwaite(leverage: Array) -> Array:
    """Bell and McCaffrey's degrees of freedom: G − 1 for even clusters, and 0 if one has it all."""
    h = leverage.clip(RANK_TOLERANCE**2, 1 - RANK_TOLERANCE)
    squares = (odds := h / (1 - h)) ** 2
    between = (squares.sum(axis=0) ** 2 - np.einsum("ij,ij->j", squares, squares)).clip(min=0)
    dof = odds.sum(axis=0) ** 2 / (squares.sum(axis=0) + between)
    return np.where(h.max(axis=0) > 1 - 1e-6, 0.0, dof.clip(min=1))


def _two_way(first: Array, second: Array, cells: Array) -> Array:
    """first + second − cells (Cameron, Gelbach and Miller 2011), but never less than first."""
    scale = np.sqrt((first + second).diagonal()).clip(min=1e-150)
    whitener = any_whitener((first + second) / np.outer(scale, scale)) / scale[:, None]
    values, vectors = np.linalg.eigh(whitener.T @ (second - cells) @ whitener)
    axes = (first + second) @ whitener @ vectors
    return first + axes * values.clip(min=0) @ axes.T
