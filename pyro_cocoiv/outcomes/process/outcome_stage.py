"""Fit h and λ together, with the error of the first stage carried along."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch

from pyro_cocoiv.outcomes.process.basis import Basis, saved_axis
from pyro_cocoiv.outcomes.process.first_stage import TreatmentFit, with_terms
from pyro_cocoiv.outcomes.process.focus import with_focus
from pyro_cocoiv.outcomes.process.kernel import Kernel
from pyro_cocoiv.outcomes.process.lines import Lines
from pyro_cocoiv.outcomes.process.program import GaussianProcess, Process
from pyro_cocoiv.outcomes.process.ridge import with_ridge
from pyro_cocoiv.outcomes.process.rounds import Fitter, Round, settled
from pyro_cocoiv.outcomes.process.summand import Summand
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.gaussian import totals
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side

_TREATMENT_WAVES, _PROPENSITY_WAVES = 160, 8
_BUDGET, _HIDDEN_BUDGET = 350, 120
_STEP = 1e-4
# If curves cut the noise by this factor, they are also tried with no products.
_DWARFED = 4.0
# In log evidence, for each number of an axis that is fitted and not integrated over.
_COST = 2.0


def outcome_stage(
    model: GaussianProcess, first: TreatmentFit, groups: list[Indices], device: torch.device
) -> Round:
    """The regression whose parts are h and λ. ``groups`` are the controls of each axis."""
    rows, design = first.rows, first.context.design
    assert rows.outcome is not None
    processes = {"response": _response(first, groups), "confounding": first.confounding}
    parts = [
        Summand.of(Lines.of(model, name, rows, process.inputs[:, 0]), rows, process)
        for name, process in processes.items()
    ]
    rounds = _Schedule(Fitter(rows, rows.outcome.numpy(), device), first.errors, first.heaps)
    straight = rounds.fitter(parts, design)
    fit = rounds.next(straight, design, products=("response",))
    if groups and fit.noise.scale < straight.noise.scale / _DWARFED:
        # Until a curve this large is fitted, products stand in for it, and then never let go.
        alone = settled(straight, rounds.additive)
        fit = min(fit, alone, key=lambda own: own.noise.scale)
    design = first.context.by_precision(first.context.variance(fit.residuals))
    fit = settled(fit, lambda last: rounds.next(last, design))
    fit = rounds.ridged(fit)
    fit = rounds.better(fit, with_focus(fit), 0.5)
    for number, part in enumerate(fit.parts):
        part.require_sum(rows, fit.mean[fit.span(number)])
    return fit


@dataclass(frozen=True)
class _Schedule:
    """``errors`` (n, any) make up the hidden cause's own error, and ``heaps`` are nuisances."""

    fitter: Fitter
    errors: Array
    heaps: Array

    def next(
        self,
        last: Round,
        design: SamplingDesign,
        response: Summand | None = None,
        products: Collection[str] = ("response", "confounding"),
    ) -> Round:
        """Choose the features again and refit, from the last h or from another.

        ``products`` names the functions that may have them.
        """
        rows, (latest, confounding) = self.fitter.rows, last.parts
        parts = [
            with_terms(
                response or latest,
                rows,
                last,
                _BUDGET,
                products="response" in products,
                slopes=True,
            ),
            with_terms(
                confounding,
                rows,
                last,
                _HIDDEN_BUDGET,
                products="confounding" in products,
                moving=True,
            ),
        ]
        return self.fitter(parts, design, last, self._nuisance(last))

    def additive(self, last: Round) -> Round:
        """A round with curves alone. What they have yet to fit must not pass for uneven noise."""
        even = replace(last, noise=replace(last.noise, design_effect=1.0))
        return self.next(even, last.design, products=())

    def ridged(self, plain: Round) -> Round:
        """The fit with a curve along a sum of the columns, if that has the greater evidence."""
        best = plain
        for _ in range(3):
            response = with_ridge(best.parts[0], best.mean[best.span(0)], best is not plain)
            if response is None:
                break
            count = len(response.process.kernel.basis.axes[-1].columns) * (best is plain)
            best, last = self.better(best, response, count), best
            if best is last:
                break
        return best

    def better(self, fit: Round, response: Summand | None, fitted: float) -> Round:
        """The fit or one with another h, whose axes have so many more ``fitted`` numbers."""
        if response is None:
            return fit
        # The evidence is comparable only under the same assumptions about the noise.
        other = self.next(replace(fit, noise=fit.assumed), fit.design, response)
        return other if other.log_evidence() > fit.log_evidence() + _COST * fitted else fit

    def _nuisance(self, last: Round) -> Array:
        """The heaps, λ linearised in the hidden cause's error, and its mean in each cluster."""
        rows, confounding, design = self.fitter.rows, last.parts[1], last.design
        hidden, weights = confounding.process.inputs[:, 0], last.mean[last.span(1)]
        low, high = (confounding.value(rows, weights, hidden + step) for step in (-_STEP, _STEP))
        through_rows = self.errors * ((high - low) / (2 * _STEP))[:, None]
        if design.clusters is None:
            return side_by_side([self.heaps, through_rows], design.rows)
        # A cluster's shock may confound more or less than a row's own does (Mundlak 1978).
        sums = totals(np.column_stack([self.errors, hidden]), design.clusters)
        means = rows.outcome_scale * (sums / np.bincount(design.clusters)[:, None])[design.clusters]
        weight = last.mean[-1] if len(last.mean) > last.span(1).stop else 0.0
        through_rows += weight * means[:, :-1]
        return side_by_side([self.heaps, through_rows, means[:, -1]], design.rows)


def _response(first: TreatmentFit, groups: list[Indices]) -> Process:
    """h's process. Its last axis is what the controls predict of the treatment.

    People often choose a treatment by what it does for them, so the effect tends to follow that
    prediction (Hahn, Murray and Carvalho 2020).
    """
    rows = first.rows
    inputs = side_by_side([np.asarray(rows.treatment), rows.controls.numpy()], len(rows))
    controls = first.regression.parts[0].process.kernel.basis.axes[1 : 1 + len(groups)]
    basis = Basis((saved_axis(inputs, np.zeros(1, np.intp), _TREATMENT_WAVES), *controls))
    if groups:
        basis = replace(basis, propensity=first.propensity(len(groups)))
        axis = saved_axis(basis.extended(inputs), np.array([inputs.shape[1]]), _PROPENSITY_WAVES)
        basis = replace(basis, axes=(*basis.axes, axis))
    start = {"relevance": torch.full((2,), 0.5)}
    return Process(Kernel(basis, len(rows), values=start), inputs)
