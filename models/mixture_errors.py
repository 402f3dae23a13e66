"""An outcome model whose errors are a mixture of normals. It beats 2SLS where they are skewed."""

import pyro
import pyro.distributions as dist
import torch
from pyro.ops.indexing import Vindex

from pyro_cocoiv import outcomes


class MixtureErrors(outcomes.Normal):
    """Each row is of one ``kind``, which has its own bivariate normal for the two errors."""

    def __init__(self, kinds: int = 4) -> None:
        self.kinds = kinds

    def __call__(self, rows: outcomes.Observations) -> outcomes.PotentialOutcomes:
        # Priors that run from narrow to wide keep the kinds from swapping labels.
        sizes = torch.linspace(-1.5, 0.5, self.kinds)
        priors = dict.fromkeys(["x_mean", "y_mean", "tie"], dist.Normal(0.0, 2 * sizes.exp()))
        priors |= dict.fromkeys(["x_noise", "y_noise"], dist.LogNormal(sizes, 0.5))
        parts = {name: pyro.sample(name, prior.to_event(1)) for name, prior in priors.items()}
        shares = pyro.sample("shares", dist.Dirichlet(torch.full([self.kinds], 5.0)))
        with pyro.plate("rows", len(rows)):
            kind = pyro.sample("kind", dist.Categorical(shares))
        own = {name: Vindex(values)[..., kind] for name, values in parts.items()}
        return super().__call__(rows.with_columns(own))

    def first_stage(self, rows: outcomes.Observations) -> outcomes.Additive:
        center, unit = rows.treatment_center, rows.treatment_scale
        index = self.regression("first_stage", rows.exogenous, center, unit)
        return outcomes.Additive(
            index + unit * rows.column("x_mean"), unit * rows.column("x_noise")
        )

    def confounding(self, rows: outcomes.Observations) -> outcomes.Function:
        return lambda u: rows.outcome_scale * (rows.column("y_mean") + rows.column("tie") * u)

    def family(self, rows: outcomes.Observations) -> outcomes.Family:
        return lambda index: dist.Normal(index, rows.outcome_scale * rows.column("y_noise"))
