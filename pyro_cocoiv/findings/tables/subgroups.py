"""The effect in each group of rows, from the instruments that the whole table gave."""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy
from scipy import linalg

from pyro_cocoiv.data.limits import MIN_CLUSTERS, MIN_ROWS
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.jackknife import Index, score_of
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.overidentification import overidentification
from pyro_cocoiv.moments.specification import Specification
from pyro_cocoiv.regression.absorbing import singletons
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.intervals import hull
from pyro_cocoiv.regression.linalg import Array, Indices

_COLUMNS = ["estimate", "lower", "upper", "std_error", "p_value", "first_stage_f", "method", "rows"]
# Degrees of freedom that a group must have left for its errors.
_SPARE = 10


def effects_by(
    specification: Specification, groups: Indices, labels: pd.Index, level: float
) -> pd.DataFrame:
    """2SLS in each group, with its own controls and fixed effects, and a test of equality.

    ``groups`` (n,) has each of the specification's rows' position in ``labels``. Any curve stays
    in the outcome, since effects that differ between groups can pass for one.
    """
    study, textbook = specification.study, specification.textbook
    stage, index = specification.stage, specification.index
    stage = stage if index is None else FirstStage(stage.explicit(index.values))
    y = study.y if textbook else study.y - study.direct_effects[0]
    stage, whole = replace(stage, moments=stage.moments.with_outcome(y)), specification.moments
    # Latents are estimated from all the rows, so a group's own score lacks their error.
    drift = whole.drift_covariance(whole.slopes)[0, 0] * np.mean(whole.fitted**2)
    table, fitted = [], []
    for number in range(len(labels)):
        members = np.flatnonzero(groups == number)
        if (group := _group(study, members, stage, textbook)) is None:
            table.append(
                [np.nan, -np.inf, np.inf, np.nan, np.nan, np.nan, "no estimate", len(members)]
            )
            continue
        rows, within = group
        if index is not None:
            share = np.sum(study.design.root[rows] ** 2) / study.rows
            within = _with_errors(within, np.sqrt(share) * index.errors, whole.slopes)
        lacking = float(drift / np.mean(within.moments.fitted**2))
        slope, score = within.slope.shifted(variance=lacking), within.score.shifted(0.0, lacking)
        numbers = slope.value, *hull(score.confidence_set(level)), slope.std_error
        tests = score.p_value(), within.first_stage_f, "Anderson-Rubin"
        table.append([*np.multiply(numbers, study.schema.effect_unit), *tests, len(rows)])
        fitted.append((rows, within.moments))
    return pd.DataFrame(table, labels, _COLUMNS).assign(p_equal=_equality(fitted, study.design))


def _group(
    study: Study, rows: Indices, whole: FirstStage, textbook: bool
) -> tuple[Indices, Specification] | None:
    """A group's rows and its model. None if it is too small, or something is constant in it."""
    absorbed = study.design.absorbed
    rows = rows if absorbed is None or not len(rows) else rows[~singletons(absorbed[rows])]
    if len(rows) < MIN_ROWS:
        return None
    stage = whole.subset(rows)
    moments = stage.moments
    if moments.design.units < MIN_CLUSTERS or moments.dof < moments.instruments.shape[1] + _SPARE:
        return None
    if np.min(moments.net.std(axis=0) / whole.moments.net.std(axis=0)) < 1e-6:
        return None
    try:
        return rows, replace(Specification.stated(study, frozenset(), stage), textbook=textbook)
    except InputError:
        return None


def _with_errors(group: Specification, errors: Array, slopes: Array) -> Specification:
    """A group's model, given its part of the ``errors`` (any, p, 1 + p) of the table's index.

    The index was fitted to the group's rows too. Where it moves them little, it is mostly their
    noise. The test of equality takes the errors at the table's ``slopes``, as direct effects.
    """
    moments, fitted = group.moments, group.stage.fitted
    weights = np.linalg.lstsq(moments.partial(moments.instruments), moments.x, rcond=None)[0]
    errors = weights.T @ errors
    score = score_of(moments, Index(fitted, fitted, errors))
    duals = np.linalg.pinv(moments.fitted).T / moments.design.root[:, None]
    direct = duals @ (errors @ np.append(1, -slopes)).T
    return replace(group, score=score, moments=replace(moments, direct=direct))


def _equality(groups: list[tuple[Indices, Moments]], design: SamplingDesign) -> float:
    """The p-value of the Anderson-Rubin test at the effects that suit all the groups best.

    Unlike a Wald test of their estimates, it holds its size where the instrument is weak. With
    several treatments, it is for each of them having one effect in all the groups.
    """
    if len(groups) < 2:
        return np.nan
    rows, each = zip(*groups, strict=True)
    roots = [moments.design.root[:, None] for moments in each]
    targets = np.vstack([np.c_[m.y, m.x] / root for m, root in zip(each, roots, strict=True)])
    fitted = linalg.block_diag(*(m.fitted / root for m, root in zip(each, roots, strict=True)))
    design = replace(design.subset(np.concatenate(rows)), absorbed=None)
    stacked = Moments.of(targets[:, 0], targets[:, 1:], fitted, fitted[:, :0], design)
    direct = [m.partial(m.direct) / root for m, root in zip(each, roots, strict=True)]
    stacked = replace(stacked, direct=linalg.block_diag(*direct))
    if (test := overidentification(stacked)) is None:
        return np.nan
    # The groups' own controls and fixed effects have used degrees of freedom too.
    kept = sum(moments.dof for moments in each) / stacked.dof
    return float(scipy.stats.chi2.sf(test.statistic * kept, test.dof))
