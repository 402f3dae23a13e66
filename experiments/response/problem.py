"""A draw from a design whose response is known."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Problem:
    """The rows to fit, the other arguments of ``fit``, and h at the rows of ``test``.

    An error is the mean of (estimate − ``truth``)² over ``scale``².
    """

    frame: pd.DataFrame
    arguments: dict[str, Any]
    test: pd.DataFrame
    truth: Array
    scale: float = 1.0

    @classmethod
    def split(
        cls, response: Array, error: Array, z: dict[str, Any], w: dict[str, Any], x: Array
    ) -> "Problem":
        """Fit the first half of the rows and test on the second, in the outcome's deviations."""
        table, rows = pd.DataFrame({"x": x, "y": response + error, **z, **w}), len(x) // 2
        arguments = {"instruments": list(z), "controls": list(w)}
        test = table.loc[rows:, ["x", *w]]
        return cls(table[:rows], arguments, test, response[rows:], float(table["y"][:rows].std()))
