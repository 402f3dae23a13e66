"""Exact linear relations among columns: harmless among covariates, fatal with the treatment."""

from collections.abc import Sequence

import numpy as np

from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.linalg import RANK_TOLERANCE, Array, new_directions, standardized, whitener
from pyro_cocoiv.sample import Sample

# Loose enough to catch a copy in other units that was rounded when it was saved.
_DETERMINED = 1e-4


def redundant_columns(schema: Schema, d: Array, sample: Sample, order: Sequence[int]) -> list[int]:
    """The covariates that the fixed effects and those before them in ``order`` already span."""
    scaled = sample.within(standardized(d))
    found = new_directions(scaled.T @ scaled / len(d), [schema.features([j]) for j in order])
    return [column for column, own in zip(order, found, strict=True) if not own.shape[1]]


def refuse_determined(schema: Schema, d: Array, x: Array, y: Array, sample: Sample) -> None:
    """Refuse a treatment or outcome that the other columns reproduce exactly."""
    scaled = sample.within(standardized(d))
    targets = sample.within(standardized(np.column_stack([x, y])))
    labelled = {"treatment": schema.treatment.name, "outcome": schema.outcome.name}
    spread = np.sqrt((targets**2).mean(axis=0))
    for (label, name), left in zip(labelled.items(), spread, strict=True):
        if left**2 < RANK_TOLERANCE:
            raise InputError(f"The {label} {name!r} does not vary within the absorbed groups.")
    targets /= spread
    if 1 - np.mean(targets[:, 0] * targets[:, 1]) ** 2 < RANK_TOLERANCE:
        raise InputError(
            f"The outcome {schema.outcome.name!r} is the treatment {schema.treatment.name!r} "
            "in other units."
        )
    weights = whitener(scaled.T @ scaled / len(d))
    projections = weights.T @ (scaled.T @ targets) / len(d)
    for (label, name), projection in zip(labelled.items(), projections.T, strict=True):
        if 1 - projection @ projection < _DETERMINED:
            slopes = np.abs(weights @ projection)
            culprits = [
                covariate
                for position, covariate in enumerate(schema.names)
                if slopes[schema.features([position])].max() > 0.02 * slopes.max()
            ]
            raise InputError(
                f"The {label} {name!r} is determined exactly by {listed(culprits)}, which leaves "
                "nothing for an instrument to explain. Leave one of them out."
            )
