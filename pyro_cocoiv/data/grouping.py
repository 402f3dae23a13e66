"""Read the study design from a table's columns."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import tidy_values
from pyro_cocoiv.data.schema import require_columns
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices


@dataclass(frozen=True)
class Grouping:
    """The names of the cluster, weight and fixed-effect columns."""

    cluster: Hashable | None = None
    weights: Hashable | None = None
    absorb: tuple[Hashable, ...] = ()

    @property
    def names(self) -> list[Hashable]:
        """Each column once. A column may be both the cluster and absorbed."""
        names = (self.cluster, self.weights, *self.absorb)
        return list(dict.fromkeys(name for name in names if name is not None))

    def read_weights(self, frame: pd.DataFrame) -> Array:
        """The weights as given, or ones. A missing weight is NaN."""
        if self.weights is None:
            return np.ones(len(frame))
        values = tidy_values(self.weights, frame[self.weights])
        if not types.is_float_dtype(values) or (values < 0).any():
            raise InputError(
                f"The weights {self.weights!r} must be numbers, none of them negative."
            )
        return values.to_numpy()

    def design(self, frame: pd.DataFrame) -> SamplingDesign:
        """The design of these rows."""
        require_columns(frame, self.names)
        weights = self.read_weights(frame)
        if np.isnan(weights).any():
            raise InputError(f"The weights {self.weights!r} have missing values.")
        groups = [_codes("absorbed", frame[name]) for name in self.absorb]
        return SamplingDesign(
            len(frame),
            None if self.cluster is None else _codes("cluster", frame[self.cluster]),
            None if self.weights is None else weights / weights.mean(),
            np.column_stack(groups) if groups else None,
        )


def _codes(label: str, values: pd.Series) -> Indices:
    if not types.is_numeric_dtype(values):
        values = values.astype("string").str.strip().replace("", pd.NA)
    codes = pd.factorize(values)[0]
    if (codes < 0).any():
        raise InputError(f"The {label} column {values.name!r} has missing values.")
    return codes
