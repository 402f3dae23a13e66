"""An outcome model that keeps the rows with gaps, and infers what is missing."""

from collections.abc import Hashable, Sequence
from typing import cast

import pandas as pd
import pyro
import pyro.distributions as dist
from torch import BoolTensor

from pyro_cocoiv import outcomes


class Imputation(outcomes.Normal):
    """Each column of numbers that has gaps is normal, given the complete ones and those before it.

    Whether a value is missing may depend on anything that was recorded, the outcome included.
    """

    def own_columns(self, covariates: pd.DataFrame) -> Sequence[Hashable]:
        numbers = covariates.select_dtypes("number")
        return list(numbers.columns[numbers.isna().any()])

    def __call__(self, rows: outcomes.Observations) -> outcomes.PotentialOutcomes:
        plate = pyro.plate("rows", len(rows))
        for name in rows.own_columns:
            values, (center, scale) = rows.column(name), rows.moments(name)
            mean = self.regression(f"{name}", rows.exogenous, center, scale)
            given = dist.Normal(mean, pyro.sample(f"{name}_noise", self.noise_prior(scale)))
            known = cast(BoolTensor, ~values.isnan())
            with plate:
                filled = pyro.sample(
                    f"{name}_filled", given, obs=values.nan_to_num(), obs_mask=known
                )
            rows = rows.with_columns({name: filled})
        return super().__call__(rows)
