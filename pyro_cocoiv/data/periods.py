"""Periods of time, and the runs of them that serve as clusters."""

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import label, tidy_values
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Indices

_MIN_RUNS = 8
# A year and its quarter, month or week, such as 2020Q1, 2020m3 or 2020-03.
_PART_OF_YEAR = r"^(\d{4})(?:[- ]?[qmw]|[-/])(\d{1,2})$"


def period_ranks(values: pd.Series) -> Indices:
    """Each row's place (rows,) among the distinct periods, from 0 for the earliest.

    Raises
    ------
    InputError
        If a period is missing, or the periods have no order.
    """
    if isinstance(values.dtype, pd.PeriodDtype):
        times = values.rank(method="dense")
    elif isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        times = values.cat.codes.where(values.notna())
    else:
        times = tidy_values(
            values.name, values.astype(object) if values.dtype == "category" else values
        )
    if gaps := int(times.isna().sum()):
        raise InputError(f"The time column {values.name!r} has no period in {gaps:,} of its rows.")
    if not types.is_numeric_dtype(times):
        parts = times.str.extract(_PART_OF_YEAR).astype(float)
        if (unread := parts[0].isna()).any():
            raise InputError(
                f"The time column {values.name!r} has labels with no order, such as "
                f"{times[unread].iloc[0]!r}. Give numbers, dates or an ordered category."
            )
        times = 100 * parts[0] + parts[1]
    return np.unique(times.to_numpy(), return_inverse=True)[1]


def runs(values: pd.Series) -> tuple[Indices, pd.Index]:
    """Each row's run of consecutive periods (rows,), and each run's span in words.

    Long runs are nearly independent though neighbouring periods are not, so they can be clusters
    (Bester, Conley and Hansen 2011). T periods make min(T, max(8, 1.5·∛T)) runs of equal length.
    """
    ranks = period_ranks(values)
    first_rows = np.unique(ranks, return_index=True)[1]
    periods = len(first_rows)
    count = min(periods, max(_MIN_RUNS, round(1.5 * periods ** (1 / 3))))
    run = np.arange(periods) * count // periods
    spans = [
        " to ".join(dict.fromkeys(map(_written, values.iloc[first_rows[run == k][[0, -1]]])))
        for k in range(count)
    ]
    return run[ranks], pd.Index(spans, name=values.name)


def _written(period: object) -> str:
    return label(period) if isinstance(period, float) else str(period).removesuffix(" 00:00:00")
