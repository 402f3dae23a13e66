"""What one column of a side-by-side table says: one fit, under one estimator."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import pandas as pd

from pyro_cocoiv.api.answer import Answer
from pyro_cocoiv.findings.comparisons import adjusted_ols, known_instruments
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.tables.coefficients import LinearModel
from pyro_cocoiv.findings.tables.features import in_units, regressors
from pyro_cocoiv.regression.intervals import scaled

# More instruments than this are summed up by their F.
_MAX_INSTRUMENTS = 10
_NOTHING = pd.DataFrame(columns=["estimate", "std_error"])


class ResultsColumn:
    """``estimator`` is ``"ols"``, ``"linear"``, ``"default"`` or an estimator's name.

    ``first_stage`` is the fit's :func:`instrument_coefficients`, shown if the estimator uses them.
    The default needs no rows. A fit that was loaded without them has no mean of the outcome.
    """

    def __init__(
        self, fit: Answer, estimator: str, level: float, first_stage: pd.DataFrame
    ) -> None:
        self._fit, self._estimator, self._level = fit, estimator, level
        findings, self.question = fit.findings, fit.findings.question
        self.effect = effect = self._effect()
        self.first_stage = first_stage if effect.instruments else _NOTHING
        self.verdict = None if estimator == "ols" else effect.verdict.replace("_", " ")
        self.endogeneity = findings.endogeneity if estimator == "linear" else None
        self.outcome_model = findings.outcome_model if estimator == "default" else None
        self.rows, units, self.outcome_mean = findings.rows, min(findings.units), None
        if fit._estimation is not None:
            study = fit._estimation.study
            study = study.complete_rows() if estimator == "linear" else study
            self.rows, units = study.rows, study.design.units
            self.outcome_mean = float(study.design.mean(in_units(study.schema.outcome, study.y)))
        self.clusters = units if self.question.grouping.clustered_by else None
        excluded = effect.instruments
        if estimator == "ols":
            excluded = self.question.names(known_instruments(self.question, findings.effect))
        used = self.question.names(self.question.schema.positions)
        self.controls = [name for name in used if name not in excluded]

    def coefficients(self, wanted: Sequence[Hashable]) -> pd.DataFrame:
        """The ``estimate`` and ``std_error`` of these controls, if the estimator has any."""
        if not wanted or self._estimator not in ("ols", "linear") or self.effect.estimate is None:
            return _NOTHING
        study = self._fit.estimation.specifications.study
        if self._estimator == "linear":
            table = self._fit.coefficients(level=self._level)
        else:
            split = known_instruments(study, self._fit.effect())
            table = LinearModel(study, split, self._level).least_squares()
        table, names = table[table["role"] == "control"], study.schema.names
        each = (regressors(study, [names.index(name)]) for name in wanted if name in names)
        return table.reindex([name for own in each for name in own if name in table.index])

    def _effect(self) -> Effect:
        fit, estimator, level = self._fit, self._estimator, self._level
        if estimator == "linear":
            return fit.effect(using="linear", level=level)
        if estimator != "ols":
            return fit.effect(None if estimator == "default" else estimator, level=level)
        study = fit.estimation.specifications.study
        ols, unit = adjusted_ols(study, fit.effect()), study.schema.effect_unit
        value, interval = ols.value * unit, scaled(ols.interval(level), unit)
        effect = Effect("unchecked", "", value, interval, (interval,))
        return replace(effect, std_error=ols.std_error * unit, p_value=ols.p_value)


def instrument_coefficients(fit: Answer) -> pd.DataFrame:
    """The instruments' rows in the regression of the treatment on all the columns, if they are few.

    They are the same under every estimator.
    """
    estimation, details = fit._estimation, fit.findings.details
    table = None if details is None else details.first_stage
    if estimation and estimation.specifications.get(estimation.specifications.tabled):
        name = fit.findings.question.schema.treatment.name
        table = fit.first_stage(treatment=name) if estimation.roles.split else None
        table = None if table is None else table[table["role"] == "instrument"]
    return _NOTHING if table is None or len(table) > _MAX_INSTRUMENTS else table
