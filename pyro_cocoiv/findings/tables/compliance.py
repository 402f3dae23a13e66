"""Who a binary instrument moves: the three types' shares, and what compliers are like.

Each quantity is an IV slope with the default's instrument, so it is about the same people as the
estimate. It assumes that the instrument moves nobody the other way (Abadie 2003).
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.findings import BOUNDED
from pyro_cocoiv.findings.tables.features import regressors
from pyro_cocoiv.moments.compliers import binary_feature
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.jackknife import score_of
from pyro_cocoiv.moments.linear import two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.specification import Specification
from pyro_cocoiv.regression.intervals import hull
from pyro_cocoiv.regression.linalg import Array


def shares(specification: Specification, level: float) -> pd.DataFrame:
    """Those who follow the instrument, are treated without it, and are untreated with it.

    Raises
    ------
    InputError
        Unless there is one binary instrument and a binary treatment.
    """
    x, z, moments = specification.study.x, _offered(specification), specification.moments
    slopes = {
        "compliers": _slope(moments, x, z, level),
        "always-takers": _slope(moments, x * (1 - z), 1 - z, level),
        "never-takers": _slope(moments, (1 - x) * z, z, level),
    }
    table = pd.DataFrame.from_dict(slopes, "index", columns=[*BOUNDED, "std_error"])
    return table.assign(**table[["lower", "upper"]].clip(0, 1)).rename_axis("type")


def complier_means(specification: Specification, level: float) -> pd.DataFrame:
    """Each control's mean among everyone, and among compliers: the IV slope of w·x on x.

    It uses the rows on which the control is recorded, and raises as :func:`shares` does.
    """
    _offered(specification)
    study, rows = specification.study, []
    controls = regressors(study, study.schema.positions - specification.split, every_level=True)
    for values in controls.to_numpy().T:
        recorded = 1.0 - np.isnan(values)
        mean = study.design.mean(np.nan_to_num(values)) / study.design.mean(recorded)
        targets = np.nan_to_num(values - mean) * study.x, recorded * study.x
        *gaps, error = _slope(specification.moments, *targets, level)
        rows.append([mean, *(mean + gap for gap in gaps), error])
    index = controls.columns.rename("covariate")
    return pd.DataFrame(rows, index, ["everyone", "compliers", "lower", "upper", "std_error"])


def _offered(specification: Specification) -> Array:
    """The binary instrument, coded so that it raises the treatment."""
    study, moments = specification.study, specification.moments
    feature = binary_feature(study, specification.split)
    if feature is None or study.schema.treatment.kind != "binary":
        raise InputError("Compliers are counted for one binary instrument and a binary treatment.")
    z = study.d[:, feature]
    return z if moments.partial(z) @ moments.fitted > 0 else 1 - z


def _slope(base: Moments, outcome: Array, treatment: Array, level: float) -> tuple[float, ...]:
    """The IV slope with the instruments of ``base``, its interval's ends and its error."""
    moments = replace(
        base, outcome=outcome, treatments=treatment[:, None], direct=base.direct[:, :0]
    )
    if not np.any(np.abs(moments.x) > 1e-9):
        return np.nan, -np.inf, np.inf, np.nan
    slope = two_stage_least_squares(moments)
    if not np.any(np.abs(moments.residuals) > 1e-9 * np.abs(moments.y).max()):
        # Nobody is treated without the instrument, or all compliers are alike.
        return slope.value, slope.value, slope.value, 0.0
    score = score_of(moments, FirstStage(moments).index)
    return slope.value, *hull(score.confidence_set(level)), slope.std_error
