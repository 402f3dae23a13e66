"""An outcome model for a control that is seen only through noisy copies."""

from collections.abc import Hashable, Sequence
from typing import cast

import pandas as pd
import pyro
import pyro.distributions as dist
from torch import BoolTensor

from pyro_cocoiv import outcomes


class MeasurementError(outcomes.Normal):
    """Each of two or more columns is a line in one true control, plus noise of its own.

    The true control is in the first column's units, and takes that column's place.
    """

    def __init__(self, columns: Sequence[Hashable]) -> None:
        self.columns = list(columns)

    def own_columns(self, covariates: pd.DataFrame) -> Sequence[Hashable]:
        return self.columns

    def __call__(self, rows: outcomes.Observations) -> outcomes.PotentialOutcomes:
        plate, (center, scale) = pyro.plate("rows", len(rows)), rows.moments(self.columns[0])
        usual = self.regression("true", rows.exogenous, center, scale)
        spread = pyro.sample("true_spread", self.noise_prior(scale))
        with plate:
            true = pyro.sample("true", dist.Normal(usual, spread))
        for number, name in enumerate(self.columns):
            copy, (level, unit), mean = rows.column(name), rows.moments(name), true
            if number:
                loading = pyro.sample(f"{name}_loading", self.prior(unit / scale))
                mean = pyro.sample(f"{name}_mean", self.prior(unit, level)) + loading * (
                    true - center
                )
            noise = pyro.sample(f"{name}_noise", self.noise_prior(unit))
            with plate, pyro.poutine.mask(mask=cast(BoolTensor, ~copy.isnan())):
                pyro.sample(f"{name}_copy", dist.Normal(mean, noise), obs=copy.nan_to_num())
        return super().__call__(rows.with_columns({self.columns[0]: true}))
