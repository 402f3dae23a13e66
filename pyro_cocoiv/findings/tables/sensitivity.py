"""The answer if the instruments had a direct effect on the outcome."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.findings.findings import BOUNDED, Findings


def sensitivity_table(findings: Findings, direct: ArrayLike | None) -> pd.DataFrame:
    """The answer less each direct effect over the instrument's first-stage slope."""
    effect, spread = findings.effect, findings.spread
    if effect.estimate is None or effect.std_error is None or spread is None:
        raise effect.missing()
    if direct is None:
        reach = (abs(effect.estimate) + 2 * effect.std_error) * spread
        direct = reach * np.arange(-10, 11) / 10
    index = pd.Index(np.atleast_1d(direct), dtype=float, name="direct_effect")
    answer = effect.estimate, *effect.working_interval
    shifted = np.subtract(answer, index.to_numpy()[:, None] / spread)
    return pd.DataFrame(shifted, index=index, columns=BOUNDED)
