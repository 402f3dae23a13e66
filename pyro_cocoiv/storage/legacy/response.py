"""The response curve of releases 0.1 and 0.2, and its band."""

import numpy as np
from scipy.interpolate import CubicSpline

from pyro_cocoiv.storage.legacy.regression import Array, Estimate, FirstStage, Interval
from pyro_cocoiv.storage.legacy.study import Content, Study, read_small


class Response:
    """E[y | do(x)] = level + slope · x + basis(x) · coefficients, with errors from both stages.

    The slope is 2SLS on the outcome less the saved ``bend``, if there is one. The gap to the bend's
    runner-up stands for the error of the spline itself.

    Attributes
    ----------
    y
        The outcome (rows,) less the bend, net of the controls.
    spread
        How far one standard deviation of the combined instrument moves the user's treatment.
    """

    def __init__(self, study: Study, stage: FirstStage, bend: Content | None) -> None:
        design, self._study, self._bend = study.design, study, bend
        outcome, coefficients = study.y, np.empty(0)
        exposure = bend_influence = np.empty((design.rows, 0))
        if bend is not None:
            outcome = bend["straightened"].require(design.rows).read()
            coefficients = bend["coefficients"].require(range(100)).read()
            exposure, bend_influence = (
                bend[key].require(design.rows, len(coefficients)).read()
                for key in ("exposure", "influence")
            )
        self.y, weights = stage.controls.partial(outcome), stage.slope_weights
        self.slope = stage.two_stage(self.y)
        self.spread = float(np.sqrt(np.mean(stage.fitted**2)) * study.treatment["scale"])
        errors, untreated = (
            self.y - self.slope.value * stage.x,
            outcome - self.slope.value * study.x,
        )
        level, self._noise = design.mean(untreated), errors.var()
        slope_influence = weights * errors - bend_influence @ ((weights * design.root) @ exposure)
        level_influence = design.weights * (untreated - level) / design.rows
        level_influence -= bend_influence @ design.mean(exposure)
        level_influence -= slope_influence * design.mean(study.x)
        influence = np.column_stack([level_influence, slope_influence, bend_influence])
        self._coefficients = np.array([level, self.slope.value, *coefficients])
        self._covariance = stage.covariance(influence)
        runner_up = None if bend is None else bend["runner_up"]
        self._runner_up = None if runner_up is None else Response(study, stage, runner_up)

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments, in encoded units."""
        x, design = self._study.x, self._study.design
        slopes = self._spline(x)[1]
        loadings = np.array([0.0, 1.0, *design.mean(slopes)])
        value, variance = loadings @ self._coefficients, loadings @ self._covariance @ loadings
        if self._runner_up is not None:
            variance += (value - self._runner_up.average_derivative().value) ** 2
        # The slope at the two outermost rows is a guess, which matters if the curve is steep there.
        ends = slopes[[x.argmin(), x.argmax()]] @ self._coefficients[2:]
        return design.wald(value, variance + np.sum((ends / len(x) / 2) ** 2))

    def band(self, interval: Interval) -> Content:
        """The curve as a table in the user's units, with all the doubts of their ``interval``."""
        study, estimate = self._study, self.average_derivative()
        critical, (labels, x) = study.design.critical, _grid(study)
        values, variance = self._curve(x)
        # Whatever the interval adds to the Wald one tilts the curve about its centre.
        reach = np.divide(interval, study.unit) - estimate.value
        beyond = np.sqrt((reach**2 - (critical * estimate.std_error) ** 2).clip(min=0))
        offset = (x - study.design.mean(study.x))[:, None]
        tilt = np.abs(offset).clip(min=1e-300) * np.where(offset > 0, beyond, beyond[::-1])
        margins = np.hypot(critical * np.sqrt(variance)[:, None], tilt)
        if self._bend is not None:
            margins[(x < study.x.min() - 1e-9) | (x > study.x.max() + 1e-9)] = np.inf
        band = np.column_stack([values, values - margins[:, 0], values + margins[:, 1]])
        band = band * study.outcome["scale"] + study.outcome["center"]
        return bounded_table(band, labels, study.treatment["name"])

    def _curve(self, x: Array) -> tuple[Array, Array]:
        """The curve at ``x``, and its variance."""
        loadings = np.column_stack([np.ones(len(x)), x, self._spline(x)[0]])
        values = loadings @ self._coefficients
        variance = ((loadings @ self._covariance) * loadings).sum(axis=1)
        if self._runner_up is not None:
            # Nonlinear confounding leaks into a bend, so allow a tenth of the noise's deviation.
            variance += (values - self._runner_up._curve(x)[0]) ** 2 + 0.1**2 * self._noise
        return values, variance

    def _spline(self, x: Array) -> tuple[Array, Array]:
        """The bend's basis and its derivative, each (len(x), coefficients).

        Cardinal cubic splines times exp(growth(x)), continued as lines beyond the outer knots.
        With no growth, the two that a line spans are left out.
        """
        if self._bend is None:
            return np.empty((len(x), 0)), np.empty((len(x), 0))
        knots, growth = self._bend["knots"].require(range(102)).read(), self._bend["growth"]
        inside, identity = x.clip(knots[0], knots[-1]), np.eye(len(knots))
        cardinal = CubicSpline(knots, identity[:, 1:-1] if growth is None else identity)
        values, slopes = cardinal(inside), cardinal(inside, 1)
        if growth is not None:
            exponent = CubicSpline(*read_small(growth))
            envelope, rate = np.exp(exponent(inside))[:, None], exponent(inside, 1)[:, None]
            values, slopes = values * envelope, (slopes + values * rate) * envelope
        return values + slopes * (x - inside)[:, None], slopes


def bounded_table(values: Array, labels: list, name: object) -> Content:
    """A saved table of estimates and their bounds (labels, 3), on an index of this name."""
    columns = dict(zip(("estimate", "lower", "upper"), values.T.tolist(), strict=True))
    return {"rows": {"labels": labels, "names": [name]}, "columns": columns}


def _grid(study: Study) -> tuple[list, Array]:
    """Both arms, or 100 points over the treatment's central 98%, as labels and encoded."""
    treatment = study.treatment
    if treatment["kind"] == "binary":
        return list(treatment["levels"]), np.array([0.0, 1.0])
    x = study.x * treatment["scale"] + treatment["center"]
    low, high = np.quantile(x, [0.01, 0.99])
    step = 10 ** np.floor(np.log10((high - low or x.std()) / 20))
    grid = np.linspace(np.ceil(low / step) * step, np.floor(high / step) * step, 100)
    return grid.tolist(), (grid - treatment["center"]) / treatment["scale"]
