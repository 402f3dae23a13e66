"""A model with its guide."""

from functools import partial

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.training.sites import in_rows, sample_sites, values_of


class Pair(nn.Module):
    """One fold's model and guide.

    If the model has continuous latents outside the rows' plate that the guide does not sample,
    the guide is given its :meth:`Guide.global_guide` for them, as the submodule ``shared``.
    """

    def __init__(self, model: Model, guide: Guide) -> None:
        super().__init__()
        self.model, self.guide = model, guide
        # The trial runs must leave no trace in the generator, the store or running statistics.
        with torch.random.fork_rng([]), pyro.get_param_store().scope():
            self.eval()
            self._add_global_guide()
            self.train()

    def draw(self, d: Tensor) -> tuple[Tensor, Tensor]:
        """One draw of z (rows, z_dim) and c (rows, c_dim) from the guide, given ``d``."""
        values = values_of(poutine.trace(self.guide.forward).get_trace(d))
        self.model.random_attributes.pin(values)
        return values["z"], values["c"]

    def _add_global_guide(self) -> None:
        # Any rows will do, since a shared site's shape cannot depend on them.
        rows = torch.zeros(2, self.model.spec.features), torch.zeros(2), torch.zeros(2)
        with torch.no_grad():
            in_model, in_guide = (
                dict(sample_sites(poutine.trace(program.forward).get_trace(*rows)))
                for program in (self.model, self.guide)
            )
        unguided = {
            name: site
            for name, site in in_model.items()
            if not (site["is_observed"] or in_rows(site) or name in in_guide)
            and not site["fn"].support.is_discrete
        }
        if unguided:
            plates = [
                plate.name for site in unguided.values() for plate in site["cond_indep_stack"]
            ]
            story = poutine.block(partial(self.model.forward, *rows), expose=[*unguided, *plates])
            self.guide.add_module("shared", self.guide.global_guide(story))
            self.guide.sample_globals()  # An AutoGuide makes its weights when it first runs.
