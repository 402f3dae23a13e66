"""What the user asked of a table, apart from its rows."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.priors import Priors


@dataclass(frozen=True)
class Question:
    """The columns of an analysis, their encodings and the roles that the user gave them.

    Attributes
    ----------
    instruments, controls, candidates
        Positions in ``schema.covariates`` of the columns whose role the user declared.
    covariates
        Every covariate's name in the user's order, those in ``unused`` included.
    unused
        The covariates that carry no information, each with the reason.
    left_out
        The table's other columns, when naming the roles of some has left them out.
    missing_codes
        The codes that were found to stand for missing values, in words.
    complete
        The covariates whose gaps cannot be filled in, so that a row without one is dropped.
    doses
        The declared instruments that were read as quantities, but whose values may be ids.
    given
        Which of ``covariates`` and ``missing`` the user passed, since both have defaults.
    """

    schema: Schema
    grouping: Grouping
    instruments: frozenset[int]
    controls: frozenset[int]
    candidates: frozenset[int]
    priors: Priors
    covariates: tuple[Hashable, ...]
    unused: Mapping[Hashable, str]
    left_out: tuple[Hashable, ...]
    missing_codes: tuple[str, ...]
    complete: tuple[Hashable, ...]
    given: tuple[str, ...]
    doses: tuple[Hashable, ...]

    def focused(self, j: int) -> Self:
        """The same question with treatment ``j`` first, and the others in their order."""
        treatments = list(self.schema.treatments)
        treatments.insert(0, treatments.pop(j))
        return replace(self, schema=replace(self.schema, treatments=tuple(treatments)))

    @property
    def held_fixed(self) -> frozenset[int]:
        """The columns that cannot be instruments: declared controls, or all but the candidates."""
        if self.candidates:
            return self.schema.positions - self.candidates
        return self.controls

    @property
    def required(self) -> list[Hashable]:
        """The columns that a row must have in order to be scored."""
        return [*self.schema.targets, *self.complete]

    @property
    def believed(self) -> dict[int, float]:
        """The probabilities that ``priors`` gives to single columns, by position."""
        named = self.priors.instrument
        return {j: named[name] for j, name in enumerate(self.schema.names) if name in named}

    @property
    def unquoted_codes(self) -> tuple[str, ...]:
        """``missing_codes`` with the columns' names alone, since a code may be one person's."""
        names = (*self.schema.targets, *self.grouping.names, *self.covariates)
        starts = {f"{name} = ": f"codes in {name}" for name in names}
        return tuple(
            next((starts[start] for start in starts if text.startswith(start)), text)
            for text in self.missing_codes
        )

    @property
    def labels(self) -> pd.Index:
        """``covariates`` as the index of a result table."""
        return pd.Index(self.covariates, name="column", tupleize_cols=False)

    def names(self, columns: Iterable[int]) -> tuple[Hashable, ...]:
        """The names of the covariates at these positions, in the user's order."""
        chosen = {self.schema.covariates[position].name for position in columns}
        return tuple(name for name in self.covariates if name in chosen)
