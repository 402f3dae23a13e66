"""The amortized guide."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pyro
import pyro.distributions as dist
from pyro.infer.autoguide import AutoGuide, AutoNormal, init_to_median
from torch import Tensor

from pyro_cocoiv.images.guide import ImageGuide
from pyro_cocoiv.nn.layers import GaussianNetwork, Inputs, Network
from pyro_cocoiv.nn.linear_map import Coordinates, LinearMap, Readout
from pyro_cocoiv.nn.program import Program
from pyro_cocoiv.nn.spec import Spec


class Guide(Program):
    """q(z | d) q(c | d), both diagonal Gaussians. Override one ``*_dist`` method to change one.

    The spec says which columns each encoder reads: all of them under :meth:`Spec.shared`, which
    is the paper's guide, or the instruments and the rest under :meth:`Spec.split`. Under
    :meth:`Spec.latent` the means are a learned linear map of all the columns.

    ``component`` has no site here. The model sums it out, which is the same as the paper's
    q(component | d) = p(component | c).
    """

    prefix = "guide"
    # The guide of each column in ``images=``, whose features are then among those of d.
    image_guide: type[ImageGuide] = ImageGuide
    # Subclasses put modules of their own here.
    z_inputs: Any
    c_inputs: Any
    z_encoder: Any
    c_encoder: Any

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        if spec.unmixing is not None:
            linear_map = LinearMap(spec)
            self.z_inputs = Coordinates(linear_map, slice(spec.z_dim), ())
            self.c_inputs = Coordinates(linear_map, slice(spec.z_dim, None), spec.c_features)
            self.z_encoder, self.c_encoder = Readout(), Readout()
            return
        depths, recipe = spec.depths, spec.recipe
        self.z_inputs = Inputs(spec.z_features, spec)
        self.c_inputs = Inputs(spec.c_features, spec)
        self.z_encoder = GaussianNetwork(
            self.z_inputs.width, spec.z_dim, spec, depths.z_encoder, recipe.z_log_variance
        )
        self.c_encoder = GaussianNetwork(self.c_inputs.width, spec.c_dim, spec, depths.c_encoder)
        self.z_encoder.redraw(recipe.autoencoder_weights)
        self.c_encoder.redraw(recipe.autoencoder_weights)

    def forward(
        self,
        d: Tensor,
        treatment: Tensor | None = None,
        outcome: Tensor | None = None,
        total: int | None = None,
    ) -> None:
        """Draw the latents of ``d`` (rows, features). The treatment and outcome are never read."""
        with self.rows(d, total):
            self.sample_row_latents(d)

    def global_guide(self, model: Callable[..., None]) -> AutoGuide:
        """The guide for those of the model's shared sites that this one does not sample itself."""
        return AutoNormal(model, init_loc_fn=init_to_median)

    def sample_globals(self) -> None:
        """Run :meth:`global_guide`, if the model needs one."""
        if (shared := dict(self.named_children()).get("shared")) is not None:
            # Calling it would put its weights in Pyro's store, where all folds would share them.
            shared.forward()

    def sample_row_latents(self, d: Tensor) -> None:
        """The sites inside the row plate. Extend it to add one."""
        z = pyro.sample("z", self.z_dist(self.z_inputs(d)))
        pyro.sample("c", self.c_dist(self.c_inputs(d), z))

    def z_dist(self, inputs: Tensor) -> dist.TorchDistribution:
        """q(z | d), from the features that Z may read."""
        return dist.Normal(*self.z_encoder(inputs)).to_event(1)

    def c_dist(self, inputs: Tensor, z: Tensor) -> dist.TorchDistribution:
        """q(c | d), from the features that C may read. ``z`` is there for subclasses."""
        return dist.Normal(*self.c_encoder(inputs)).to_event(1)

    def pretraining(self) -> AbstractContextManager[None]:
        """The form that the guide takes while it is pretrained.

        The authors pretrain Z's encoder with a middle layer that training then leaves out. Z so
        loses most of what it had learned, and their results depend on that.
        """
        encoder, recipe = getattr(self, "z_encoder", None), self.spec.recipe
        if recipe.deeper_pretraining and isinstance(encoder, Network) and encoder.layers:
            return encoder.deepened(recipe.autoencoder_weights)
        return nullcontext()
