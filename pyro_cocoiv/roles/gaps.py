"""Which columns' missing values cannot be filled in, given the instruments."""

from collections.abc import Hashable

import numpy as np
from scipy import special

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array, orthonormal, standardized
from pyro_cocoiv.roles.selection import SCREENING_ROWS
from pyro_cocoiv.roles.terms import Split

# Dropping rows needlessly costs a little precision, and keeping them wrongly costs the answer.
_LEVEL = 0.1
_FEW_INSTRUMENTS = 3


def unfillable(study: Study, split: Split) -> list[Hashable]:
    """A lone instrument that has gaps, or else the controls with gaps that it depends on.

    An instrument that is valid given a control is not valid given that control's mean. Among
    several instruments, a row that lacks one still has the others, and the flag is a control.
    """
    schema = study.schema
    gappy = {j for j, column in enumerate(schema.covariates) if column.has_gaps}
    if not split or not gappy:
        return []
    if len(split) == 1 and split <= gappy:
        return list(study.names(split))
    if schema.coded is not None:
        # Thousands of levels cannot be tested, and dropping the rows is the safe way.
        return list(study.names(gappy))
    probe, controls = study.thinned(SCREENING_ROWS), gappy - split
    tied = (j for j in controls if _p_value(probe, split, j) < _LEVEL / len(controls))
    return list(study.names(tied))


def _p_value(study: Study, split: Split, column: int) -> float:
    """For the instruments not depending on a column's recorded values, given everything else."""
    schema, design = study.schema, study.design
    own, instruments = schema.values([column]), schema.values(split)
    given = design.basis(np.delete(study.d, [*own, *instruments], axis=1))

    def novel(values: Array) -> Array:
        return orthonormal(design.partial(standardized(values), given))

    z, recorded = novel(study.d[:, instruments]), study.d[:, own]
    if z.shape[1] > _FEW_INSTRUMENTS:
        z = orthonormal(z @ (z.T @ design.within(study.x))[:, None] / study.rows)
    w = novel(np.hstack([recorded, standardized(recorded) ** 2]))
    if not (z.size and w.size):
        return 1.0
    statistic, rank = design.score_statistic(np.hstack([w * one[:, None] for one in z.T]))
    # The robust test has no power where clusters are few, and the classical one has.
    classical = np.sum((z.T @ w) ** 2) / study.rows
    return float(
        min(special.chdtrc([max(rank, 1), z.shape[1] * w.shape[1]], [statistic, classical]))
    )
