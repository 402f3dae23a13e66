"""Columns that name groups of rows. Their groups are invented, and each draws its own effects."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.absorbing import recoded
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.simulation.spelling import Spelling

_SWEEPS = 20


@dataclass(frozen=True)
class Group:
    """A column of clusters, fixed effects, judges or row numbers, which had ``count`` labels.

    Its groups are numbered from 1, unless its ``spelling`` has labels to give them.
    """

    name: Hashable
    count: int
    spelling: Spelling

    def size(self, rows: int, fitted_rows: int) -> int:
        """The number of groups in a table of ``rows``: as many or as large as the user's were."""
        count = max(
            round(self.count * rows / fitted_rows), min(self.count, rows // MIN_POOLED_ROWS)
        )
        dtype = pd.api.types.pandas_dtype(self.spelling.dtype)
        if self.spelling.labels:
            count = min(count, len(self.spelling.labels))
        elif dtype.kind in "iub":
            bits = 1 if dtype.kind == "b" else 8 * getattr(dtype, "itemsize", 8) - 1
            count = min(count, 2**bits - 1)
        return max(count, 1)

    def column(self, members: Indices) -> pd.Series:
        """The labels of rows that are in these groups."""
        codes = self.spelling.codes
        return self.spelling(np.array(codes)[members] if codes else members + 1.0)


def hidden_effects(study: Study, split: frozenset[int]) -> dict[Hashable, Array]:
    """By absorbed column or coded instrument: what each row's group adds, as (rows, any).

    A fixed effect adds to the instruments' index, to each treatment and to the outcome. A judge adds
    the mean of their other cases to each treatment, since a row's own would confound it.
    """
    schema, design, coded = study.schema, study.design, study.schema.coded
    if design.absorbed is None and coded is None:
        return {}
    d, targets = study.d.copy(), np.column_stack([study.treatments, study.y])
    d[:, schema.features({coded} - {None})] = 0.0  # type: ignore[arg-type]
    slopes = np.linalg.lstsq(design.within(d), design.within(targets), rcond=1e-8)[0]
    left, effects = targets - d @ slopes, {}
    if coded is not None:
        judges = recoded(study.d[:, schema.features([coded])[0]].astype(np.intp))
        cases, own = np.bincount(judges)[judges, None], design.demeaned(left[:, :-1])
        others = _means(own, judges, np.ones(len(d))) * cases - own
        effects[schema.names[coded]] = others / (cases - 1).clip(min=1)
    if design.absorbed is not None:
        z = schema.values(split - {coded})
        left = np.column_stack([d[:, z] @ slopes[z, :-1], left] if len(z) else [left])
        shares = np.zeros((len(study.grouping.absorb), *left.shape))
        # Backfitting splits what the effects explain together among them.
        for k in [*range(len(shares))] * (_SWEEPS if len(shares) > 1 else 1):
            rest = left - shares.sum(axis=0) + shares[k]
            shares[k] = _means(rest, recoded(design.absorbed[:, k]), design.root**2)
        effects |= dict(zip(study.grouping.absorb, shares, strict=True))
    return effects


def _means(values: Array, codes: Indices, weights: Array) -> Array:
    sums = np.column_stack([np.bincount(codes, weights * column) for column in values.T])
    return (sums / np.bincount(codes, weights)[:, None])[codes]
