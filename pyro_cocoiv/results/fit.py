"""The result of :meth:`CoCoIV.fit`."""

from dataclasses import replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.design import Design
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.linear import least_squares
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.estimators.response import Response
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.identification import Identification
from pyro_cocoiv.linalg import Array
from pyro_cocoiv.model import Model
from pyro_cocoiv.results import verdict
from pyro_cocoiv.results.effect import Effect
from pyro_cocoiv.results.instruments import Instruments, Using
from pyro_cocoiv.results.summary import Findings, Summary
from pyro_cocoiv.training.crossfit import Networks
from pyro_cocoiv.training.sampling import out_of_fold_predictions, posterior_z


class Fit:
    """Trained networks, the roles of the columns, and the effect that follows from them.

    ``found`` is None under the paper's method, which infers no roles.
    """

    def __init__(self, study: Study, found: Identification | None, networks: Networks) -> None:
        self.study, self.found, self.networks = study, found, networks
        self._assessments: dict[Using, verdict.Assessment] = {}

    def effect(self, estimator: str = "2sls", *, using: Using = "both") -> Effect:
        """The effect, its interval and the verdict.

        Parameters
        ----------
        estimator
            ``"2sls"``.
        using
            The instruments: those learned through ``"z"``, the instrument columns' fixed
            ``"terms"``, or ``"both"``.
        """
        if estimator != "2sls":
            raise InputError(f"estimator must be '2sls', not {estimator!r}.")
        if using not in get_args(Using):
            raise InputError(f"using must be one of {get_args(Using)}, not {using!r}.")
        if self.found is None:
            if using == "terms":
                raise InputError("The paper's method has no fixed terms to use.")
            response = self._response
            return verdict.unchecked(response.straightened, response.slope, self.study.schema)
        if not self.found.split:
            return verdict.no_instrument(self.found.roles)
        assessment = self._assessment(using)
        return assessment.effect(assessment.response.average_derivative())

    @property
    def roles(self) -> pd.DataFrame:
        """By covariate: its ``instrument_probability``, its ``role`` and whether you ``declared`` it.

        The role is ``instrument``, ``control`` or ``unused``. The paper's method leaves the
        probability NaN and the role ``unchecked``.
        """
        study, found = self.study, self.found
        table = pd.DataFrame(index=pd.RangeIndex(len(study.schema.covariates)))
        table["instrument_probability"] = found.roles.instrument_probability if found else np.nan
        table["role"] = "control" if found else "unchecked"
        table.loc[sorted(found.split if found else ()), "role"] = "instrument"
        table.loc[sorted(study.controls), "role"] = "control"
        table["declared"] = table.index.isin(study.instruments | study.controls)
        rows = dict(zip(study.schema.names, table.to_dict("records"), strict=True))
        unused = {"instrument_probability": 0.0, "role": "unused", "declared": False}
        index = pd.Index(study.covariates, name="column", tupleize_cols=False)
        return pd.DataFrame([rows.get(name, unused) for name in study.covariates], index=index)

    @property
    def history(self) -> pd.DataFrame:
        """The loss per row by (fold, epoch): one column for each site, and their sum, ``loss``."""
        return self.networks.history.copy()

    @property
    def models(self) -> tuple[Model, ...]:
        """The trained model of each fold."""
        return tuple(pair.model for pair in self.networks.pairs)

    @property
    def guides(self) -> tuple[Guide, ...]:
        """The trained guide of each fold."""
        return tuple(pair.guide for pair in self.networks.pairs)

    def instruments(self, frame: pd.DataFrame, draws: int | None = None) -> pd.DataFrame:
        """Instruments for any IV library, on the frame's index. Columns are matched by name.

        The controls are already partialled out, and rows from the fit get their out-of-fold
        values. The paper's method gives the posterior mean of z, or ``draws`` draws of it with
        (draw, coordinate) columns.
        """
        d = self.study.schema.encode(frame)
        if self.found is not None:
            if draws is not None:
                raise InputError(
                    "Draws of Z differ in meaning between folds; only paper() has them."
                )
            self._require_instrument()
            return self._instruments.table(d, frame.index)
        if draws is not None and draws < 1:
            raise InputError(f"draws must be at least 1, not {draws!r}.")
        z = posterior_z(self.networks, d, draws)
        names = [f"z{number}" for number in range(z.shape[-1])]
        if draws is None:
            return pd.DataFrame(z, index=frame.index, columns=names)
        columns = pd.MultiIndex.from_product([range(draws), names], names=["draw", "coordinate"])
        return pd.DataFrame(np.hstack(list(z)), index=frame.index, columns=columns)

    def response(self, grid: ArrayLike) -> pd.DataFrame:
        """The mean outcome if every row had each treatment in ``grid``, with a pointwise 95% band.

        The band covers the same doubts as the headline interval. Outside the observed range of
        a curved response, it is infinite.
        """
        self._require_instrument()
        study, effect = self.study, self.effect()
        assert effect.estimate is not None
        assert effect.std_error is not None
        values = pd.Series(np.atleast_1d(grid), name=study.schema.treatment.name)
        x = study.schema.treatment.encode(values)[:, 0]
        curve, error = self._response.curve(x)
        critical = self._response.straightened.critical_value
        # Whatever the headline interval adds to the Wald one tilts the curve about its centre.
        beyond = np.abs(np.subtract(effect.interval, effect.estimate)) ** 2
        beyond = np.sqrt((beyond - (critical * effect.std_error) ** 2).clip(min=0))
        offset = (x - study.x.mean())[:, None]
        tilt = np.abs(offset).clip(min=1e-300) * np.where(offset > 0, beyond, beyond[::-1])
        margins = np.hypot(critical * error[:, None], tilt / study.schema.effect_unit)
        if self._response.curvature is not None:
            margins[(x < study.x.min() - 1e-9) | (x > study.x.max() + 1e-9)] = np.inf
        band = {"estimate": curve, "lower": curve - margins[:, 0], "upper": curve + margins[:, 1]}
        outcome = study.schema.outcome
        return pd.DataFrame(band, index=pd.Index(values)) * outcome.scale + outcome.center

    def sensitivity(self, direct_effects: ArrayLike | None = None) -> pd.DataFrame:
        """The estimate and interval if the instruments had these direct effects on the outcome.

        A direct effect is in the outcome's units per standard deviation of the combined
        instrument, signed so that the instrument raises the treatment. The default grid reaches
        past the value that would cancel the estimate.
        """
        self._require_instrument()
        effect = self.effect()
        assert effect.estimate is not None
        assert effect.std_error is not None
        spread = verdict.instrument_spread(self._response.straightened, self.study.schema)
        if direct_effects is None:
            reach = (abs(effect.estimate) + 2 * effect.std_error) * spread
            direct_effects = np.linspace(-reach, reach, 21)
        index = pd.Index(np.atleast_1d(direct_effects), dtype=float, name="direct_effect")
        shifted = np.subtract(
            [effect.estimate, *effect.interval], index.to_numpy()[:, None] / spread
        )
        return pd.DataFrame(shifted, index=index, columns=["estimate", "lower", "upper"])

    @cached_property
    def ols(self) -> pd.DataFrame:
        """Regression for comparison: ``plain``, and ``adjusted`` for every covariate."""
        study = self.study
        plain = Problem(study.y, study.x, study.x[:, None], study.d[:, :0], study.clusters)
        estimates = [least_squares(plain), least_squares(replace(plain, controls=study.d))]
        rows = [(estimate.value, *estimate.interval) for estimate in estimates]
        table = pd.DataFrame(rows, ["plain", "adjusted"], ["estimate", "lower", "upper"])
        return table * study.schema.effect_unit

    def summary(self) -> Summary:
        """The verdict in plain words, the numbers behind it and the assumptions that it needs."""
        return self._findings().text()

    def to_dict(self) -> dict[str, Any]:
        """The summary as data that ``json`` can write. Infinite ends become None."""
        return self._findings().to_dict()

    def __repr__(self) -> str:
        schema = self.study.schema
        return (
            f"<Fit of {schema.outcome.name!r} on {schema.treatment.name!r}, {self.study.rows} rows>"
        )

    def _findings(self) -> Findings:
        curved = self.found is not None and self.found.curvature is not None
        return Findings(self.study, self.effect(), self.roles, self.ols, curved)

    @cached_property
    def _learned(self) -> Array:
        if self.found is None:
            return posterior_z(self.networks, self.study.d)
        return out_of_fold_predictions(self.networks, self.study.d)

    @cached_property
    def _instruments(self) -> Instruments:
        assert self.found is not None
        design = Design(self.study, self.found.roles.terms, self.found.split)
        return Instruments(design, self.networks, self._learned)

    def _assessment(self, using: Using) -> verdict.Assessment:
        assert self.found is not None
        if using not in self._assessments:
            self._assessments[using] = verdict.Assessment(self.found, self._instruments, using)
        return self._assessments[using]

    @cached_property
    def _response(self) -> Response:
        if self.found is not None:
            return self._assessment("both").response
        study = self.study
        controls = study.d[:, study.schema.features(study.controls)]
        return Response(Problem(study.y, study.x, self._learned, controls, study.clusters), None)

    def _require_instrument(self) -> None:
        if self.found is not None and not self.found.split:
            raise InputError(f"This fit found no instrument. {self.effect().reason}")
