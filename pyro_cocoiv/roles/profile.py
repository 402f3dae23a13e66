"""Each column as the only instrument, with the others as linear controls: the textbook view."""

import numpy as np
import pandas as pd
from scipy import sparse

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array, whitener
from pyro_cocoiv.regression.span import Span

# Keeps the regression defined where columns overlap in part, as nested categories do.
_RIDGE = 1e-9


def profile(study: Study) -> pd.DataFrame:
    """By covariate: ``first_stage_f``, the 2SLS ``implied_effect`` and ``predictability``.

    F is the effective one, which is the robust F for a column of one feature. Predictability is
    the share of the column's variance that the other columns explain.
    """
    design, schema = study.design, study.schema
    span = Span.of(design, study.d)
    # A category loses its first level. Flags of gaps come last, as controls for every column.
    places = [
        schema.values([j])[column.kind == "categorical" :]
        for j, column in enumerate(schema.covariates)
    ]
    places.append(schema.gaps(schema.positions))
    bases = [whitener(span.gram[np.ix_(own, own)]) for own in places]
    chosen = sparse.eye_array(schema.width, format="csc")[:, np.concatenate(places)]
    mapping = chosen @ sparse.block_diag(bases)
    root = whitener(mapping.T @ span.gram @ mapping + _RIDGE * np.eye(mapping.shape[1]), 0.0)
    inverse = root @ root.T
    groups = np.split(np.arange(len(inverse)), np.cumsum([own.shape[1] for own in bases])[:-1])
    unexplained = [np.linalg.inv(inverse[np.ix_(own, own)]) for own in groups]
    # By Frisch and Waugh, these combinations are orthonormal and free of the other columns.
    novel = mapping @ inverse @ sparse.block_diag([*map(np.linalg.cholesky, unexplained)])

    targets = design.within(np.column_stack([study.x, study.y]))
    first_stage, reduced_form = (novel.T @ span.moments(targets)).T
    noise = span.remove_from(targets[:, 0].copy())
    scores = ((rows, chunk @ novel * noise[rows, None]) for rows, chunk in span.chunks())
    dof = study.rows - span.rank - design.absorbed_dof
    variance = design.squares(scores) * design.small_sample(dof)

    def by_column(values: Array) -> Array:
        return np.array([values[own].sum() for own in groups[:-1]])

    moved = by_column(first_stage**2) + 1e-300
    return pd.DataFrame(
        {
            "first_stage_f": moved / by_column(variance).clip(min=1e-300),
            "implied_effect": by_column(first_stage * reduced_form) / moved * schema.effect_unit,
            "predictability": [max(0.0, 1 - np.diag(own).mean()) for own in unexplained[:-1]],
        }
    )
