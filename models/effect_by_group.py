"""An outcome model in which each group has its own effect."""

from collections.abc import Hashable

import pyro
import pyro.distributions as dist
from torch import Tensor

from pyro_cocoiv import outcomes


class EffectByGroup(outcomes.Normal):
    """group_effect ~ Normal(slope, spread) for each value of a covariate."""

    def __init__(self, column: Hashable) -> None:
        self.column = column

    def slope(self, rows: outcomes.Observations) -> Tensor:
        group, count = rows.groups(self.column)
        mean, unit = super().slope(rows), rows.outcome_scale / rows.treatment_scale
        spread = pyro.sample("spread", self.noise_prior(unit / 4))
        with pyro.plate("groups", count):
            offset = pyro.sample("offset", dist.Normal(0.0, 1.0))
        return pyro.deterministic("group_effect", mean + spread * offset)[..., group]
