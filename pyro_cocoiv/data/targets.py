"""What a treatment and an outcome can be."""

from collections.abc import Hashable

import pandas as pd

from pyro_cocoiv.data.arms import with_arms
from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.labels import Codebook
from pyro_cocoiv.data.limits import MIN_UNUSUAL_ROWS
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, unusual_rows


def describe_treatment(values: pd.Series, labels: Codebook) -> Column:
    """Like any target, but codes for arms are no dose unless they are known to be in order."""
    column = Column.describe(values.name, values, numeric=True)
    unordered = isinstance(values.dtype, pd.CategoricalDtype) and not values.cat.ordered
    if (column.kind == "categorical" and len(column.levels) > 2) or (
        column.kind == "continuous" and unordered
    ):
        arms = [labels.get(arm, arm) for arm in values.dropna().unique()]
        raise InputError(
            f"The treatment {column.name!r} has {len(column.levels) or len(arms)} labels "
            f"({listed(arms, 4)}), and over two arms are not supported. Keep the rows of two arms. "
            "If it is a dose, give it as numbers: for a labelled file, read it with "
            f"numeric=[{column.name!r}] (--numeric {column.name})."
        )
    return describe_target("treatment", values, labels)


def describe_target(part: str, values: pd.Series, labels: Codebook) -> Column:
    """A column of numbers or of two labels. ``part`` is its name in an error."""
    column = Column.describe(values.name, values, numeric=True)
    if len(column.levels) == 1:
        raise InputError(f"The {part} {column.name!r} is constant.")
    if column.kind == "categorical":
        raise InputError(
            f"The {part} {column.name!r} has {len(column.levels)} labels, such as "
            f"{column.levels[0]!r}. It must hold numbers, or exactly two labels."
        )
    return with_arms(part, column, values, labels) if column.kind == "binary" else column


def refuse_rare(label: str, name: Hashable, values: Array) -> None:
    """Robust errors shrink to nothing when a few rows carry all the variation."""
    least = min(MIN_UNUSUAL_ROWS, len(values) // 6)
    if (count := unusual_rows(values)) < least:
        raise InputError(
            f"The {label} {name!r} is constant but for {count} of its rows, and at least "
            f"{least} must differ."
        )
