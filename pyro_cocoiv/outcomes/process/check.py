"""Hold the fitted response to the moment condition E[y − h | instruments, controls] = 0.

The control function tells h from λ by the shape of the hidden cause. If it fails, h may be off by
a discrepancy δ that is as large as its own curves, or as those that λ was given. The instruments
see part of δ. They weigh the two cases and correct what they see, and the rest widens the band.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special

from pyro_cocoiv.outcomes.observations import on_host
from pyro_cocoiv.outcomes.process.basis import joined
from pyro_cocoiv.outcomes.process.first_stage import TreatmentFit
from pyro_cocoiv.outcomes.process.program import ProcessRows
from pyro_cocoiv.outcomes.process.rounds import Round
from pyro_cocoiv.outcomes.process.summand import Summand
from pyro_cocoiv.outcomes.program import Function
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.intervals import LEVEL, normal_point
from pyro_cocoiv.regression.linalg import Array, Mask, combined, side_by_side

# The prior probability that the control function fails.
_FAILS = 0.3
# λ's products have fitted scales, so their log Bayes factor is about this even by chance.
_BY_CHANCE = 6.0
# Any curve or product of the controls may be this share of the outcome, to make up for a change.
_ROOM = 0.3
# An instrument that would see under this share of a standard error of δ only adds bias.
_FAINT = 0.1
_NODES = 16


@dataclass(frozen=True)
class Checked:
    """The posterior of h's weights.

    Attributes
    ----------
    mean, root
        Their mean, and a root (weights, any) of their covariance.
    tilt
        The weights of the treatment less what the controls predict of it.
    slope
        What the weights are multiplied by to give h's slope, as the instruments weigh the rows.
    doubt
        The probability that the control function fails.
    """

    mean: Array
    root: Array
    tilt: Array
    slope: Array
    doubt: float


def checked(
    fit: Round, first: TreatmentFit, design: SamplingDesign, baseline: Array, moved: Array
) -> Checked:
    """The posterior of the first part of ``fit``, given the moment condition.

    ``baseline`` (n,) is what the controls predict of the treatment, and ``moved`` (n,) is what the
    instruments add to that, from a first stage that left each row out.
    """
    response, rows, own = fit.parts[0], first.rows, fit.span(0)
    features = joined(map(design.within, response.features), design.rows, response.size)
    residuals = design.within(np.asarray(rows.outcome) - response.offset) - features @ fit.mean[own]
    noise = max(residuals.std(), fit.noise.scale) * np.sqrt(fit.noise.design_effect)
    ridge = _Ridge(features, _room(fit, rows), noise)
    blocks, index = _shifts(response, rows, baseline, moved), design.within(moved)
    shifts = joined(map(design.within, blocks), design.rows, response.size)
    moves = np.einsum("ij,ij->j", shifts, shifts) > 1e-18 * ridge.gram.diagonal()

    net = design.within(np.asarray(rows.treatment) - baseline)
    straight = np.arange(len(moves)) < response.lines.size
    tilt = ridge.weights(~moves | straight, net @ features, 0.01)
    tilt *= net @ features @ tilt / max(np.sum((features @ tilt) ** 2), 1e-300)
    slope = index @ features / (index @ features @ tilt or 1.0)

    # δ leaves the fit to the controls as it is, and the slope to the confidence set.
    sizes, curves = _discrepancy(fit, first, design, ridge, moves)
    delta = np.column_stack([np.diag(sizes)[:, moves], curves])
    instruments = side_by_side([shifts[:, moves] * sizes[moves], shifts @ curves], design.rows)
    instruments -= np.outer(index @ instruments / (index @ index or 1.0), index).T
    still, cross = features[:, ~moves], np.zeros(delta.shape)
    cross[~moves] = still.T @ instruments
    instruments -= combined(still, ridge.weights(~moves, cross)[~moves])
    delta -= ridge.weights(~moves, ridge.gram @ delta)
    delta -= np.outer(tilt, slope @ delta)

    log_factor, shift, spread = _given_moments(design, instruments, ridge, delta, residuals)
    by_moments = special.expit(log_factor + special.logit(_FAILS))
    doubt = 1 - (1 - by_moments) * special.expit(_BY_CHANCE - _products_factor(fit))
    # Like the mixture's median, the estimate stays with the narrow case while that is likelier.
    share = max(0.0, 2 * by_moments - 1)
    # This much of the wide case's spread takes a band as far as the mixture's own would reach.
    reach = special.ndtri(1 - (1 - LEVEL) / 2 / max(doubt, 1 - LEVEL)) / normal_point(LEVEL)
    wider = reach * delta @ np.column_stack([spread, (1 - share) * shift])
    root = np.asarray(np.linalg.qr(np.hstack([fit.spread[own], wider]).T, mode="r"), float).T
    return Checked(fit.mean[own] + share * delta @ shift, root, tilt, slope, float(doubt))


def _discrepancy(
    fit: Round, first: TreatmentFit, design: SamplingDesign, ridge: "_Ridge", moves: Mask
) -> tuple[Array, Array]:
    """δ's prior: each weight's deviation, and one more direction (weights,).

    That is half of the curves that the treatment ``moves``, which are expected to go if the
    control function fails.
    """
    (response, confounding), own, hidden = fit.parts, fit.span(0), fit.span(1)
    weights = fit.mean[hidden] * (np.arange(confounding.size) >= confounding.lines.size)
    heaped = first.heaps @ fit.mean[hidden.stop : hidden.stop + first.heaps.shape[1]]
    confounded = confounding.weighted(weights) + heaped
    straight = np.arange(response.size) < response.lines.size
    simple = np.append(straight[straight], response.process.kernel.basis.terms[:, 2] == 0)
    # The simplest h that could stand in for all the confounding but its line.
    swapped = ridge.weights(simple, design.within(confounded) @ ridge.features)
    sizes = np.hypot(np.where(fit.learned[own], fit.scales[own], fit.mean[own]), swapped)
    return sizes, fit.mean[own] * moves * ~straight / 2


class _Ridge:
    """Regressions on some of the ``features`` (n, any), whose weights have these ``scales``."""

    def __init__(self, features: Array, scales: Array, noise: float) -> None:
        self.features, self.gram, self.scales = features, features.T @ features, scales / noise

    def weights(self, used: Mask, cross: Array, noise: float = 1.0) -> Array:
        """Every feature's weights, which are zero but for those ``used``.

        ``cross`` (features, ...) holds the features' products with the targets.
        """
        scales, weights = self.scales[used] / noise, np.zeros_like(cross)
        precision = self.gram[np.ix_(used, used)] * np.outer(scales, scales)
        precision += np.diag(1 + 1e-10 * precision.diagonal())
        weights[used] = (np.linalg.solve(precision, (cross[used].T * scales).T).T * scales).T
        return weights


def _room(fit: Round, rows: ProcessRows) -> Array:
    response = fit.parts[0]
    generic = np.append(np.zeros(response.lines.size), response.process.kernel.generic_scales)
    return np.hypot(fit.scales[fit.span(0)], _ROOM * rows.outcome_scale * generic)


def _shifts(response: Summand, rows: ProcessRows, baseline: Array, moved: Array) -> Iterator[Array]:
    """How far the instruments move each feature's mean given the controls, in blocks (n, any).

    These would be the best instruments if the first stage were additive. They are valid anyway.
    """
    process, basis = response.process, response.process.kernel.basis
    x, starts = process.inputs[:, 0], (baseline + moved, baseline)
    sides = [(start, _nodes(x - start, _NODES)) for start in starts]

    def contrast(function: Function) -> torch.Tensor:
        given, without = (
            sum(function(on_host((start + node).clip(x.min(), x.max()))) for node in nodes)
            for start, nodes in sides
        )
        return torch.as_tensor(given - without) / _NODES

    yield response.lines.columns(rows, contrast)[1]
    each = (basis.blocks(process.factors_at(at, _nodes(x - at, 3 * _NODES))) for at in starts)
    yield from map(np.subtract, *each)


def _nodes(values: Array, count: int) -> Array:
    return np.quantile(values, (np.arange(count) + 0.5) / count)


def _given_moments(
    design: SamplingDesign, instruments: Array, ridge: _Ridge, delta: Array, residuals: Array
) -> tuple[float, Array, Array]:
    """The log Bayes factor for δ, and its mean and root, in standard normal coordinates.

    ``delta`` (weights, any) is what each coordinate adds to h. The last has a prior mean of −1.
    """
    # Under another h the residuals would be larger, and weak instruments must allow for that.
    unknown, noise = np.sum(ridge.gram @ delta * delta) / design.rows, np.mean(residuals**2)
    sizes, axes = np.linalg.eigh(instruments.T @ instruments)
    seen = sizes > _FAINT * (noise + unknown)
    instruments = instruments @ (axes[:, seen] / np.sqrt(sizes[seen]))
    prior, count = -np.eye(delta.shape[1])[-1], delta.shape[1]
    if not seen.any():
        return 0.0, prior, np.eye(count)
    sizes, axes = np.linalg.eigh(design.outer([(slice(None), instruments * residuals[:, None])]))
    instruments = instruments @ (axes / np.sqrt(np.maximum(sizes, noise) + unknown))
    loadings, moments = instruments.T @ ridge.features @ delta, instruments.T @ residuals
    lower = np.linalg.cholesky(loadings.T @ loadings + np.eye(count))
    root, gap = np.linalg.inv(lower).T, moments - loadings @ prior
    explained = root.T @ (loadings.T @ gap)
    log_factor = (moments @ moments - gap @ gap + explained @ explained) / 2
    return float(log_factor - np.log(lower.diagonal()).sum()), prior + root @ explained, root


def _products_factor(fit: Round) -> float:
    """The log Bayes factor for λ's products, which the classical control function lacks."""
    confounding, products = fit.parts[1], np.zeros(len(fit.mean), bool)
    terms = confounding.process.kernel.basis.terms
    products[fit.span(1)][confounding.lines.size :] = terms[:, 1] > 0
    return fit.log_evidence() - fit.log_evidence(products)
