"""What the networks hand to the estimators."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Learned:
    """Named instruments and controls, with a row for each row that they were computed for."""

    instruments: pd.DataFrame
    controls: pd.DataFrame

    @classmethod
    def nothing(cls, rows: int) -> "Learned":
        """No columns, as when no network was trained."""
        empty = pd.DataFrame(index=pd.RangeIndex(rows))
        return cls(empty, empty)

    def followed_by(self, other: "Learned") -> "Learned":
        """These rows, and then the other's."""
        instruments = pd.concat([self.instruments, other.instruments], ignore_index=True)
        return Learned(instruments, pd.concat([self.controls, other.controls], ignore_index=True))
