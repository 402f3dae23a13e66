"""Read the study design from a table's columns."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import group_labels, tidy_values
from pyro_cocoiv.data.schema import require_columns
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.absorbing import singletons
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices, Mask


@dataclass(frozen=True)
class Grouping:
    """The names of the cluster, weight and fixed-effect columns.

    Attributes
    ----------
    verbatim
        Labels count as they are written, and groups of one row stay. Fits in formats 1 to 3 were
        made so, and need it to recognise their tables.
    """

    cluster: tuple[Hashable, ...] = ()
    weights: Hashable | None = None
    absorb: tuple[Hashable, ...] = ()
    verbatim: bool = False

    @property
    def names(self) -> list[Hashable]:
        """Each column once. A column may be both a cluster and absorbed."""
        names = (*self.cluster, self.weights, *self.absorb)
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
        return SamplingDesign.of(
            len(frame),
            [self._groups("cluster", frame[name])[0] for name in self.cluster],
            # New rows may have weight zero, and still need their group's mean.
            None if self.weights is None else weights.clip(min=1e-100),
            self._absorbed(frame),
        )

    def singletons(self, frame: pd.DataFrame) -> Mask:
        """The rows that the absorbed effects fit exactly. They say nothing, yet count as data."""
        absorbed = None if self.verbatim else self._absorbed(frame)
        return np.zeros(len(frame), dtype=bool) if absorbed is None else singletons(absorbed)

    def hashes(self, frame: pd.DataFrame) -> Indices | None:
        """A number (rows, fixed effects) that an absorbed group has in every table."""
        require_columns(frame, self.absorb)
        groups = [self._groups("absorbed", frame[name]) for name in self.absorb]
        # 52 bits, so that they are exact as floats too.
        hashed = [
            pd.util.hash_array(labels.astype(str).astype(object))[codes] >> 12
            for codes, labels in groups
        ]
        return np.column_stack(hashed).astype(np.intp) if groups else None

    def _absorbed(self, frame: pd.DataFrame) -> Indices | None:
        groups = [self._groups("absorbed", frame[name])[0] for name in self.absorb]
        return np.column_stack(groups) if groups else None

    def _groups(self, part: str, values: pd.Series) -> tuple[Indices, np.ndarray]:
        """Each row's code, and each code's label."""
        if not self.verbatim:
            values = group_labels(values)
        elif not types.is_numeric_dtype(values):
            values = values.astype("string").str.strip().replace("", pd.NA)
        codes, labels = pd.factorize(values)
        if (codes < 0).any():
            raise InputError(f"The {part} column {values.name!r} has missing values.")
        return codes, np.asarray(labels)
