"""Whether the effect is the same from one instrument to another, and from one person to another."""

from collections.abc import Hashable

import numpy as np
from scipy import stats

from pyro_cocoiv.effects.setup import Setup
from pyro_cocoiv.estimators.linear import two_stage_least_squares
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.regression.design import CHUNK_ROWS
from pyro_cocoiv.regression.linalg import orthonormal, ranks, standardized
from pyro_cocoiv.roles.terms import Split

_CONTRADICTED = 0.001
_STRONG_COLUMN = 10
_MAX_RIVALS = 6
_VARIES = 0.01
_MAX_MODIFIERS = 50


def contradicted(setup: Setup) -> bool:
    """Whether two or more instrument columns clearly give different effects."""
    several = len(frozenset().union(*(columns for columns, _ in setup.columns))) > 1
    test = setup.overidentification if several else None
    return test is not None and test.p_value < _CONTRADICTED


def extreme_columns(setup: Setup) -> list[tuple[Split, Estimate]]:
    """The lowest and highest effects that one strong column gives alone."""
    terms, found = setup.confidence.terms, []
    for columns, values in setup.columns:
        # A wide block stands for many columns, so each of its directions has a say.
        for own in np.hsplit(values, values.shape[1]) if len(columns) > 1 else [values]:
            novel = orthonormal(terms.partial(own))
            if np.sum((novel.T @ terms.x) ** 2) / len(novel) > _STRONG_COLUMN * terms.x.var():
                alone = terms.with_instruments(own)
                estimate = two_stage_least_squares(alone)
                drift = alone.drift_variance(estimate.value)
                found.append((columns, estimate.shifted(0.0, drift, alone)))
    found.sort(key=lambda pair: pair[1].value)
    del found[_MAX_RIVALS // 2 : -_MAX_RIVALS // 2]
    return found


def modifiers(setup: Setup, split: Split) -> tuple[Hashable, ...]:
    """The controls whose product with the instrument is related to y − βx.

    With one effect for everyone it is not. Of many controls, only the strongest are tested.
    """
    study, problem = setup.study, setup.confidence.pooled
    if study.rows > CHUNK_ROWS:
        # Each control costs a pass over all the others. The first stage's fit stays whole.
        rows = study.design.thinned(CHUNK_ROWS * 9 // 10)
        study, moved = study.subset(rows), (problem.moved / problem.design.root)[rows, None]
        problem = Problem(
            problem.outcome[rows], study.x, moved, problem.controls[rows], study.design
        )
        if problem.partial(moved).std() <= 0.01 * moved.std():
            return ()
    design, errors, weights = problem.design, problem.errors, problem.slope_weights
    controls, found = sorted(study.schema.positions - split)[:_MAX_MODIFIERS], []
    for column in controls:
        values = study.d[:, study.schema.values([column])]
        if study.schema.covariates[column].kind == "continuous":
            values = standardized(ranks(values[:, 0])[:, None])
        products = problem.partial(values * (problem.moved / design.root)[:, None])
        # Without its first stage, a product does not notice the error in β.
        products -= np.outer(weights, problem.x @ products)
        products = orthonormal(products / problem.moved.std(), 1e-6)
        if products.shape[1]:
            statistic, rank = design.score_statistic(products * errors[:, None])
            if stats.chi2.sf(statistic, rank) < _VARIES / len(controls):
                found.append(column)
    return study.names(found)
