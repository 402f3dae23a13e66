"""The estimators by name."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators import gmm, kernel, many_instruments, orthogonal, series
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.linear import Estimate, two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.response import Curve, Response
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.intervals import LEVEL, Interval, require_level
from pyro_cocoiv.regression.linalg import Array

SLOPES: dict[str, Callable[[Moments, int], Estimate]] = {
    "2sls": lambda moments, seed: two_stage_least_squares(moments),
    "gmm": lambda moments, seed: gmm.gmm(moments),
    "dml": orthogonal.dml,
    "ortho": orthogonal.ortho,
}
CURVES: dict[str, Callable[[Moments, int], Curve]] = {
    "poly2sls": lambda moments, seed: series.poly2sls(moments),
    "kernel_iv": kernel.kernel_iv,
}
# These fit a first stage of their own to the instrument columns.
MANY: dict[str, Callable[[FirstStage], Estimate]] = {
    "liml": many_instruments.liml,
    "ujive": many_instruments.ujive,
}
NAMES = (*SLOPES, *CURVES, *MANY)
_ANY_TREATMENTS = ("2sls", "gmm", *MANY)


@dataclass(frozen=True)
class Result:
    """An effect with its interval. ``curve(grid)`` gives values and standard errors."""

    estimate: float
    std_error: float
    interval: Interval
    curve: Callable[[Array], tuple[Array, Array]] | None


def require_known(name: str) -> None:
    """Refuse a name that is not an estimator's."""
    if name not in NAMES:
        raise InputError(f"estimator must be one of {', '.join(NAMES)}, not {name!r}.")


def solve(
    estimator: str, response: Response, stage: FirstStage, seed: int
) -> tuple[Estimate, Curve | None]:
    """One estimator's average derivative, and its curve if it fits one.

    Each is fitted to the moments of the 2SLS ``response``, and gets its nonlinearity added.
    ``stage`` has the instrument columns as they are.

    Raises
    ------
    InputError
        If the estimator takes only one treatment, and there are several.
    """
    require_known(estimator)
    if response.moments.x.shape[1] > 1 and estimator not in _ANY_TREATMENTS:
        raise InputError(
            f"{estimator} takes one treatment. {', '.join(_ANY_TREATMENTS)} take several."
        )
    if estimator in MANY:
        return response.shifted(MANY[estimator](stage)), None
    if estimator == "2sls":
        return response.average_derivative(), response
    if estimator in SLOPES:
        return response.shifted(SLOPES[estimator](response.moments, seed)), None
    moments = response.moments
    curve = Response(moments, response.nonlinearity, CURVES[estimator](moments, seed))
    return curve.average_derivative(), curve


def estimate(
    estimator: str,
    *,
    outcome: ArrayLike,
    treatment: ArrayLike,
    instruments: ArrayLike,
    controls: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    seed: int = 0,
    level: float = LEVEL,
) -> Result:
    """Run one estimator on arrays, with an intercept. Rows are matched by position."""
    require_known(estimator)
    y = _matrix("outcome", outcome, None, single=True)[:, 0]
    x = _matrix("treatment", treatment, len(y), single=True)[:, 0]
    z = _matrix("instruments", instruments, len(y))
    given = z[:, :0] if controls is None else _matrix("controls", controls, len(y))
    codes = None
    if clusters is not None:
        codes = pd.factorize(np.asarray(clusters).ravel())[0]
        if len(codes) != len(y) or codes.min() < 0 or codes.max() < 1:
            raise InputError("clusters needs a label for each row, and more than one label.")
    scaled = None
    if weights is not None:
        scaled = _matrix("weights", weights, len(y), single=True)[:, 0]
        if scaled.min() <= 0:
            raise InputError("weights must be positive.")
        scaled = scaled / scaled.mean()
    level, moments = (
        require_level(level),
        Moments.of(y, x, z, given, SamplingDesign(len(y), codes, scaled)),
    )
    if moments.x.var() <= 1e-12 * x.var():
        raise InputError("The treatment is constant once the controls are held fixed.")
    slope, fitted = solve(estimator, Response(moments, None), FirstStage(moments), seed)
    curve = fitted.curve if fitted and estimator in CURVES else None
    return Result(slope.value, slope.std_error, slope.interval(level), curve)


def _matrix(name: str, values: ArrayLike, rows: int | None, single: bool = False) -> Array:
    matrix = np.array(values, dtype=float, ndmin=1)
    matrix = matrix.reshape(len(matrix), -1)
    if rows not in (None, len(matrix)) or (single and matrix.shape[1] != 1):
        raise InputError(
            f"{name} has shape {np.shape(values)}, which does not fit the other arrays."
        )
    if not np.isfinite(matrix).all():
        raise InputError(f"{name} has missing or infinite values.")
    return matrix
