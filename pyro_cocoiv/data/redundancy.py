"""Exact linear relations among columns: harmless among covariates, fatal with the treatment."""

from collections.abc import Sequence

import numpy as np

from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.linalg import RANK_TOLERANCE, Array, standardized, whitener

# Loose enough to catch a copy in other units that was rounded when it was saved.
_DETERMINED = 1e-4


def redundant_columns(schema: Schema, d: Array, order: Sequence[int]) -> list[int]:
    """The covariates that are linear combinations of those before them in ``order``."""
    scaled = standardized(d)
    gram = scaled.T @ scaled / len(d)
    # A Cholesky factor grown one column at a time; each row is a direction found so far.
    factor = np.zeros_like(gram)
    rank, redundant = 0, []
    for column in order:
        own = schema.features([column])
        unexplained = gram[own] - factor[:rank, own].T @ factor[:rank]
        directions = whitener(unexplained[:, own], 100 * RANK_TOLERANCE).T @ unexplained
        factor[rank : rank + len(directions)] = directions
        rank += len(directions)
        if not len(directions):
            redundant.append(column)
    return redundant


def refuse_determined(schema: Schema, d: Array, x: Array, y: Array) -> None:
    """Refuse a treatment or outcome that the other columns reproduce exactly."""
    scaled, targets = standardized(d), standardized(np.column_stack([x, y]))
    if 1 - np.mean(targets[:, 0] * targets[:, 1]) ** 2 < RANK_TOLERANCE:
        raise InputError(
            f"The outcome {schema.outcome.name!r} is the treatment {schema.treatment.name!r} "
            "in other units."
        )
    weights = whitener(scaled.T @ scaled / len(d))
    projections = weights.T @ (scaled.T @ targets) / len(d)
    for label, column, projection in zip(
        ("treatment", "outcome"), (schema.treatment, schema.outcome), projections.T, strict=True
    ):
        if 1 - projection @ projection < _DETERMINED:
            slopes = np.abs(weights @ projection)
            culprits = [
                name
                for position, name in enumerate(schema.names)
                if slopes[schema.features([position])].max() > 0.02 * slopes.max()
            ]
            raise InputError(
                f"The {label} {column.name!r} is determined exactly by {listed(culprits)}, which "
                "leaves nothing for an instrument to explain. Leave one of them out."
            )
