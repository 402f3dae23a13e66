"""Everything that a summary or a report shows. It holds no rows."""

from dataclasses import dataclass

import pandas as pd

from pyro_cocoiv.data.question import Question
from pyro_cocoiv.effects.effect import Effect
from pyro_cocoiv.release import RELEASE


@dataclass(frozen=True)
class Findings:
    """The default estimator's answer to a question.

    Attributes
    ----------
    units
        The number of independent rows or clusters.
    response
        The curve and its band over the central 98% of the treatment. None without an estimate.
    spread
        How far one standard deviation of the combined instrument moves the treatment.
    release
        The release that reported these findings.
    today
        For a loaded fit, the answer under this release's rules if it is another one.
    """

    question: Question
    rows: int
    units: int
    rows_dropped: int
    effect: Effect
    roles: pd.DataFrame
    comparisons: pd.DataFrame
    curved: bool
    response: pd.DataFrame | None
    spread: float | None
    release: str = RELEASE
    today: Effect | None = None
