"""The effect in each group of rows, from the instruments that the whole table gave."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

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
from pyro_cocoiv.estimators.response import Response
from pyro_cocoiv.regression.absorbing import singletons
from pyro_cocoiv.regression.linalg import Indices

_COLUMNS = ["estimate", "lower", "upper", "std_error", "p_value", "first_stage_f", "method", "rows"]


@dataclass(frozen=True)
class _Group:
    """Some rows, their own problem, and what the response's bend adds to their slope."""

    rows: Indices
    confidence: Confidence
    problem: Problem
    bend: float


def effects_by(analysis: Checked, groups: Indices, labels: pd.Index, using: Using) -> pd.DataFrame:
    """2SLS in each group, with its own controls and fixed effects, and a test of equality."""
    assessment, unit = analysis.assessment(using), analysis.study.schema.effect_unit
    response, whole = assessment.response, assessment.setup.confidence
    groups = groups[complete_positions(analysis.study)] if using == "linear" else groups
    found = [_group(np.flatnonzero(groups == k), response, whole) for k in range(len(labels))]
    rows = []
    for own, count in zip(found, np.bincount(groups, minlength=len(labels)), strict=True):
        if own is None:
            rows.append([np.nan, -np.inf, np.inf, np.nan, np.nan, np.nan, "no estimate", count])
            continue
        confidence, slope = own.confidence, two_stage_least_squares(own.problem)
        shared = response.bend_variance + _drift(response, own)
        estimate = confidence.widened(slope).shifted(own.bend, shared, own.problem)
        pieces = confidence.around(estimate, own.bend)
        # An Anderson-Rubin set knows nothing of the errors that all the groups share.
        ends = hull([*pieces, estimate.interval] if shared else pieces)
        numbers = np.multiply([estimate.value, *ends, estimate.std_error], unit)
        tests = confidence.p_value(estimate, own.bend), confidence.first_stage_f
        rows.append([*numbers, *tests, confidence.method, len(own.rows)])
    p_equal = _equality([own for own in found if own is not None], response.problem)
    return pd.DataFrame(rows, labels, _COLUMNS).assign(p_equal=p_equal)


def _group(rows: Indices, response: Response, whole: Confidence) -> _Group | None:
    """None if the group is too small, or if its instruments or its treatment do not vary."""
    absorbed = response.problem.design.absorbed
    rows = rows if absorbed is None or not len(rows) else rows[~singletons(absorbed[rows])]
    if len(rows) < MIN_ROWS:
        return None
    terms, problem = whole.terms.subset(rows), response.problem.subset(rows)
    if terms.design.units < MIN_CLUSTERS or problem.dof < problem.instruments.shape[1] + 10:
        return None
    if problem.x.std() < 1e-6 * response.problem.x.std() or not problem.y.std() > 1e-9:
        return None
    try:
        confidence = Confidence(terms, terms.with_instruments(whole.pooled.instruments[rows]))
        # Any other set is made from the fixed terms, and must go with their estimate.
        problem = problem if confidence.method == "Wald" else confidence.pooled
        if not problem.moved.any():
            return None
    except InputError:
        return None
    return _Group(rows, confidence, problem, float(problem.design.mean(response.bend_slopes[rows])))


def _drift(response: Response, group: _Group) -> float:
    """The whole table's error from estimated latents, over the group's own first stage."""
    whole = response.problem
    weaker = np.mean(whole.moved**2) / np.mean(group.problem.moved**2)
    return whole.drift_variance(response.slope.value) * float(weaker)


def _equality(groups: list[_Group], whole: Problem) -> float:
    """The p-value of the Anderson-Rubin test at the one effect that suits all the groups best.

    Unlike a Wald test of their estimates, it holds its size where the instrument is weak.
    """
    if len(groups) < 2:
        return np.nan
    rows = np.concatenate([own.rows for own in groups])
    parts = [(own.problem, own.bend) for own in groups]
    y, x, moved = np.hstack(
        [np.array([p.y + b * p.x, p.x, p.moved]) / p.design.root for p, b in parts]
    )
    member = np.repeat(np.eye(len(groups)), [len(own.rows) for own in groups], axis=0)
    design = replace(whole.design.subset(rows), absorbed=None)
    test = Moments(
        Problem(y, x, member * moved[:, None], member[:, :0], design)
    ).overidentification()
    return np.nan if test is None else test.p_value
