"""The instruments' strength, and whether the treatments needed instruments at all."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.score import MAX_F
from pyro_cocoiv.regression.linalg import quadratic_form

# Montiel Olea and Pflueger's 5% critical value for a bias of 10% of the worst case.
WEAK_F = 23.1
# Past this leverage a row's residual shows next to none of its noise.
_ALL_BUT_EXACT = 0.99


@dataclass(frozen=True)
class ChiSquaredTest:
    """A test statistic, its degrees of freedom and its p-value."""

    statistic: float
    dof: int
    p_value: float


def effective_f(stage: FirstStage, treatment: int = 0) -> float:
    """Montiel Olea and Pflueger's F = ‖zᵀx‖² / tr Var(zᵀx). With one instrument, the robust F.

    With several treatments it is conditional, as Sanderson and Windmeijer's is: x is what 2SLS
    on the other treatments leaves of this one.
    """
    moments, design, fitted = stage.moments, stage.moments.design, stage.fitted
    explained = fitted.T @ moments.targets[:, 1:]
    others, contrast = np.arange(len(explained)) != treatment, np.ones((len(explained), 1))
    given = explained[np.ix_(others, others)], explained[others, treatment]
    contrast[others, 0] = -np.linalg.lstsq(*given, rcond=None)[0]
    noise, net = stage.errors @ contrast, moments.net[:, 1:] @ contrast
    traces = []
    for clusters in design.partitions if stage.units is design.clusters else [None]:
        # A direction that one cluster's rows fit exactly leaves no residual to show its noise.
        errors = noise + stage.layer.left_out(0 * noise, clusters, net)
        errors = np.where(stage.layer.leverage[:, None] > _ALL_BUT_EXACT, net, errors)
        traces.append(float(np.sum(errors * stage.self_fit(errors, clusters))))
    first, second, cells = (*traces, 0.0, 0.0)[:3]
    variance = first + second - cells * (first + second > cells)
    count = stage.layer.dof - moments.layer.dof
    variance *= design.small_sample(max(1, moments.dof + len(explained) - round(count)))
    if design.drift is not None:
        variance += np.trace(design.drifted(stage.layer.bases[-1], moments.treatments @ contrast))
    variance *= 1 - (len(explained) - 1) / max(count, len(explained))
    signal = (contrast.T @ explained @ contrast).item()
    return float(min(MAX_F, signal / max(variance, 1e-300)))


def endogeneity(moments: Moments) -> ChiSquaredTest:
    """Do OLS and 2SLS differ? Durbin, Wu and Hausman's test, in Wooldridge's robust form.

    It is the Wald test of ρ = 0 in y = x·β + v·ρ + e, where v (n, p) is the first stage's residual.
    """
    x, y, noise = moments.x, moments.y, moments.x - moments.fitted
    count, inverse = x.shape[1], np.linalg.inv(x.T @ x)
    added = noise - x @ (inverse @ (x.T @ noise))
    if np.linalg.eigvals(inverse @ (added.T @ added)).real.min() <= 1e-12:
        return ChiSquaredTest(0.0, count, 1.0)
    weights = added @ np.linalg.inv(added.T @ added)
    slopes = y @ weights
    residuals = y - x @ (inverse @ (x.T @ y)) - added @ slopes
    covariance = moments.covariance(weights * residuals[:, None])
    covariance *= moments.dof / max(1, moments.dof - count)
    # ρ is (vᵀv)⁻¹·xᵀx times the gap between the two estimates.
    stretch = np.linalg.solve(noise.T @ noise, x.T @ x)
    covariance += stretch @ moments.drift_covariance(moments.slopes) @ stretch.T
    statistic = float(quadratic_form(slopes, covariance))
    p_value = special.fdtrc(count, moments.design.units - 1, max(statistic, 0) / count)
    return ChiSquaredTest(statistic, count, float(p_value))
