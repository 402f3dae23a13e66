"""Exact linear relations among columns: harmless among covariates, fatal with the treatment."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import RANK_TOLERANCE, Array, new_directions, standardized
from pyro_cocoiv.regression.span import Span

# Loose enough to catch a copy in other units that was rounded when it was saved.
_DETERMINED = 1e-4
_RANKED_ROWS = 5000


def redundant_columns(
    schema: Schema, d: Array, design: SamplingDesign, order: Sequence[int]
) -> list[int]:
    """The covariates that the fixed effects and those before them in ``order`` already span."""
    found = new_directions(Span.of(design, d).gram, [schema.features([j]) for j in order])
    return [column for column, own in zip(order, found, strict=True) if not own.shape[1]]


def refuse_determined(schema: Schema, d: Array, x: Array, y: Array, design: SamplingDesign) -> None:
    """Refuse a treatment or outcome that the other columns reproduce exactly."""
    targets = design.within(standardized(np.column_stack([x, y])))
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
    _refuse_transformed(schema, d, {"treatment": x, "outcome": y})
    span = Span.of(design, d)
    for (label, name), fitted in zip(labelled.items(), span.slopes(targets).T, strict=True):
        if 1 - fitted @ span.gram @ fitted < _DETERMINED:
            slopes = np.abs(fitted)
            culprits = [
                covariate
                for position, covariate in enumerate(schema.names)
                if slopes[schema.features([position])].max() > 0.02 * slopes.max()
            ]
            raise InputError(
                f"The {label} {name!r} is determined exactly by {listed(culprits)}, which leaves "
                "nothing for an instrument to explain. Leave one of them out."
            )


def _refuse_transformed(schema: Schema, d: Array, targets: dict[str, Array]) -> None:
    """Refuse a covariate that ranks the rows as a target does, such as wage beside log wage."""
    rows = slice(None, None, len(d) // _RANKED_ROWS + 1)
    ranked = standardized(np.array([stats.rankdata(column) for column in d[rows].T]).T)
    for (label, values), target in zip(
        targets.items(), (schema.treatment, schema.outcome), strict=True
    ):
        agreement = (ranked.T @ standardized(stats.rankdata(values[rows])) / len(ranked)) ** 2
        for position, column in enumerate(schema.covariates):
            if 1 - agreement[schema.features([position])[0]] < _DETERMINED:
                raise InputError(
                    f"The {label} {target.name!r} is determined exactly by {column.name}, which is "
                    "the same quantity on another scale. Leave that column out."
                )
