"""The generative story."""

from collections.abc import Callable
from functools import cached_property

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_cocoiv.images.model import ImageModel
from pyro_cocoiv.nn.heads import Head, OutcomeHead, mutual_information
from pyro_cocoiv.nn.layers import GaussianNetwork, Inputs, Network, NoiseScale, join
from pyro_cocoiv.nn.likelihood import Covariates, Layout, poisson
from pyro_cocoiv.nn.mixture import GaussianMixture, IndependentMixtures
from pyro_cocoiv.nn.program import Program
from pyro_cocoiv.nn.random_attributes import RandomAttributes
from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.nn.summing import recorded, sample_mixture
from pyro_cocoiv.simulation.program import TableModel

# Without a floor, copying a column exactly would outweigh predicting the treatment.
_DECODER_FLOOR = 0.3


class Model(Program):
    """CoCoIV as a Pyro model. Override one ``*_dist`` method to change one site.

    For each row::

        component ~ Categorical(π)                summed out exactly
        c         ~ Normal(μ[component], σ[component])
        z         ~ p(z | d)                      a learned conditional prior
        d         ~ p(d | z, c)

    and, given a treatment x and an outcome y, the factors::

        treatment_from_z      α · log p(x | z)
        treatment_from_zc     α · log f(x | z, c)
        outcome_from_zc       α · log f(y | x̂, c)     x̂ comes from p(x | z), never from x
        mutual_information   −β · Σ corr(z_j, c_k)²   once for the minibatch

    Without them, it draws both at sites that ``pyro.do`` can set and that add to no objective::

        treatment ~ f(x | z, c)
        outcome   ~ f(y | treatment, c)

    Under ``split="latent"``, each coordinate of z has a mixture prior of its own, which reads no d.
    """

    prefix = "model"
    # The story of each column in ``images=``, whose features are then among those of d.
    image_model: type[ImageModel] = ImageModel
    # The story of whole tables, which ``simulate`` draws from.
    table_model: type[TableModel] = TableModel

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        treatment, depths, recipe = spec.schema.treatment, spec.depths, spec.recipe
        self.mixture = GaussianMixture(spec.settings.components, spec.c_dim)
        self.z_inputs = Inputs(spec.z_features, spec)
        self.z_prior = GaussianNetwork(
            self.z_inputs.width, spec.z_dim, spec, depths.z_prior, recipe.z_log_variance
        )
        self.z_mixtures: IndependentMixtures | None = None
        if spec.unmixing is not None:
            self.z_mixtures = IndependentMixtures(spec.settings.components, spec.z_dim)
        self.layout = Layout(spec.schema)
        self.decoder = Network(spec.z_dim + spec.c_dim, spec.features, spec, depths.decoder)
        self.decoder_scale = NoiseScale((len(self.layout.continuous),), spec, _DECODER_FLOOR)
        self.z_head = Head(spec.z_dim, treatment, spec, depths.z_head)
        self.zc_head = Head(spec.z_dim + spec.c_dim, treatment, spec, depths.zc_head)
        self.outcome_head = OutcomeHead(spec)
        self.decoder.redraw(recipe.autoencoder_weights)
        self.z_head.network.sharpen(recipe.first_stage_gain)

    def forward(
        self,
        d: Tensor,
        treatment: Tensor | None = None,
        outcome: Tensor | None = None,
        total: int | None = None,
    ) -> None:
        """Run the story on ``d`` (rows, features), a minibatch out of ``total`` rows."""
        with self.rows(d, total):
            c = sample_mixture(
                ("component", "c"), self.component_dist(), self.c_dist, record=outcome is None
            )
            z = pyro.sample("z", self.z_dist(d))
            pyro.sample("d", self.d_dist(z, c), obs=d)
            if treatment is None or outcome is None:
                self.sample_targets(z, c, treatment)
                return
            for name, log_factor in self.prediction_terms(z, c, treatment, outcome).items():
                pyro.factor(name, self.spec.prediction_weight * log_factor)
        # Outside the plate, and weighted like the rows' sum, so that β means the same at any size.
        weight = self.spec.settings.information_weight * (total or len(d))
        pyro.factor("mutual_information", -weight * self.information(z, c))

    def sample_targets(self, z: Tensor, c: Tensor, treatment: Tensor | None) -> None:
        """Draw the treatment, unless it is given, and then the outcome at that treatment."""
        if treatment is None:
            treatment = recorded("treatment", self.treatment_from_zc_dist(z, c))
        # An intervention may be one number for all the rows.
        dose = torch.as_tensor(treatment).to(c).expand(c.shape[:-1])
        recorded("outcome", self.outcome_dist(dose, c))

    def sample_globals(self) -> None:
        """The sites that all rows share, such as ``PyroSample`` attributes. Extend it for more."""
        self.random_attributes.sample()

    @cached_property
    def random_attributes(self) -> RandomAttributes:
        """Found at the first run, when every constructor has finished."""
        return RandomAttributes(self)

    def component_dist(self) -> dist.TorchDistribution:
        """p(component)."""
        return self.mixture.weights()

    def c_dist(self, component: Tensor) -> dist.TorchDistribution:
        """p(c | component)."""
        return self.mixture.component(component)

    def z_dist(self, d: Tensor) -> dist.TorchDistribution:
        """p(z | d)."""
        if self.z_mixtures is not None:
            return self.z_mixtures().expand(d.shape[:-1])
        return dist.Normal(*self.z_prior(self.z_inputs(d))).to_event(1)

    def d_dist(self, z: Tensor, c: Tensor) -> dist.TorchDistribution:
        """p(d | z, c)."""
        return self.covariates(z, c, self.continuous_dist)

    def continuous_dist(self, loc: Tensor) -> dist.TorchDistribution:
        """The likelihood of the continuous columns, elementwise around the decoder's ``loc``."""
        return dist.Normal(loc, self.decoder_scale())

    def count_dist(self, log_mean: Tensor) -> dist.TorchDistribution:
        """The likelihood of the columns in ``counts=``, in their own units."""
        return poisson(log_mean)

    def treatment_from_z_dist(self, z: Tensor) -> dist.TorchDistribution:
        """p(x | z). Its mean is the learned instrument."""
        return self.z_head(z)

    def treatment_from_zc_dist(self, z: Tensor, c: Tensor) -> dist.TorchDistribution:
        """f(x | z, c)."""
        output = self.zc_head.output(z, c)
        if self.spec.recipe.nested_heads:
            output = output + self.z_head.output(z)
        return self.zc_head.likelihood(output)

    def outcome_dist(self, treatment: Tensor, c: Tensor) -> dist.TorchDistribution:
        """f(y | x, c)."""
        return self.outcome_head(treatment, c)

    def covariates(
        self, z: Tensor, c: Tensor, continuous: Callable[[Tensor], dist.TorchDistribution]
    ) -> dist.TorchDistribution:
        """Decode (z, c) into one likelihood for each column, with this for the continuous ones."""
        output = self.decoder(self.downstream(join(z, c)))
        return Covariates(self.layout, output, continuous, self.count_dist)

    def downstream(self, latent: Tensor) -> Tensor:
        """A latent as the decoder and the heads get it. They may not steer a linear map.

        An invertible map loses nothing, so an exact decoder would not care. The heads would turn
        Z towards the confounders, which predict the treatment too.
        """
        return latent if self.spec.unmixing is None else latent.detach()

    def prediction_terms(
        self, z: Tensor, c: Tensor, treatment: Tensor, outcome: Tensor
    ) -> dict[str, Tensor]:
        """Each row's log factors, by site name."""
        z, c = self.downstream(z), self.downstream(c)
        with self.z_head.remembering():
            from_z, from_zc = self.treatment_from_z_dist(z), self.treatment_from_zc_dist(z, c)
        return {
            "treatment_from_z": from_z.log_prob(treatment),
            "treatment_from_zc": from_zc.log_prob(treatment),
            "outcome_from_zc": self.outcome_term(from_z.mean.detach(), c, outcome),
        }

    def outcome_term(self, predicted: Tensor, c: Tensor, outcome: Tensor) -> Tensor:
        """log f(y | x̂, c), averaged exactly over the two arms of a binary x̂."""
        if self.spec.schema.treatment.kind != "binary":
            return self.outcome_dist(predicted, c).log_prob(outcome)
        arms = torch.stack([torch.zeros_like(predicted), torch.ones_like(predicted)])
        untreated, treated = self.outcome_dist(arms, c).log_prob(outcome)
        return predicted * treated + (1 - predicted) * untreated

    def information(self, z: Tensor, c: Tensor) -> Tensor:
        """The dependence between Z and C in a minibatch."""
        return mutual_information(z, c, self.spec.settings.information_form)

    def initialize(self, z: Tensor, c: Tensor) -> None:
        """Start the priors from the codes (rows, width) of the pretrained autoencoder."""
        self.mixture.fit(c)
        if self.z_mixtures is not None:
            self.z_mixtures.fit(z)
