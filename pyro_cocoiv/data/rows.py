"""Which of a table's rows an analysis can use."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import tidy_values
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.limits import MIN_ROWS
from pyro_cocoiv.data.schema import listed, require_columns
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Mask


def usable_rows(
    frame: pd.DataFrame,
    treatment: Hashable,
    outcome: Hashable,
    grouping: Grouping,
    complete: Sequence[Hashable],
) -> tuple[pd.DataFrame, dict[str, int]]:
    """The rows to analyse, and how many were dropped for having each fault."""
    usable, dropped = np.ones(len(frame), dtype=bool), {}

    def drop(fault: str, rows: Mask) -> None:
        if count := int(np.sum(usable & rows)):
            usable[rows], dropped[fault] = False, count

    drop("no treatment or outcome", ~rows_with(frame, [treatment, outcome]))
    drop("weight zero", grouping.read_weights(frame) == 0)
    drop(f"no value of {listed(complete)}", ~rows_with(frame, complete))
    alone = np.zeros_like(usable)
    alone[usable] = grouping.singletons(frame[usable])
    drop("an absorbed group to themselves", alone)
    if usable.sum() < MIN_ROWS:
        faults = "".join(f" {count:,} had {fault}." for fault, count in dropped.items())
        raise InputError(
            f"Too few rows: {usable.sum()} can be used for {treatment!r} and {outcome!r}, and at "
            f"least {MIN_ROWS} are needed.{faults}"
        )
    if usable.all():
        return frame, dropped
    for name in frame.columns.drop(grouping.names):
        tidy_values(name, frame[name])  # So that an error gives the row's place in the whole table.
    return frame[usable], dropped


def rows_with(frame: pd.DataFrame, names: Sequence[Hashable]) -> Mask:
    """Whether each row has a value in all of these columns."""
    require_columns(frame, names)
    present = np.ones(len(frame), dtype=bool)
    for name in names:
        present &= tidy_values(name, frame[name]).notna().to_numpy()
    return present
