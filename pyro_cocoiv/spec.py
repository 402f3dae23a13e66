"""What a model and a guide need to know in order to build their networks."""

from dataclasses import dataclass
from typing import NamedTuple

from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.settings import Settings

# The paper has one set of latent sizes for its tables and another for its images.
MANY_FEATURES = 100
_BALANCED_FEATURES = 50


class Depths(NamedTuple):
    """The number of hidden layers in each network."""

    z_encoder: int
    c_encoder: int
    z_prior: int
    decoder: int
    z_head: int
    zc_head: int
    outcome_head: int


@dataclass(frozen=True)
class Spec:
    """The shapes of one problem.

    Attributes
    ----------
    z_features, c_features
        The positions in ``d`` that Z's networks and C's encoder may read. The default method
        splits them by role. In the paper's method both are every feature.
    """

    schema: Schema
    settings: Settings
    z_features: tuple[int, ...]
    c_features: tuple[int, ...]

    @classmethod
    def shared(cls, schema: Schema, settings: Settings) -> "Spec":
        """Both encoders read every column, as in the paper."""
        features = tuple(schema.features(range(len(schema.covariates))).tolist())
        return cls(schema, settings, features, features)

    @classmethod
    def split(cls, schema: Schema, settings: Settings, instruments: frozenset[int]) -> "Spec":
        """Z reads the instrument columns, and C reads the others."""
        others = set(range(len(schema.covariates))) - instruments
        z_features, c_features = (tuple(schema.features(s).tolist()) for s in (instruments, others))
        return cls(schema, settings, z_features, c_features)

    @property
    def features(self) -> int:
        """The width of ``d``."""
        return self.schema.width

    @property
    def z_dim(self) -> int:
        """The width of Z."""
        return self.settings.z_dim or self._latent_width(self.z_features, published=3)

    @property
    def c_dim(self) -> int:
        """The width of C."""
        return self.settings.c_dim or self._latent_width(self.c_features, published=2)

    @property
    def hidden(self) -> int:
        """The width of the hidden layers."""
        return self.settings.hidden or (64 if self.features > MANY_FEATURES else 32)

    @property
    def prediction_weight(self) -> float:
        """α, as it enters the objective."""
        growth = 1.0 if self.settings.published else max(1.0, self.features / _BALANCED_FEATURES)
        return self.settings.prediction_weight * growth

    @property
    def depths(self) -> Depths:
        """The depth of each network. The paper's p(x | z) is linear for a binary treatment."""
        joint = self.settings.joint_head_depth
        if not self.settings.published:
            # Depth goes to the heads that make the instruments; elsewhere it only costs time.
            return Depths(1, 1, 1, 1, z_head=2, zc_head=joint, outcome_head=1)
        z_head = 0 if self.schema.treatment.kind == "binary" else 1
        return Depths(2, 3, 3, 3, z_head=z_head, zc_head=joint, outcome_head=2)

    def _latent_width(self, inputs: tuple[int, ...], published: int) -> int:
        if self.settings.published:
            return 25 if self.features > MANY_FEATURES else published
        return min(len(inputs) + 1, 8)
