"""Exact linear relations among columns: harmless among covariates, fatal with the treatment."""

from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from pyro_cocoiv.data.collinearity import ranks_in_order
from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.limits import MIN_ROWS, SPARE_ROWS
from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.absorbing import degrees_of_freedom
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import (
    FAINTEST,
    RANK_TOLERANCE,
    Array,
    any_whitener,
    mid_ranks,
    standardized,
)
from pyro_cocoiv.regression.span import Span

# Loose enough to catch a copy in other units that was rounded when it was saved.
_DETERMINED = 1e-4
_RANKED_ROWS = 5000


def added_ranks(
    schema: Schema,
    d: Array,
    design: SamplingDesign,
    order: Sequence[int],
    targets: Array | None = None,
    declared: Collection[Hashable] = (),
) -> dict[Hashable, int]:
    """The rank that each covariate adds to the fixed effects and to those before it in ``order``.

    A coded instrument is compared with the fixed effects alone. See :func:`ranks_in_order`.
    """
    names, dense = schema.names, [j for j in order if j != schema.coded]
    added = ranks_in_order(schema, d, design, dense, targets, declared)
    ranks = {names[j]: rank for j, rank in zip(dense, added, strict=True)}
    if schema.coded is not None:
        codes = d[:, schema.features([schema.coded])].astype(np.intp)
        joint = codes if design.absorbed is None else np.hstack([design.absorbed, codes])
        ranks[names[schema.coded]] = max(degrees_of_freedom(joint) - design.absorbed_rank, 0)
    return ranks


def spare_rows(ranks: Mapping[Hashable, int], design: SamplingDesign) -> int:
    """The rows less the rank of the covariates and the fixed effects."""
    return design.rows - design.absorbed_rank - sum(ranks.values())


def refuse_saturated(
    ranks: Mapping[Hashable, int], design: SamplingDesign, instruments: Sequence[Hashable]
) -> None:
    """Refuse covariates and fixed effects that leave next to no rows for the errors."""
    if (spare := spare_rows(ranks, design)) < SPARE_ROWS:
        raise InputError(
            f"Too few rows: {design.rows:,}, for instruments ({listed(instruments)}), controls and "
            f"absorbed effects of rank {design.rows - spare:,}. At least {SPARE_ROWS} more rows "
            "than that are needed."
        )


def refuse_unidentified(
    schema: Schema, ranks: Mapping[Hashable, int], instruments: Sequence[Hashable]
) -> None:
    """Refuse several treatments that outnumber the instruments' independent features."""
    # The flag of a gap is a control.
    declared = [column for column in schema.covariates if column.name in instruments]
    features = sum(ranks[column.name] - column.has_gaps for column in declared)
    if len(schema.treatments) > max(features, 1):
        raise InputError(
            f"There are {len(schema.treatments)} treatments ({listed(schema.targets[:-1])}), but "
            f"the instruments ({listed(instruments)}) give {features} independent "
            f"feature{'s' * (features != 1)}. Declare at least as many instruments as treatments."
        )


def refuse_determined(
    schema: Schema,
    d: Array,
    values: Array,
    design: SamplingDesign,
    ranks: Mapping[Hashable, int],
    instruments: Collection[int],
) -> None:
    """Refuse a target that the other columns reproduce exactly.

    ``values`` (rows, treatments + 1) are the encoded treatments and then the outcome. Declared
    ``instruments`` may come as near to a treatment as they like, as they do when nearly all comply.
    """
    targets = design.within(standardized(values))
    titles = [f"The treatment {column.name!r}" for column in schema.treatments]
    titles.append(f"The outcome {schema.outcome.name!r}")
    spread = np.sqrt((targets**2).mean(axis=0))
    for title, left in zip(titles, spread, strict=True):
        if left**2 < RANK_TOLERANCE:
            raise InputError(f"{title} does not vary within the absorbed groups.")
    targets /= spread
    dense = schema.positions - {schema.coded}
    if len(schema.treatments) > 1:
        # Not net of the instruments: with age among them, schooling and experience are identified.
        controls = d[:, schema.features(dense - set(instruments))]
        _refuse_collinear(schema.treatments, targets[:, :-1], Span.of(design, controls))
    gram = targets.T @ targets / len(targets)
    slopes = np.linalg.lstsq(gram[:-1, :-1], gram[-1, :-1], rcond=None)[0]
    if 1 - gram[-1, :-1] @ slopes < RANK_TOLERANCE:
        source = f"the treatment {schema.treatment.name!r} in other units"
        if len(schema.treatments) > 1:
            source = f"a linear combination of the treatments {listed(schema.targets[:-1])}"
        raise InputError(f"{titles[-1]} is {source}.")
    if not dense:
        return
    d = d if schema.coded is None else d[:, schema.features(dense)]
    owners = [
        column.name
        for column in schema.covariates
        if column.kind != "coded"
        for _ in range(column.width)
    ]
    declared = [schema.names[j] for j in instruments]
    # In a short series, two columns that both grow rank the rows alike.
    if len(d) >= MIN_ROWS:
        _refuse_transformed(owners, d, titles, values, declared)
    # Many columns on few rows leave little unexplained by chance alone.
    rank = sum(ranks[name] for name in set(owners))
    tolerance = _DETERMINED * (1 - rank / len(d) if 2 * rank > len(d) else 1)
    span, others = Span.of(design, d), np.flatnonzero([name not in declared for name in owners])
    for k, (title, fitted) in enumerate(zip(titles, span.slopes(targets).T, strict=True)):
        left = 1 - fitted @ span.gram @ fitted
        if declared and k < len(schema.treatments) and FAINTEST < left < tolerance:
            gram, sums = span.gram[np.ix_(others, others)], (span.gram @ fitted)[others]
            weights, fitted = any_whitener(gram), np.zeros_like(fitted)
            fitted[others] = weights @ (weights.T @ sums)
            left = 1 - fitted @ span.gram @ fitted
        if left < tolerance:
            large = np.flatnonzero(np.abs(fitted) > 0.02 * np.abs(fitted).max())
            culprits = listed(dict.fromkeys(owners[feature] for feature in large))
            raise InputError(
                f"{title} is determined exactly by {culprits}, which leaves nothing for an "
                "instrument to explain. Leave one of them out."
            )


def _refuse_collinear(treatments: Sequence[Column], values: Array, controls: Span) -> None:
    """Refuse treatments of which some combination is a combination of the controls."""
    slopes = controls.slopes(values)
    gram = values.T @ values / len(values) - slopes.T @ controls.gram @ slopes
    variances, directions = np.linalg.eigh(gram)
    involved = [c.name for c, k in zip(treatments, directions[:, 0], strict=True) if abs(k) > 0.01]
    if variances[0] < 100 * RANK_TOLERANCE and len(involved) > 1:
        raise InputError(
            f"The treatments {listed(involved)} are collinear, given the controls, so their "
            "effects cannot be told apart. Leave one of them out."
        )


def _refuse_transformed(
    owners: Sequence[Hashable],
    d: Array,
    titles: Sequence[str],
    values: Array,
    instruments: Collection[Hashable],
) -> None:
    """Refuse a covariate that ranks the rows as a target does, such as wage beside log wage."""
    rows = slice(None, None, len(d) // _RANKED_ROWS + 1)
    ranked, targets = (
        standardized(np.array([mid_ranks(column) for column in matrix[rows].T]).T)
        for matrix in (d, values)
    )
    agreement = (targets.T @ ranked / len(ranked)) ** 2
    for target, feature in np.argwhere(1 - agreement < _DETERMINED):
        excused = owners[feature] in instruments and target < len(titles) - 1
        if excused and not _monotone(d[:, feature], values[:, target]):
            continue
        if owners.index(owners[feature]) == feature:
            raise InputError(
                f"{titles[target]} is determined exactly by {owners[feature]}, which is the same "
                "quantity on another scale. Leave that column out."
            )


def _monotone(first: Array, second: Array) -> bool:
    """Whether one column is a rising or a falling function of the other, in every row."""
    for given, result in ((first, second), (second, first)):
        order = np.argsort(given)
        steps, tied = np.diff(result[order]), np.diff(given[order]) == 0
        if not steps[tied].any() and ((steps >= 0).all() or (steps <= 0).all()):
            return True
    return False
