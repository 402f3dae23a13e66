"""Find the place, if there is one, where the response changes much faster than elsewhere.

A stationary process must be as rough everywhere as it is at a step. With its waves drawn towards
the step, it can be smooth.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.outcomes.process.rounds import Round
from pyro_cocoiv.outcomes.process.summand import Summand
from pyro_cocoiv.regression.linalg import Array

_BINS, _PLACES, _WAVES = 200, 50, 24
# In standard deviations of the axis.
_WIDTHS = (0.05, 0.2)
# The search scores each focus under the best of these spectra: decays, and sizes against the noise.
_DECAYS, _SIZES = (1.0, 1.5, 2.5, 4.0), np.geomspace(0.1, 100, 7)
# The gain in log evidence that makes a focus worth a round of fitting.
_PROMISING = 2.0


def with_focus(fit: Round) -> Summand | None:
    """The response with a focus on its largest curve in the treatment, or None if none helps."""
    response = fit.parts[0]
    process, weights = response.process, fit.mean[fit.span(0)][response.lines.size :]
    basis, curves = process.kernel.basis, {}
    pieces = basis.pieces[basis.terms]
    for j in (j for j, axis in enumerate(basis.axes) if axis.pull and axis.waves > _WAVES):
        own = (pieces[:, 0] == 2 * j + 1) & (pieces[:, 1] == basis.constant)
        curves[j] = weights[own] @ process.factors[basis.terms[own, 0]]
    if not curves or len(process.inputs) < _BINS * MIN_POOLED_ROWS // 2:
        return None
    j = max(curves, key=lambda j: curves[j].std())
    axis, shares = basis.axes[j], fit.design.root**2
    line = axis.line(process.inputs)[0]
    edges = np.quantile(line, np.linspace(0, 1, min(_BINS, len(line) // MIN_POOLED_ROWS))[1:-1])
    bins = np.unique(np.searchsorted(edges, line), return_inverse=True)[1]
    sizes = np.bincount(bins, shares)
    places, means = (
        np.bincount(bins, shares * v) / sizes for v in (line, curves[j] + fit.residuals)
    )
    precision = sizes / (fit.residuals.var() * fit.noise.design_effect + fit.noise.scale**2 * 1e-6)
    # A saved fit keeps the place, so it is the mean of several rows.
    pooled = places[np.bincount(bins) >= MIN_POOLED_ROWS][1 : -1 : len(places) // _PLACES + 1]
    options = [tuple(axis.focus), *product(pooled, _WIDTHS)]
    gains = [_evidence(places, means, precision, fit.noise.scale, *focus) for focus in options]
    if max(gains) < gains[0] + _PROMISING:
        return None
    place, width = options[np.argmax(gains)]
    focused = axis.focused(line, place, width, MIN_POOLED_ROWS)
    axes = (*basis.axes[:j], focused, *basis.axes[j + 1 :])
    kernel = replace(process.kernel, basis=replace(basis, axes=axes))
    return replace(response, process=process.but(kernel=kernel))


def _evidence(
    line: Array, means: Array, precision: Array, noise: float, place: float, width: float
) -> float:
    """The marginal likelihood of the bins' ``means``, beyond a line, for one focus."""
    warped, orders = np.arcsinh((line - place) / width), np.arange(1, _WAVES + 1)
    angles = np.pi * (0.2 + (warped - warped.min()) / np.ptp(warped)) / 1.4
    columns = np.sqrt(precision)[:, None] * np.column_stack(
        [np.ones(len(line)), line, np.cos(np.outer(angles, orders)), means]
    )
    flat = np.linalg.qr(columns[:, :2])[0]
    net = columns[:, 2:] - flat @ (flat.T @ columns[:, 2:])
    gram, best = net.T @ net, -np.inf
    for decay in _DECAYS:
        scales = noise * orders**-decay
        sizes, axes = np.linalg.eigh(gram[:-1, :-1] * np.outer(scales, scales))
        seen, variances = (scales * gram[:-1, -1]) @ axes, _SIZES[:, None] ** 2
        spread = 1 + variances * sizes.clip(min=0)
        best = max(best, np.max(np.sum(variances * seen**2 / spread - np.log(spread), axis=1)) / 2)
    return float(best)
