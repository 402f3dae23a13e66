"""Which of a table's rows an analysis can use."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import tidy_values
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.limits import MAX_CELLS, MAX_ROWS
from pyro_cocoiv.data.schema import listed, require_columns
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices, Mask

# They bound the memory that a fit holds on to, and the time that its table model takes.
_SOURCE_ROWS = 400_000
_SOURCE_CELLS = 16_000_000


def usable_rows(
    frame: pd.DataFrame,
    targets: Sequence[Hashable],
    grouping: Grouping,
    complete: Sequence[Hashable],
    least: int,
) -> tuple[pd.DataFrame, dict[str, int]]:
    """The rows to analyse, each as often as its frequency, and how many had each fault.

    Raises
    ------
    InputError
        If fewer than ``least`` rows are left for the ``targets``, the treatments and the outcome.
    """
    dropped: dict[str, int] = {}
    if grouping.frequency is not None:
        measured = frame.columns.drop(grouping.names)
        counts = _frequencies(frame[grouping.frequency], len(measured) - len(targets))
        if empty := int(np.sum(counts == 0)):
            dropped["frequency zero"] = empty
        for name in measured:
            # So that an error gives the row's place in the user's table.
            tidy_values(name, frame[name].where(counts > 0))
        frame = frame.iloc[np.repeat(np.arange(len(frame)), counts)]
    usable = np.ones(len(frame), dtype=bool)

    def drop(fault: str, rows: Mask) -> None:
        if count := int(np.sum(usable & rows)):
            usable[rows], dropped[fault] = False, count

    drop("no treatment or outcome", ~rows_with(frame, targets))
    drop("weight zero", grouping.read_weights(frame) == 0)
    drop(f"no value of {listed(complete)}", ~rows_with(frame, complete))
    alone = np.zeros_like(usable)
    if grouping.absorb:
        alone[usable] = grouping.singletons(frame[list(grouping.absorb)][usable])
    drop("an absorbed group to themselves", alone)
    if usable.sum() < least:
        faults = "".join(f" {count:,} had {fault}." for fault, count in dropped.items())
        raise InputError(
            f"Too few rows: {usable.sum()} can be used for {' and '.join(map(repr, targets))}, and "
            f"at least {least} are needed.{faults}"
        )
    if usable.all():
        return frame, dropped
    for name in frame.columns.drop(grouping.names):
        tidy_values(name, frame[name])  # So that an error gives the row's place in the whole table.
    return frame[usable], dropped


def source_of(
    rows: pd.DataFrame, order: pd.Index, design: SamplingDesign, targets: Array, features: int
) -> pd.DataFrame:
    """A study's ``source``: its ``rows``, with their columns in this ``order``."""
    limit = min(_SOURCE_ROWS, _SOURCE_CELLS // (len(rows.columns) + features))
    kept = rows.reset_index(drop=True)
    if len(rows) > limit:
        kept = kept.iloc[design.thinned(limit, targets.sum(axis=1))]
    return kept[[name for name in order if name in rows.columns]]


def rows_with(frame: pd.DataFrame, names: Sequence[Hashable]) -> Mask:
    """Whether each row has a value in all of these columns."""
    require_columns(frame, names)
    present = np.ones(len(frame), dtype=bool)
    for name in names:
        present &= pd.notna(tidy_values(name, frame[name]).to_numpy())
    return present


def repeats(frame: pd.DataFrame, grouping: Grouping, least: int = 0) -> Indices:
    """The position of each row of a later table, as often as its frequency or ``least`` times.

    A table without the column of frequencies has each row once.
    """
    positions, name = np.arange(len(frame)), grouping.frequency
    if name is None or name not in frame.columns:
        return positions
    return np.repeat(positions, _frequencies(frame[name], 1).clip(min=least))


def _frequencies(values: pd.Series, covariates: int) -> Indices:
    """How many rows each stands for, if a table that long is within the limits."""
    counts = tidy_values(values.name, values)
    numeric = types.is_float_dtype(counts)
    wrong = ~((counts >= 0) & (counts % 1 == 0)) if numeric else pd.Series([True])
    if wrong.any():
        row = int(wrong.argmax())
        held = "no value" if pd.isna(counts[row]) else values.iloc[row]
        raise InputError(
            f"The frequency {values.name!r} must be whole numbers from 0, but data row {row + 1} "
            f"has {held}. For sampling weights, use weights=."
        )
    if counts.sum() > (limit := min(MAX_ROWS, MAX_CELLS // max(covariates, 1))):
        raise InputError(
            f"The frequency {values.name!r} adds up to {counts.sum():,.0f} rows, and the limit "
            f"for these columns is {limit:,}."
        )
    return counts.to_numpy().astype(np.intp)
