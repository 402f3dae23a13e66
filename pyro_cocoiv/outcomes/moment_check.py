"""Hold an outcome model to the moment condition.

Take from each outcome what the model says that the treatment and the controls did to it. What is
left must be uncorrelated with the instruments. A model is sharper than that condition only by
assuming more: that its errors have the family's shape, whatever the instruments are. So evidence
against any of these is a reason to fall back on the condition.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from pyro_cocoiv.findings.estimation import MomentCheck
from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.outcomes.program import Outcome, PotentialOutcomes
from pyro_cocoiv.outcomes.tracing import Sites, batches, has_rows, mapped, traced
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array

# A model is wrong with this prior probability, and then misses by about so many standard errors.
_WRONG, _MISS = 0.3, 3.0
# The gap between two efficient estimates has no variance, but is known only so well from draws.
_LEAST_VARIANCE = 0.15
# At one draw in so many, each value is ranked among so many fresh ones.
_THINNING, _REPLICATES = 6, 11
# Neyman's smooth test: a rank's line, and its curves up to the fourth degree.
_POLYNOMIALS = np.linalg.qr(np.vander(np.linspace(-1, 1, _REPLICATES + 1), 5, True))[0][:, 1:]
_CAUSES = (
    "what it leaves of the outcome is correlated with the instruments",
    "its errors vary with the instruments",
    "its family does not fit the outcome",
    "its hidden cause is not normal, and a binary treatment shows too little of its shape",
)


def moment_check(
    model: Outcome,
    rows: Observations,
    design: SamplingDesign,
    draws: Sites,
    effects: Array,
    cells: int,
) -> MomentCheck:
    """The check of these posterior ``draws``, which hold every latent, and of their ``effects``."""
    rows = replace(rows, reported=False)

    def over(read: Callable[[Any, Sites], Sites], chosen: Sites) -> dict[str, Array]:
        """Each number for every draw, and each row's values as their mean over the draws."""
        count, results = len(next(iter(chosen.values()))), dict[str, Tensor]()
        for batch in batches(chosen, cells):
            for name, own in mapped(lambda d: read(traced(model, rows, d), d), batch).items():
                if own.dim() == 1:
                    results[name] = torch.cat([results.get(name, own[:0]), own])
                else:
                    results[name] = results.get(name, 0.0) + own.sum(0) / count
        return {name: own.numpy() for name, own in results.items()}

    def variances(scores: Array) -> Array:
        return design.squares([(slice(None), scores.reshape(len(rows), -1))]).clip(min=1e-300)

    means = over(lambda trace, _: _residuals(trace, rows), draws)
    gap, left = float(means["gap"].mean()), means["left"]
    variance = float(variances(left - gap * means["treatment"])[0])
    # Hausman's variance. Draws of the rows' own latents add noise that is no sign of fitting.
    fitted = means["gap"].var() - np.sum(means["squared"] - left**2)
    share = np.clip(1 - fitted / variance, _LEAST_VARIANCE, 1)
    ranks = over(partial(_ranks, rows=rows), {k: v[::_THINNING] for k, v in draws.items()})
    varying, misfit = (
        _bayes_factor(ranks[name].sum(axis=0) / np.sqrt(variances(ranks[name])), 1.0)
        for name in ("instruments", "family")
    )
    factors = [
        _bayes_factor(gap / np.sqrt(variance), share),
        varying,
        # An error that is only added to the index may have any shape, and the effect stays right.
        misfit * bool(ranks["not_added"].any()),
        _extrapolation(model, rows, draws),
    ]
    factor = float(np.mean(factors))
    unit = float(np.sqrt(np.mean(effects**2) / np.mean(means["caused"] ** 2)))
    unit = unit if 0 < unit < np.inf else 1.0
    return MomentCheck(
        # Only evidence against the model counts, so that one that fits is left as it is.
        doubt=max(0.0, _WRONG * (factor - 1) / (_WRONG * factor + 1 - _WRONG)),
        # Of those that would do on their own, the first says the most.
        cause=_CAUSES[int(np.argmax(np.minimum(factors, _MISS / _WRONG)))],
        estimate=float(np.mean(effects) + unit * gap),
        std_error=unit * float(np.sqrt(variance)),
        unit=unit,
        restated=bool(rows.own_columns),
    )


def _bayes_factor(statistics: Any, variance: float) -> float:
    """For any one of some normal statistics having a mean that is not zero."""
    wider, squares = variance + _MISS**2, np.nan_to_num(statistics) ** 2
    log_factors = (squares * (1 / variance - 1 / wider) + np.log(variance / wider)) / 2
    return float(np.mean(np.exp(np.minimum(log_factors, 100))))


def _extrapolation(model: Outcome, rows: Observations, draws: Sites) -> float:
    """The Bayes factor for λ's curves, by Savage and Dickey, where they are an extrapolation.

    A binary treatment shows λ only as an average over each arm. Curves can then fit the table with
    a shape that is far from the true one, and take the effect with them.
    """
    if "confounding_curves" not in draws or not rows.binary_treatment or model.linear:
        return 0.0
    curves = draws["confounding_curves"].numpy() / (model.curvature * model.index_scale(rows))
    zero, spread = np.zeros(curves.shape[1]), np.cov(curves.T) + 1e-12 * np.eye(curves.shape[1])
    prior = stats.multivariate_normal.logpdf(zero, zero)
    return float(
        np.exp(min(prior - stats.multivariate_normal.logpdf(zero, curves.mean(0), spread), 100))
    )


def _residuals(trace: Any, rows: Observations) -> Sites:
    """2SLS slopes at one draw: of what the treatment ``caused``, and by row of the rest."""
    outcomes: PotentialOutcomes = trace.nodes["_RETURN"]["value"]
    treatment, weights = trace.nodes["treatment"]["value"], _slope_weights(trace, rows)
    usual = torch.tensor(0.0 if rows.binary_treatment else rows.treatment_center)
    caused = outcomes.mean(treatment) - outcomes.mean(usual)
    left = trace.nodes["outcome"]["value"] - caused - outcomes.unconfounded().mean(usual)
    left, treatment = weights * _net(torch.stack([left, treatment], -1), rows).T
    return {
        "left": left,
        "squared": left.square(),
        "treatment": treatment,
        "gap": left.sum(),
        "caused": weights @ caused,
    }


def _ranks(trace: Any, latents: Sites, rows: Observations) -> Sites:
    """Scores (n, any) of mean zero, from the ranks of the outcome and of the rows' own latents."""
    sites = (trace.nodes[name] for name in ("outcome", *latents))
    ranks = [
        _polynomials(site["value"], site["fn"])
        for site in sites
        if has_rows(site, rows) and site["mask"] is None and not site["fn"].event_shape
    ]
    treatment, outcomes = trace.nodes["treatment"]["value"], trace.nodes["_RETURN"]["value"]
    beyond = (outcomes.mean(treatment) - outcomes.index(treatment)).abs().max()
    high = rows.weights * (treatment > rows.treatment_center)
    return {
        "not_added": beyond > 1e-9 * rows.outcome_scale,
        "instruments": _slope_weights(trace, rows)[:, None]
        * torch.cat([r[:, :2] for r in ranks], -1),
        "family": torch.cat([half[:, None] * ranks[0] for half in (high, rows.weights - high)], -1),
    }


def _polynomials(value: Tensor, given: Any) -> Tensor:
    """Those (n, 4) of a value's rank among fresh draws. Ties are broken at random."""
    fresh = given.sample((_REPLICATES,))
    ties = ((fresh == value).sum(0) + 1) * torch.rand(len(value))
    return torch.tensor(_POLYNOMIALS)[(fresh < value).sum(0) + ties.long()]


def _slope_weights(trace: Any, rows: Observations) -> Tensor:
    """The weights (n,) whose product with any column is its 2SLS slope on the treatment."""
    net = _net(trace.nodes["_RETURN"]["value"].rows.instruments, rows)
    treatment, weighted = trace.nodes["treatment"]["value"], net * rows.weights[:, None]
    gram = weighted.T @ net + 1e-9 * torch.eye(net.shape[1])
    fitted = weighted @ torch.linalg.solve(gram, weighted.T @ treatment)
    return fitted / (fitted @ treatment)


def _net(columns: Tensor, rows: Observations) -> Tensor:
    """Columns (n, any) less their fit on the controls, which are orthonormal."""
    weighted = columns * rows.weights[:, None]
    return columns - weighted.mean(0) - rows.controls @ (rows.controls.T @ weighted) / len(rows)
