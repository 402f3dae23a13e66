"""The stated linear model's regressions, with every coefficient in the user's units."""

import numpy as np
import pandas as pd
import scipy

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.tables.features import in_units, regressors
from pyro_cocoiv.moments.specification import Specification
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.intervals import hull, scaled
from pyro_cocoiv.regression.linalg import Array, independent_columns, side_by_side, standardized
from pyro_cocoiv.roles.terms import Split

INTERCEPT = "(intercept)"


def wald_table(
    values: Array, variances: Array, design: SamplingDesign, index: pd.Index, level: float
) -> pd.DataFrame:
    """Estimates with their errors, intervals and two-sided p-values, by Student's t."""
    errors, student = np.sqrt(variances), scipy.stats.t(design.units - 1)
    margins = student.isf((1 - level) / 2) * errors
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = 2 * student.sf(np.abs(values / errors))
    columns = {"estimate": values, "lower": values - margins, "upper": values + margins}
    return pd.DataFrame({**columns, "std_error": errors, "p_value": p_values}, index)


class LinearModel:
    """Regressions on the instrument columns in ``split``, with the others as linear controls.

    A gap in a control is at the column's mean, beside an indicator. With ``pooled``, the
    instruments are as :func:`regressors` pools them.
    """

    def __init__(self, study: Study, split: Split, level: float, pooled: bool = False) -> None:
        self.schema, self.design, self.level = study.schema, study.design, level
        schema, self.y = self.schema, in_units(study.schema.outcome, study.y)
        each = map(in_units, schema.treatments, study.treatments.T)
        self.x = np.column_stack(list(each))
        controls = _without_gaps(regressors(study, schema.positions - split))
        instruments = regressors(study, split, pooled=pooled)
        # Of indicators that overlap, or that the fixed effects span, the later ones are left out.
        within = self.design.within(standardized(np.hstack([controls, instruments])))
        kept = np.isin(np.arange(within.shape[1]), independent_columns(within))
        self.controls = controls.loc[:, kept[: controls.shape[1]]]
        self.instruments = instruments.loc[:, kept[controls.shape[1] :]]

    def first_stage(self) -> pd.DataFrame:
        """The first treatment on the instruments and the controls."""
        return self._regression(self.x[:, 0], self.instruments, "instrument")

    def reduced_form(self) -> pd.DataFrame:
        """The outcome on the instruments and the controls."""
        return self._regression(self.y, self.instruments, "instrument")

    def least_squares(self) -> pd.DataFrame:
        """The outcome on the treatments and the controls."""
        return self._regression(self.y, self._treatments, "treatment")

    def second_stage(self, specification: Specification) -> pd.DataFrame:
        """2SLS. The treatments' rows have the intervals that hold however weak the instruments."""
        treatments, moments = self.schema.treatments, specification.moments
        noise = (moments.x - moments.fitted) / self.design.root[:, None]
        fitted = self.x - noise * [column.scale for column in treatments]
        table = self._regression(self.y, self._treatments, "treatment", fitted)
        score = specification.score
        for j, column in enumerate(treatments):
            unit = self.schema.outcome.scale / column.scale
            table.iloc[j, 1:3] = scaled(hull(score.confidence_set(self.level, j)), unit)
            table.iloc[j, 4] = score.p_value(treatment=j)
        return table

    @property
    def _treatments(self) -> pd.DataFrame:
        names = pd.Index([column.name for column in self.schema.treatments], tupleize_cols=False)
        return pd.DataFrame(self.x, columns=names)

    def _regression(
        self, target: Array, leading: pd.DataFrame, role: str, fitted: Array | None = None
    ) -> pd.DataFrame:
        """``target`` on the ``leading`` columns and the controls, or by way of their ``fitted``."""
        design, columns = self.design, np.hstack([leading, self.controls])
        scale, labels = columns.std(axis=0), [*leading.columns, *self.controls.columns]
        basis = design.within(
            (columns if fitted is None else np.hstack([fitted, self.controls])) / scale
        )
        weights = basis @ np.linalg.inv(basis.T @ basis) / scale
        values = design.within(target) @ weights
        left = target if fitted is None else target - self.x @ values[: self.x.shape[1]]
        errors = design.within(target - columns @ values)
        roles = [role] * leading.shape[1] + ["control"] * self.controls.shape[1]
        dof = max(1, design.rows - len(values) - design.absorbed_dof)
        if design.absorbed is None:
            center = design.mean(columns)
            weights = np.column_stack([weights, design.root / design.rows - weights @ center])
            values = np.append(values, design.mean(target) - center @ values)
            labels, roles = [*labels, INTERCEPT], [*roles, "intercept"]
        variances = design.squares([(slice(None), weights * errors[:, None])])
        variances *= design.small_sample(dof)
        variances += np.diag(design.drifted(weights, left[:, None]))
        index = pd.Index(labels, name="regressor", tupleize_cols=False)
        return wald_table(values, variances, design, index, self.level).assign(role=roles)


def _without_gaps(values: pd.DataFrame) -> pd.DataFrame:
    """Each gap at its column's mean, and an indicator of the gaps for each column that has any."""
    gaps = np.isnan(cells := values.to_numpy())
    gappy = np.flatnonzero(gaps.any(axis=0))
    filled = side_by_side([cells, gaps[:, gappy]], len(cells))
    filled[:, gappy] = np.where(gaps[:, gappy], values.iloc[:, gappy].mean(), cells[:, gappy])
    labels = [*values.columns, *map("{} is missing".format, values.columns[gappy])]
    return pd.DataFrame(filled, columns=pd.Index(labels, tupleize_cols=False), copy=False)
