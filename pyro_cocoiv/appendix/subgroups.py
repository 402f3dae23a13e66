"""The effect in each group of rows, from the instruments that the whole table gave."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from pyro_cocoiv.data.limits import MIN_CLUSTERS, MIN_ROWS
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.instruments import Using
from pyro_cocoiv.effects.setup import complete_positions
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.confidence import Confidence
from pyro_cocoiv.estimators.diagnostics import Moments
from pyro_cocoiv.estimators.intervals import hull
from pyro_cocoiv.estimators.linear import two_stage_least_squares
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.regression.absorbing import singletons
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Indices

_COLUMNS = ["estimate", "lower", "upper", "std_error", "p_value", "first_stage_f", "method", "rows"]
# Degrees of freedom that a group must have left for its errors.
_SPARE = 10


@dataclass(frozen=True)
class _Group:
    """Some rows, their own problem, and the confidence set that suits it."""

    rows: Indices
    problem: Problem
    confidence: Confidence


def effects_by(analysis: Checked, groups: Indices, labels: pd.Index, using: Using) -> pd.DataFrame:
    """2SLS in each group, with its own controls and fixed effects, and a test of equality.

    Any bend stays in the outcome, since effects that differ between groups can pass for one.
    """
    assessment, unit = analysis.assessment(using), analysis.study.schema.effect_unit
    fixed, whole = assessment.setup.confidence, assessment.response.problem
    whole = replace(whole, outcome=assessment.study.y)
    groups = groups[complete_positions(analysis.study)] if using == "linear" else groups
    found = [_group(np.flatnonzero(groups == k), whole, fixed) for k in range(len(labels))]
    drift = whole.drift_variance(whole.slope) * np.mean(whole.moved**2)
    rows = []
    for own, count in zip(found, np.bincount(groups, minlength=len(labels)), strict=True):
        if own is None:
            rows.append([np.nan, -np.inf, np.inf, np.nan, np.nan, np.nan, "no estimate", count])
            continue
        confidence, problem = own.confidence, own.problem
        estimate = confidence.widened(two_stage_least_squares(problem))
        # Latents are estimated from all the rows, so a group's own set lacks their error.
        estimate = estimate.shifted(0.0, float(drift / np.mean(problem.moved**2)), problem)
        ends = hull([*confidence.around(estimate), *([estimate.interval] if drift else [])])
        numbers = np.multiply([estimate.value, *ends, estimate.std_error], unit)
        tests = confidence.p_value(estimate), confidence.first_stage_f
        rows.append([*numbers, *tests, confidence.method, len(own.rows)])
    p_equal = _equality([own for own in found if own is not None], whole.design)
    return pd.DataFrame(rows, labels, _COLUMNS).assign(p_equal=p_equal)


def _group(rows: Indices, whole: Problem, fixed: Confidence) -> _Group | None:
    """None if the group is too small, or if its instruments or its targets do not vary."""
    absorbed = whole.design.absorbed
    rows = rows if absorbed is None or not len(rows) else rows[~singletons(absorbed[rows])]
    if len(rows) < MIN_ROWS:
        return None
    problem = whole.subset(rows)
    if problem.design.units < MIN_CLUSTERS or problem.dof < problem.instruments.shape[1] + _SPARE:
        return None
    if min(problem.x.std() / whole.x.std(), problem.y.std() / whole.y.std()) < 1e-6:
        return None
    terms = replace(fixed.terms, outcome=whole.outcome).subset(rows)
    try:
        confidence = Confidence(terms, terms.with_instruments(fixed.pooled.instruments[rows]))
    except InputError:
        return None
    # Any other set is made from the fixed terms, and must go with their estimate.
    return _Group(rows, problem if confidence.method == "Wald" else confidence.pooled, confidence)


def _equality(groups: list[_Group], design: SamplingDesign) -> float:
    """The p-value of the Anderson-Rubin test at the one effect that suits all the groups best.

    Unlike a Wald test of their estimates, it holds its size where the instrument is weak.
    """
    if len(groups) < 2:
        return np.nan
    problems = [own.problem for own in groups]
    y, x, moved = np.hstack([np.array([p.y, p.x, p.moved]) / p.design.root for p in problems])
    member = np.repeat(np.eye(len(groups)), [len(own.rows) for own in groups], axis=0)
    design = replace(design.subset(np.concatenate([own.rows for own in groups])), absorbed=None)
    stacked = Problem(y, x, member * moved[:, None], member[:, :0], design)
    test = Moments(stacked).overidentification()
    if test is None:
        return np.nan
    # The groups' own controls and fixed effects have used degrees of freedom too.
    kept = sum(own.dof for own in problems) / stacked.dof
    return float(stats.chi2.sf(test.statistic * kept, test.dof))
