"""The covariates as plain numbers, for the methods that add them up or count their votes."""

import numpy as np

from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.regression.linalg import Array


def candidates(schema: Schema, d: Array) -> Array:
    """One number for each covariate, NaN where it is missing. A category is one for each level."""
    blocks = []
    for position, column in enumerate(schema.covariates):
        features = d[:, schema.features([position])]
        if column.kind == "continuous":
            missing = features[:, 1:].any(axis=1)
            blocks.append(np.where(missing, np.nan, features[:, 0]))
        else:
            blocks.append(column.decode(features) if len(column.levels) == 2 else features)
    return np.column_stack(blocks)
