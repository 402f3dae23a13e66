"""Whether the effect is the same from one instrument to another, and from one person to another."""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import special

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.linear import Estimate, two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.stated import left_out_fit
from pyro_cocoiv.regression.design import CHUNK_ROWS
from pyro_cocoiv.regression.linalg import Array, mid_ranks, orthonormal, standardized
from pyro_cocoiv.roles.terms import Split, Term

_STRONG_COLUMN = 10
_MAX_RIVALS = 6
_VARIES = 0.01
_MAX_MODIFIERS = 50


def by_column(study: Study, terms: Sequence[Term], split: Split) -> list[tuple[Split, Array]]:
    """The instruments (n, any) by which the columns of ``split`` are compared with each other.

    One category's levels are compared. Beside other columns it speaks through its fit alone, since
    its levels may well move people whose effects differ. One other column has nothing to compare.
    """
    kinds = {j: study.schema.covariates[j].kind for j in split}
    if len(split) == 1 and "categorical" not in kinds.values():
        return []
    categories = {j for j in split if len(split) > 1 and kinds[j] in ("categorical", "coded")}
    linear = (t for t in terms if t.linear and t.columns & split and not t.columns <= categories)
    columns = [(term.columns, term.transform(study.d)) for term in linear]
    return columns + [(frozenset([j]), left_out_fit(study, j)) for j in sorted(categories)]


def extreme_columns(
    moments: Moments, compared: Sequence[tuple[Split, Array]]
) -> list[tuple[Split, Estimate]]:
    """The lowest and highest effects that one strong instrument column gives alone."""
    estimates = []
    # With several treatments, no one column gives an effect.
    for columns, values in compared if moments.x.shape[1] == 1 else ():
        # A wide block stands for many columns, so each of its directions has a say.
        for instrument in np.hsplit(values, values.shape[1]) if len(columns) > 1 else [values]:
            novel = orthonormal(moments.partial(instrument))
            if np.sum((novel.T @ moments.x) ** 2) / len(novel) > _STRONG_COLUMN * moments.x.var():
                alone = moments.with_instruments(instrument)
                drift = alone.drift_covariance(alone.slopes).item()
                estimates.append((columns, two_stage_least_squares(alone).shifted(variance=drift)))
    estimates.sort(key=lambda pair: pair[1].value)
    del estimates[_MAX_RIVALS // 2 : -_MAX_RIVALS // 2]
    return estimates


def modifiers(study: Study, moments: Moments, split: Split) -> tuple[Hashable, ...]:
    """The controls w for which E[x̂·w·(y − x·β)] is not zero, by a robust score test.

    With one effect for everyone it is zero. Of many controls, only the strongest are tested.
    """
    if study.rows > CHUNK_ROWS:
        # Each control costs a pass over all the others. The first stage's fit stays whole.
        rows = study.sampled(CHUNK_ROWS * 9 // 10)
        moments = moments.with_instruments(moments.fitted / study.design.root[:, None]).subset(rows)
        study, index = study.subset(rows), moments.instruments
        if moments.partial(index).std() <= 0.01 * index.std():
            return ()
    design, residuals, weights = moments.design, moments.residuals, moments.slope_weights
    controls, varying = sorted(study.schema.positions - split)[:_MAX_MODIFIERS], []
    for column in controls:
        values = study.d[:, study.schema.values([column])]
        if study.schema.covariates[column].is_quantity:
            values = standardized(mid_ranks(values[:, 0])[:, None])
        products = moments.partial(values * moments.fitted / design.root[:, None])
        # Without its first stage, a product does not notice the error in β.
        products -= weights @ (moments.x.T @ products)
        products = orthonormal(products / moments.fitted.std(), 1e-6)
        if products.shape[1]:
            statistic, rank = design.score_statistic(products * residuals[:, None])
            if special.chdtrc(rank, statistic) < _VARIES / len(controls):
                varying.append(column)
    return study.names(varying)
