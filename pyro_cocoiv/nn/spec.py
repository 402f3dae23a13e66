"""What a model and a guide need to know in order to build their networks."""

from dataclasses import dataclass

from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.nn.recipes import MANY_FEATURES, RECIPES, Depths, Recipe
from pyro_cocoiv.roles.unmixing.search import Unmixing
from pyro_cocoiv.settings import Settings


@dataclass(frozen=True)
class Spec:
    """The shapes of one problem.

    Attributes
    ----------
    z_features, c_features
        The positions in ``d`` that Z's networks and C's encoder may read. The default method
        splits them by role. In the paper's method both are every feature.
    unmixing
        Under ``split="latent"``, the start of the linear map that both encoders read ``d`` through.
        Z then reads no feature as it is, and C only the declared controls.
    """

    schema: Schema
    settings: Settings
    z_features: tuple[int, ...]
    c_features: tuple[int, ...]
    unmixing: Unmixing | None = None

    @classmethod
    def shared(cls, schema: Schema, settings: Settings) -> "Spec":
        """Both encoders read every column, as in the paper."""
        features = tuple(schema.features(range(len(schema.covariates))).tolist())
        return cls(schema, settings, features, features)

    @classmethod
    def split(cls, schema: Schema, settings: Settings, instruments: frozenset[int]) -> "Spec":
        """Z reads the instrument columns' values, and C reads the rest, with every flag of gaps."""
        z_features = schema.values(instruments).tolist()
        c_features = sorted(set(range(schema.width)).difference(z_features))
        return cls(schema, settings, tuple(z_features), tuple(c_features))

    @classmethod
    def latent(
        cls, schema: Schema, settings: Settings, controls: frozenset[int], unmixing: Unmixing
    ) -> "Spec":
        """Z is the map's independent latents, and C is the others with the declared controls."""
        return cls(schema, settings, (), tuple(schema.features(controls).tolist()), unmixing)

    @property
    def recipe(self) -> Recipe:
        """How the settings' method builds and trains its networks."""
        return RECIPES[self.settings.variant]

    @property
    def features(self) -> int:
        """The width of ``d``."""
        return self.schema.width

    @property
    def z_dim(self) -> int:
        """The width of Z."""
        if self.unmixing is not None:
            return self.unmixing.candidates
        return self.settings.z_dim or self.recipe.z_width(len(self.z_features))

    @property
    def c_dim(self) -> int:
        """The width of C."""
        if self.unmixing is not None:
            return max(1, self.unmixing.count - self.z_dim + len(self.c_features))
        return self.settings.c_dim or self.recipe.c_width(len(self.c_features))

    @property
    def hidden(self) -> int:
        """The width of the hidden layers."""
        return self.settings.hidden or (64 if self.features > MANY_FEATURES else 32)

    @property
    def batch_size(self) -> int:
        """The rows in a minibatch. They cost next to nothing until the table is wide."""
        return self.settings.batch_size or (256 if self.features > MANY_FEATURES else 512)

    @property
    def prediction_weight(self) -> float:
        """α, as it enters the objective."""
        growth = max(1.0, self.features / self.recipe.balanced_features)
        return self.settings.prediction_weight * growth

    @property
    def depths(self) -> Depths:
        """The depth of each network."""
        binary = self.schema.treatment.kind == "binary"
        return self.recipe.depths(self.settings.joint_head_depth, binary)
