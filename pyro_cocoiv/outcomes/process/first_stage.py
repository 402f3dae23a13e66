"""Fit g, and turn its residual into a hidden cause whose functions are centred given z and w."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import special, stats

from pyro_cocoiv.outcomes.distributions import Interpolated
from pyro_cocoiv.outcomes.observations import on_host
from pyro_cocoiv.outcomes.process.basis import Basis, Expansion, joined, saved_axis
from pyro_cocoiv.outcomes.process.context import Context
from pyro_cocoiv.outcomes.process.kernel import Kernel
from pyro_cocoiv.outcomes.process.lines import Lines
from pyro_cocoiv.outcomes.process.program import GaussianProcess, Process, ProcessRows
from pyro_cocoiv.outcomes.process.rounds import Fitter, Round, settled
from pyro_cocoiv.outcomes.process.selection import refined
from pyro_cocoiv.outcomes.process.summand import Summand
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import (
    Array,
    Indices,
    combined,
    principal_axes,
    products,
    side_by_side,
    standardized,
)
from pyro_cocoiv.regression.waves import Axis

# An axis has so many waves, or its share of all of them.
_WAVES, ALL_WAVES = 48, 600
_BUDGET = 230
_HIDDEN_WAVES, _CONTEXT_WAVES = 16, 6
# λ's products start this much fainter than h's, in log scale: most confounding is additive.
_LEAN = -2.0
# Other hidden causes are tried if the residual's dependence on z and w is a χ² of over this.
_DEPENDENT, _MANY_VALUES = 20, 20
# The most values that count as heaps, and the share of the rows that each must hold.
_HEAPS, _HEAPED = 3, 0.05
_ERRORS, _EXACT, _NEGLIGIBLE = 120, 1e-4, 0.05


@dataclass(frozen=True)
class TreatmentFit:
    """The fitted g, and what it hands to the outcome's regression.

    Attributes
    ----------
    rows
        With the ``scores``, the ``spread`` and the instruments that g was fitted on.
    confounding
        λ's process, whose argument is the hidden cause.
    dependence
        A χ² for how much that cause's distribution moves with the instruments and the controls.
    """

    rows: ProcessRows
    regression: Round
    confounding: Process
    context: Context
    dependence: float

    @property
    def errors(self) -> Array:
        """Columns (n, any) that make up the hidden cause's error, with standard normal weights."""
        fit, design = self.regression, self.regression.design
        (part,), scale = fit.parts, _per_residual(fit, self.rows)[:, None]
        blocks = (design.demeaned(block) * scale for block in part.features)
        errors = combined(joined(blocks, design.rows, part.size), fit.spread)
        sizes, axes = np.linalg.eigh(errors.T @ errors)
        return combined(errors, axes[:, sizes > 1e-3][:, -(part.lines.size + _ERRORS) :])

    @cached_property
    def heaps(self) -> Array:
        """Columns (n, any) for the confounding at the treatment's commonest values.

        At a floor, a ceiling or a round number, the treatment hides its error. Whatever sets those
        rows apart would otherwise pass for a step in the response.
        """
        x, index = np.asarray(self.rows.treatment), self.confounding.inputs[:, -1]
        values, counts = np.unique(x, return_counts=True)
        common = np.argsort(-counts, kind="stable")[: _HEAPS * (len(values) > 2)]
        flags = standardized(
            1.0 * (x[:, None] == values[common[counts[common] > _HEAPED * len(x)]])
        )
        if not flags.size:
            return flags
        surprises = flags - self.context.fit(self.context.smoother(flags), flags)
        return self.rows.outcome_scale * products(
            surprises, np.vander(np.tanh(standardized(index[:, None])[:, 0] / 2), 3)
        )

    def propensity(self, axes: int) -> Expansion:
        """The part of g that reads the controls alone, which have so many ``axes``."""
        (part,), mean, controls = self.regression.parts, self.regression.mean, self.rows.controls
        basis, kept = part.process.kernel.basis.among(range(1, 1 + axes))
        weights = mean[part.lines.size :][kept]
        # Most weights are all but zero, and each would cost a pass over every new row.
        size = np.abs(weights) * np.sqrt(basis.variances[basis.terms].prod(axis=1))
        large = size > _NEGLIGIBLE * self.regression.noise.scale / np.sqrt(len(controls))
        basis, weights = replace(basis, terms=basis.terms[large]).trimmed(), weights[large]
        # Found by regression, since a subclass's sites may be any.
        given = side_by_side([controls.numpy(), self.rows.instruments.numpy()], len(controls))
        line = part.columns @ mean[: part.lines.size]
        gram = given.T @ given + 1e-6 * len(given) * np.eye(given.shape[1])
        slopes = np.linalg.solve(gram, given.T @ (line - line.mean()))[: controls.shape[1]]
        return Expansion(np.append(0.0, slopes), basis, weights)


def first_stage(
    model: GaussianProcess,
    rows: ProcessRows,
    groups: list[Indices],
    design: SamplingDesign,
    device: torch.device,
) -> TreatmentFit:
    """g, and the hidden cause that is most nearly independent of the instruments and controls.

    That is the residual, or the residual over its fitted spread, or that of the treatment's normal
    scores. Each is the treatment's conditional rank (Imbens and Newey 2009) if its model is right.
    ``groups`` are the controls that make up each axis.
    """
    assert rows.treatment is not None
    plain, x = _fitted(model, rows, groups, design, device), rows.treatment.numpy()
    values, counts = np.unique(x, return_counts=True)
    if plain.dependence < _DEPENDENT or len(values) < _MANY_VALUES:
        return plain
    ranks = special.ndtri((np.cumsum(counts) - counts / 2) / len(x))
    points = np.stack([values, rows.treatment_center + rows.treatment_scale * ranks])
    scores = Interpolated(on_host(points))
    instruments = special.ndtri((stats.rankdata(rows.instruments, axis=0) - 0.5) / len(x))
    scored = replace(rows, scores=scores, instruments=on_host(instruments))
    others = [_fitted(model, scored, groups, design, device)]
    if (variance := plain.context.variance(plain.regression.residuals)) is not None:
        uneven, last = replace(rows, spread=on_host(np.sqrt(variance))), plain.regression
        fit = Fitter(uneven, x, device)(last.parts, plain.context.by_precision(variance), last)
        others.append(_with_hidden_cause(uneven, fit, design))
    best = min(others, key=lambda other: other.dependence)
    return best if best.dependence < plain.dependence / 3 else plain


def _fitted(
    model: GaussianProcess,
    rows: ProcessRows,
    groups: list[Indices],
    design: SamplingDesign,
    device: torch.device,
) -> TreatmentFit:
    z, w = rows.instruments.numpy(), rows.controls.numpy()
    inputs = side_by_side([z[:, :1], w, z[:, 1:]], len(rows))
    others = 1 + w.shape[1] + np.arange(z.shape[1] - 1)[:, None]
    columns = [np.zeros(1, np.intp), *(group + 1 for group in groups), *others]
    axes = tuple(saved_axis(inputs, own, min(_WAVES, ALL_WAVES // len(columns))) for own in columns)
    target: Array = np.asarray(
        rows.treatment if rows.scores is None else rows.scores(rows.treatment)
    )
    lines = Lines.of(model, "first_stage", rows, inputs[:, 0])
    part = Summand.of(lines, rows, Process(Kernel(Basis(axes), len(rows)), inputs))
    fitter = Fitter(rows, target, device)
    fit = settled(
        fitter([part], design),
        lambda last: fitter([with_terms(last.parts[0], rows, last, _BUDGET)], design, last),
    )
    fit.parts[0].require_sum(rows, fit.mean)
    return _with_hidden_cause(rows, fit, design)


def _with_hidden_cause(rows: ProcessRows, fit: Round, design: SamplingDesign) -> TreatmentFit:
    """λ's process reads the hidden cause, then g's own inputs, and then g."""
    (part,), hidden = fit.parts, fit.residuals * _per_residual(fit, rows)
    index = part.weighted(fit.mean)
    inputs = side_by_side([hidden, part.process.inputs, index], len(rows))
    columns = [axis.columns + 1 for axis in part.process.kernel.basis.axes]
    columns.append(np.array([inputs.shape[1] - 1]))
    axes = tuple(Axis.of(inputs, own, _CONTEXT_WAVES) for own in columns)
    basis = Basis((Axis.of(inputs, np.zeros(1, np.intp), _HIDDEN_WAVES), *axes))
    context, own = Context.of(basis, inputs, design), basis.axes[0].factors(inputs).T
    # The longest waves tell whether the residual's shape moves, and then all are centred alike.
    longest = standardized(own[:, 1:6])
    longest = longest @ principal_axes(longest.T @ longest / len(rows))[:, :3]
    smoother = context.smoother(longest)
    centers = context.fit(smoother, own).T * (np.arange(own.shape[1]) > 0)[:, None]
    dependence = float(np.sum(longest * context.fit(smoother, longest)))
    confounding = Process(Kernel(basis, len(rows), _LEAN), inputs, centers=centers)
    return TreatmentFit(rows, fit, confounding, context, dependence)


def with_terms(
    part: Summand, rows: ProcessRows, last: Round, budget: int, **rules: bool
) -> Summand:
    """A part with its features chosen again. A function that has dropped its process gets none."""
    process = part.process
    kernel = refined(process.kernel, process.factors, last.errors, budget, **rules)
    chosen = replace(part, process=process.but(kernel=kernel))
    return chosen if sum(map(len, chosen.scales(rows))) == chosen.size else part


def _per_residual(fit: Round, rows: ProcessRows) -> Array:
    """What standardises each row's residual. If g leaves only rounding, nothing is hidden."""
    spread = np.ones(len(rows)) if rows.spread is None else rows.spread.numpy()
    scale = float(np.std(fit.residuals / spread))
    return 1 / (scale * spread) if scale > _EXACT * rows.treatment_scale else 0 * spread
