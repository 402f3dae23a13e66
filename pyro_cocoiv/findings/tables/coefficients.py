"""The stated linear model's regressions, with every coefficient in the user's units."""

import numpy as np
import pandas as pd
from scipy import stats

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.tables.features import in_units, regressors
from pyro_cocoiv.moments.confidence import Confidence
from pyro_cocoiv.moments.linear import Estimate
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.intervals import hull
from pyro_cocoiv.regression.linalg import Array, independent_columns, standardized
from pyro_cocoiv.roles.terms import Split

INTERCEPT = "(intercept)"


def wald_table(
    values: Array, variances: Array, design: SamplingDesign, index: pd.Index, level: float
) -> pd.DataFrame:
    """Estimates with their errors, intervals and two-sided p-values, by Student's t."""
    errors, student = np.sqrt(variances), stats.t(design.units - 1)
    margins = student.isf((1 - level) / 2) * errors
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = 2 * student.sf(np.abs(values / errors))
    columns = {"estimate": values, "lower": values - margins, "upper": values + margins}
    return pd.DataFrame({**columns, "std_error": errors, "p_value": p_values}, index)


class LinearModel:
    """The instrument columns and linear controls, on the rows that have them all."""

    def __init__(self, study: Study, split: Split, level: float) -> None:
        self.study = study = study.complete_rows()
        self.level = level
        schema, self.design = study.schema, study.design
        self.x, self.y = in_units(schema.treatment, study.x), in_units(schema.outcome, study.y)
        controls, instruments = (
            regressors(study, side) for side in (schema.positions - split, split)
        )
        # Of indicators that overlap, or that the fixed effects span, the later ones are left out.
        within = self.design.within(standardized(np.hstack([controls, instruments])))
        kept = np.isin(np.arange(within.shape[1]), independent_columns(within))
        self.controls = controls.loc[:, kept[: controls.shape[1]]]
        self.instruments = instruments.loc[:, kept[controls.shape[1] :]]

    def first_stage(self) -> pd.DataFrame:
        """The treatment on the instruments and the controls."""
        return self._regression(self.x, self.instruments, "instrument")

    def reduced_form(self) -> pd.DataFrame:
        """The outcome on the instruments and the controls."""
        return self._regression(self.y, self.instruments, "instrument")

    def second_stage(self) -> pd.DataFrame:
        """2SLS. The treatment's row has the interval that its instruments' strength calls for."""
        z, w = self.instruments.to_numpy(), self.controls.to_numpy()
        name = self.study.schema.treatment.name
        moments = Moments.of(self.y, self.x, z, w, self.design)
        treatment = pd.DataFrame(self.x, columns=pd.Index([name], tupleize_cols=False))
        fitted = self.x - (moments.x - moments.fitted)[:, 0] / self.design.root
        table = self._regression(self.y, treatment, "treatment", fitted[:, None])
        confidence, (value, _, _, error) = Confidence.of(moments), table.iloc[0, :4]
        estimate = Estimate.of(value, error**2, moments)
        table.iloc[0, 1:3] = hull(confidence.set(estimate, self.level))
        table.iloc[0, 4] = confidence.p_value(estimate)
        return table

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
        left = target if fitted is None else target - self.x * values[0]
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
