"""The effect in each group of rows, from the instruments that the whole table gave."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from pyro_cocoiv.data.limits import MIN_CLUSTERS, MIN_ROWS
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.moments.anderson_rubin import AndersonRubin
from pyro_cocoiv.moments.confidence import Confidence
from pyro_cocoiv.moments.linear import two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.specification import Specification
from pyro_cocoiv.regression.absorbing import singletons
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.intervals import hull
from pyro_cocoiv.regression.linalg import Indices

_COLUMNS = ["estimate", "lower", "upper", "std_error", "p_value", "first_stage_f", "method", "rows"]
# Degrees of freedom that a group must have left for its errors.
_SPARE = 10


@dataclass(frozen=True)
class _Group:
    """Some rows, their own moments, and the confidence set that suits those."""

    rows: Indices
    moments: Moments
    confidence: Confidence


def effects_by(
    specification: Specification, groups: Indices, labels: pd.Index, level: float
) -> pd.DataFrame:
    """2SLS in each group, with its own controls and fixed effects, and a test of equality.

    ``groups`` (n,) has each of the specification's rows' position in ``labels``. Any bend stays
    in the outcome, since effects that differ between groups can pass for one.
    """
    study, fixed = specification.study, specification.confidence
    whole = specification.moments.with_outcome(study.y)
    parts = [_group(np.flatnonzero(groups == k), whole, fixed) for k in range(len(labels))]
    drift = whole.drift_covariance(whole.slopes).item() * np.mean(whole.fitted**2)
    rows = []
    for group, count in zip(parts, np.bincount(groups, minlength=len(labels)), strict=True):
        if group is None:
            rows.append([np.nan, -np.inf, np.inf, np.nan, np.nan, np.nan, "no estimate", count])
            continue
        confidence, moments = group.confidence, group.moments
        estimate = confidence.widened(two_stage_least_squares(moments))
        # Latents are estimated from all the rows, so a group's own set lacks their error.
        estimate = estimate.shifted(variance=float(drift / np.mean(moments.fitted**2)))
        ends = hull([*confidence.set(estimate, level), *[estimate.interval(level)] * bool(drift)])
        numbers = np.multiply([estimate.value, *ends, estimate.std_error], study.schema.effect_unit)
        tests = confidence.p_value(estimate), confidence.first_stage_f
        rows.append([*numbers, *tests, confidence.method, len(group.rows)])
    p_equal = _equality([group for group in parts if group is not None], whole.design)
    return pd.DataFrame(rows, labels, _COLUMNS).assign(p_equal=p_equal)


def _group(rows: Indices, whole: Moments, fixed: Confidence) -> _Group | None:
    """None if the group is too small, or if its instruments or its targets do not vary."""
    absorbed = whole.design.absorbed
    rows = rows if absorbed is None or not len(rows) else rows[~singletons(absorbed[rows])]
    if len(rows) < MIN_ROWS:
        return None
    moments = whole.subset(rows)
    if moments.design.units < MIN_CLUSTERS or moments.dof < moments.instruments.shape[1] + _SPARE:
        return None
    if min(moments.x.std() / whole.x.std(), moments.y.std() / whole.y.std()) < 1e-6:
        return None
    terms = fixed.terms.with_outcome(whole.outcome).subset(rows)
    try:
        confidence = Confidence.of(terms, terms.with_instruments(fixed.pooled.instruments[rows]))
    except InputError:
        return None
    # Any other set is made from the fixed terms, and must go with their estimate.
    return _Group(rows, moments if confidence.method == "Wald" else confidence.pooled, confidence)


def _equality(groups: list[_Group], design: SamplingDesign) -> float:
    """The p-value of the Anderson-Rubin test at the one effect that suits all the groups best.

    Unlike a Wald test of their estimates, it holds its size where the instrument is weak.
    """
    if len(groups) < 2:
        return np.nan
    each = [group.moments for group in groups]
    y, x, fitted = np.hstack(
        [np.column_stack([m.y, m.x, m.fitted]).T / m.design.root for m in each]
    )
    member = np.repeat(np.eye(len(groups)), [len(group.rows) for group in groups], axis=0)
    rows = np.concatenate([group.rows for group in groups])
    design = replace(design.subset(rows), absorbed=None)
    stacked = Moments.of(y, x, member * fitted[:, None], member[:, :0], design)
    test = AndersonRubin(stacked).overidentification()
    if test is None:
        return np.nan
    # The groups' own controls and fixed effects have used degrees of freedom too.
    kept = sum(moments.dof for moments in each) / stacked.dof
    return float(stats.chi2.sf(test.statistic * kept, test.dof))
