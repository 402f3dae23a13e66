"""What the networks hand to the estimators. It imports no torch, since a screening has one too."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Representation:
    """Summaries of the draws of Z and C, as named columns with a row for each row of a study.

    Under cross-fitting, each row's values come from networks that never saw it.
    """

    instruments: pd.DataFrame
    controls: pd.DataFrame

    @classmethod
    def empty(cls, rows: int) -> "Representation":
        """No columns, as when no network was trained."""
        nothing = pd.DataFrame(index=pd.RangeIndex(rows))
        return cls(nothing, nothing)

    @property
    def table(self) -> pd.DataFrame:
        """All the columns side by side."""
        return pd.concat([self.instruments, self.controls], axis=1)
