"""Who a binary instrument moves: the three types' shares, and what compliers are like."""

import numpy as np
import pandas as pd

from pyro_cocoiv.appendix.features import regressors
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.compliers import binary_feature
from pyro_cocoiv.effects.findings import BOUNDED
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.confidence import Confidence
from pyro_cocoiv.estimators.intervals import hull
from pyro_cocoiv.estimators.problem import Estimate
from pyro_cocoiv.regression.linalg import Array


class Compliance:
    """Each quantity is an IV slope with the default's instrument, so it is about the same people.

    It assumes that the instrument moves nobody the other way (Abadie 2003).
    """

    def __init__(self, analysis: Checked) -> None:
        self.study = study = analysis.study
        feature = binary_feature(study, analysis.found.split)
        if feature is None or study.schema.treatment.kind != "binary":
            raise InputError(
                "Compliers are counted for one binary instrument and a binary treatment."
            )
        self._problem, z = analysis.instruments.problem("terms"), study.d[:, feature]
        raises = self._problem.partial(z) @ self._problem.moved > 0
        self._offered, self._split = z if raises else 1 - z, analysis.found.split

    def shares(self) -> pd.DataFrame:
        """Those who follow the instrument, are treated without it, and are untreated with it."""
        x, offered = self.study.x, self._offered
        slopes = {
            "compliers": self._slope(x, offered),
            "always-takers": self._slope(x * (1 - offered), 1 - offered),
            "never-takers": self._slope((1 - x) * offered, offered),
        }
        table = pd.DataFrame.from_dict(slopes, "index", columns=[*BOUNDED, "std_error"])
        return table.assign(**table[["lower", "upper"]].clip(0, 1)).rename_axis("type")

    def means(self) -> pd.DataFrame:
        """Each control's mean among everyone and among compliers, where it is recorded."""
        study, design, rows = self.study, self.study.design, []

        controls = regressors(study, study.schema.positions - self._split, every_level=True)
        for values in controls.to_numpy().T:
            recorded = 1.0 - np.isnan(values)
            mean = design.mean(np.nan_to_num(values)) / design.mean(recorded)
            *gaps, error = self._slope(np.nan_to_num(values - mean) * study.x, recorded * study.x)
            rows.append([mean, *(mean + gap for gap in gaps), error])
        index = controls.columns.rename("covariate")
        return pd.DataFrame(rows, index, ["everyone", "compliers", "lower", "upper", "std_error"])

    def _slope(self, outcome: Array, treatment: Array) -> tuple[float, ...]:
        problem = self._problem.with_targets(outcome, treatment)
        if not np.any(np.abs(problem.x) > 1e-9):
            return np.nan, -np.inf, np.inf, np.nan
        value, errors = problem.slope, problem.errors
        if not np.any(np.abs(errors) > 1e-9 * np.abs(problem.y).max()):
            # Nobody is treated without the instrument, or all compliers are alike.
            return value, value, value, 0.0
        estimate = Estimate.wald(value, problem.variance(problem.slope_weights * errors), problem)
        return value, *hull(Confidence(problem, problem).around(estimate)), estimate.std_error
