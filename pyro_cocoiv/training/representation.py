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

    def followed_by(self, other: "Representation") -> "Representation":
        """These rows, and then the other's."""
        instruments = pd.concat([self.instruments, other.instruments], ignore_index=True)
        controls = pd.concat([self.controls, other.controls], ignore_index=True)
        return Representation(instruments, controls)
