"""What the user asked of a table, apart from its rows."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import pandas as pd

from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.schema import Schema


@dataclass(frozen=True)
class Question:
    """The columns of an analysis, their encodings and the roles that the user gave them.

    Attributes
    ----------
    instruments, controls
        Positions in ``schema.covariates`` of the columns whose role the user declared.
    covariates
        Every covariate's name in the user's order, those in ``unused`` included.
    unused
        The covariates that carry no information, each with the reason.
    """

    schema: Schema
    grouping: Grouping
    instruments: frozenset[int]
    controls: frozenset[int]
    covariates: tuple[Hashable, ...]
    unused: Mapping[Hashable, str]

    @property
    def labels(self) -> pd.Index:
        """``covariates`` as the index of a result table."""
        return pd.Index(self.covariates, name="column", tupleize_cols=False)

    def names(self, columns: Iterable[int]) -> tuple[Hashable, ...]:
        """The names of the covariates at these positions, in the user's order."""
        chosen = {self.schema.covariates[position].name for position in columns}
        return tuple(name for name in self.covariates if name in chosen)
