"""Columns that the others nearly reproduce, as a year does its square.

What is left of such a column is tiny, but it is either rounding error or a regressor like any
other. Leaving a regressor out would change the answer, so it is kept or else refused.
"""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import (
    FAINTEST,
    RANK_TOLERANCE,
    Array,
    any_whitener,
    new_directions,
    standardized,
)
from pyro_cocoiv.regression.span import Span

# Shares of a column's variance. Above the first, what is left of it is plainly its own. Below the
# second, it is the error of double precision or of removing the fixed effects.
_DISTINCT, _EXACT = 1e-7, 1e-19
# The squared t statistic past which a remainder is related to a treatment or the outcome.
_RELATED = 16.0


def ranks_in_order(
    schema: Schema,
    d: Array,
    design: SamplingDesign,
    order: Sequence[int],
    targets: Array | None = None,
    declared: Collection[Hashable] = (),
) -> list[int]:
    """The rank that each covariate adds to the fixed effects and to those before it in ``order``.

    Given the ``targets`` (rows, any), a faint remainder counts if it is related to them or if its
    column is ``declared``.

    Raises
    ------
    InputError
        If such a remainder is too faint to regress on, and some roles are declared.
    """
    span, groups = Span.of(design, d), [schema.features([j]) for j in order]
    ranks = [own.shape[1] for own in new_directions(span.gram, groups, _DISTINCT)]
    amounts = [k for k, j in enumerate(order) if schema.covariates[j].kind == "continuous"]
    first = [groups[k][0] for k in amounts]
    sound = any_whitener(span.gram[np.ix_(first, first)], FAINTEST).shape[1] == len(first)
    if targets is None or (sound and all(ranks[k] == len(groups[k]) for k in amounts)):
        return ranks
    try:
        return _precise_ranks(schema, d, span, order, targets, declared)
    except InputError:
        # With no role declared, no one column was asked for. The notes name any that is set aside.
        if declared:
            raise
        return ranks


def _precise_ranks(
    schema: Schema,
    d: Array,
    span: Span,
    order: Sequence[int],
    targets: Array,
    declared: Collection[Hashable],
) -> list[int]:
    """The same from a QR factor, which keeps the digits that a Gram matrix loses."""
    factor = _factor(span, span.design.within(standardized(targets)))
    basis, left_of_targets = factor[:, :0], factor[:, schema.width :]
    ranks, used = [], list[int]()
    for j in order:
        column, features = schema.covariates[j], schema.features([j])
        left = factor[:, features]
        for _ in range(2):
            left = left - basis @ (basis.T @ left)
        directions, sizes, _ = np.linalg.svd(left, full_matrices=False)
        shares = sizes**2
        kept = shares > _DISTINCT
        for k in np.flatnonzero(~kept & (shares > _EXACT)):
            explained = (directions[:, k] @ left_of_targets) ** 2 * span.design.units
            related = (explained > _RELATED * np.sum(left_of_targets**2, axis=0)).any()
            values = column.decode(d[:, features])
            # Whole numbers were not rounded when they were saved, as shares that sum to one are.
            whole = not (np.abs(values - values.round()) > 1e-12 * np.nanmax(np.abs(values))).any()
            kept[k] = related or (column.name in declared and (whole or shares[k] > FAINTEST))
            if kept[k] and shares[k] <= FAINTEST:
                raise _too_alike(schema, factor, [*used, *features], column.name, len(basis.T))
        basis = np.hstack([basis, directions[:, kept]])
        left_of_targets = left_of_targets - basis @ (basis.T @ left_of_targets)
        ranks.append(int(kept.sum()))
        used += list(features) if kept.any() else []
    # Each column may be distinct enough from those before it, and yet not from all the others.
    rank, sizes = len(basis.T), np.linalg.svd(factor[:, used], compute_uv=False)
    if rank and sizes[rank - 1] ** 2 <= RANK_TOLERANCE:
        raise _too_alike(schema, factor, used, None, rank - 1)
    return ranks


def _factor(span: Span, targets: Array) -> Array:
    """A triangular R for which RᵀR is the mean products of the span's columns and ``targets``."""
    factor = np.empty((0, len(span.scale) + targets.shape[1]))
    for rows, chunk in span.chunks():
        stacked = np.vstack([factor, np.hstack([chunk, targets[rows]])])
        factor = np.asarray(np.linalg.qr(stacked, mode="r"))
    return factor / np.sqrt(span.design.rows)


def _too_alike(
    schema: Schema, factor: Array, features: Sequence[int], name: Hashable, place: int
) -> InputError:
    """The error for the combination of ``features`` whose size comes at ``place``, from 0."""
    weights = np.abs(np.linalg.svd(factor[:, features], full_matrices=False)[2][place])
    large = np.asarray(features)[weights > 0.01 * weights.max()]
    names = list(dict.fromkeys(schema.names[schema.owner(feature)] for feature in large))
    name = names[-1] if name is None else name
    others = listed(own for own in names if own != name) or "the absorbed effects"
    return InputError(
        f"Column {name!r} is nearly collinear with {others}: too nearly to be used, but not "
        "exactly, so leaving it out could change the answer. Take powers and products of centred "
        "columns, such as year − 2020. If it is a rounded copy, leave it out."
    )
