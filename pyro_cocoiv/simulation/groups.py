"""Columns that name groups of rows. Their groups are invented, and each draws its own effects."""

from collections.abc import Collection, Hashable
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
class GroupColumn:
    """A column of clusters, fixed effects, judges or row numbers, which had ``count`` labels.

    Its groups are numbered from 1 after the ``prefix``, unless its ``spelling`` has labels.
    """

    name: Hashable
    count: int
    spelling: Spelling
    prefix: str = ""

    def size(self, rows: int, fitted_rows: int) -> int:
        """The number of groups in a table of ``rows``: as many or as large as the user's were."""
        fewest = min(self.count, rows // MIN_POOLED_ROWS)
        count = max(fewest, round(self.count * rows / fitted_rows))
        dtype = pd.api.types.pandas_dtype(self.spelling.dtype)
        if self.spelling.labels:
            count = min(count, len(self.spelling.labels))
        elif dtype.kind in "iub":
            bits = 1 if dtype.kind == "b" else 8 * getattr(dtype, "itemsize", 8) - 1
            count = min(count, 2**bits - 1)
        return max(count, 1)

    def column(self, members: Indices) -> pd.Series:
        """The labels of rows that are in these groups."""
        if not self.spelling.labels and (self.prefix or self.spelling.dtype == "category"):
            numbers = pd.Series(members + 1)
            labels = self.prefix + numbers.astype(str) if self.prefix else numbers
            return labels.astype(self.spelling.dtype)
        return self.spelling(
            np.take(self.spelling.codes or np.arange(1.0, members.max() + 2), members)
        )


def judge_codes(study: Study, groups: Collection[Hashable]) -> dict[int, Indices]:
    """For each covariate among the ``groups``, such as a judge: its position, and its codes."""
    schema = study.schema
    return {
        j: np.unique(column.decode(study.d[:, schema.features([j])]), return_inverse=True)[1]
        for j, column in enumerate(schema.covariates)
        if column.name in groups
    }


def hidden_effects(
    study: Study, split: frozenset[int], groups: Collection[Hashable]
) -> dict[Hashable, Array]:
    """For those ``groups`` that the fit adjusts for or uses: what a row's group adds (rows, any).

    A fixed effect adds to the instruments' index, to each treatment and to the outcome. A judge
    adds to each treatment the mean of their other cases, since a row's own would confound it.
    """
    schema, design = study.schema, study.design
    judges = judge_codes(study, groups)
    if not judges and not any(name in groups for name in study.grouping.absorb):
        return {}
    d, targets = study.d.copy(), np.column_stack([study.treatments, study.y])
    d[:, schema.features(judges)] = 0.0
    slopes = np.linalg.lstsq(design.within(d), design.within(targets), rcond=1e-8)[0]
    left, effects = targets - d @ slopes, {}
    for j, codes in judges.items():
        cases, own = np.bincount(codes)[codes, None], design.demeaned(left[:, :-1])
        others = _means(own, codes, np.ones(len(d))) * cases - own
        effects[schema.names[j]] = others / (cases - 1).clip(min=1)
    if design.absorbed is not None:
        z = schema.values(split.difference(judges))
        left = np.column_stack([d[:, z] @ slopes[z, :-1], left] if len(z) else [left])
        shares = np.zeros((len(study.grouping.absorb), *left.shape))
        # Backfitting splits what the effects explain together among them.
        for k in [*range(len(shares))] * (_SWEEPS if len(shares) > 1 else 1):
            rest = left - shares.sum(axis=0) + shares[k]
            shares[k] = _means(rest, recoded(design.absorbed[:, k]), design.root**2)
        effects |= dict(zip(study.grouping.absorb, shares, strict=True))
    return {name: values for name, values in effects.items() if name in groups}


def _means(values: Array, codes: Indices, weights: Array) -> Array:
    sums = np.column_stack([np.bincount(codes, weights * column) for column in values.T])
    return (sums / np.bincount(codes, weights)[:, None])[codes]
