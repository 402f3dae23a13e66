"""What OLS and the textbook model make of the same question."""

import numpy as np
import pandas as pd

from pyro_cocoiv.data.question import Question
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.findings import BOUNDED, TEXTBOOK
from pyro_cocoiv.moments.linear import Estimate, least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.specification import Specifications
from pyro_cocoiv.regression.intervals import hull
from pyro_cocoiv.regression.linalg import Indices
from pyro_cocoiv.roles.terms import Split


def comparisons_table(specifications: Specifications, effect: Effect) -> pd.DataFrame:
    """OLS without and with the controls, and the textbook 2SLS, at the level of ``effect``."""
    study, level = specifications.study, effect.level
    plain, adjusted = _ols(study, np.arange(0)), adjusted_ols(study, effect)
    rows = {
        "OLS, plain": (plain.value, *plain.interval(level)),
        "OLS, adjusted": (adjusted.value, *adjusted.interval(level)),
    }
    if textbook := specifications.get("linear"):
        rows[TEXTBOOK] = textbook.slope.value, *hull(textbook.score.confidence_set(level))
    return pd.DataFrame.from_dict(rows, "index", columns=BOUNDED) * study.schema.effect_unit


def adjusted_ols(study: Study, effect: Effect) -> Estimate:
    """OLS with the controls, in encoded units."""
    split = sorted(known_instruments(study, effect))
    return _ols(study, np.delete(np.arange(study.schema.width), study.schema.values(split)))


def known_instruments(question: Question, effect: Effect) -> Split:
    """The columns that adjusted OLS leaves out, since adjusting for one magnifies its bias.

    Columns that only may be instruments stay in, since leaving out a confounder is worse.
    """
    known = effect.instruments if question.instruments or effect.verdict == "identified" else ()
    return frozenset(j for j, name in enumerate(question.schema.names) if name in known)


def _ols(study: Study, controls: Indices) -> Estimate:
    return least_squares(
        Moments.of(study.y, study.treatments, study.d[:, :0], study.d, study.design, controls)
    )
