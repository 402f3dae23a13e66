"""Cells of a file that cannot be read. They are a fault only in a column that is used."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyro_cocoiv.errors import InputError


@dataclass(frozen=True, repr=False)
class Unreadable:
    """What a reader puts in place of a value. ``message`` is the error for using its column."""

    message: str

    def __repr__(self) -> str:
        return "<unreadable>"


def unreadable_column(name: object, cause: object, rows: int) -> pd.Series:
    """A column of which nothing could be read, because of this ``cause``."""
    message = f"Column {name!r} cannot be read ({cause}). Leave it out, or save it as plain values."
    return pd.Series(np.full(rows, Unreadable(message)))


def refuse_unreadable(values: pd.Series) -> None:
    """Refuse a column that has an unreadable cell."""
    if values.dtype == object and pd.api.types.infer_dtype(values).startswith("mixed"):
        for cell in (cell for cell in values if isinstance(cell, Unreadable)):
            raise InputError(cell.message)
