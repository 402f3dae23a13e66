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
