"""How the networks are built and trained: the default recipe, and the paper's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pyro_cocoiv.settings import Settings

# The paper has one set of latent sizes for its tables and another for its images.
MANY_FEATURES = 100
_WARM_UP = 0.15


class Depths(NamedTuple):
    """The number of hidden layers in each network."""

    z_encoder: int
    c_encoder: int
    z_prior: int
    decoder: int
    z_head: int
    zc_head: int
    outcome_head: int


def _one_cycle(epoch: float, epochs: int) -> float:
    done = epoch / epochs
    if done < _WARM_UP:
        return 0.1 + 0.9 * done / _WARM_UP
    return (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2


@dataclass(frozen=True)
class Recipe:
    """Every choice about the networks that is not a :class:`Settings` field, with its default."""

    # Depth goes to the heads that make the instruments; elsewhere it only costs time.
    depths: Callable[[int, bool], Depths] = lambda joint, binary: Depths(1, 1, 1, 1, 2, joint, 1)
    z_width: Callable[[int], int] = lambda inputs: min(inputs + 1, 8)
    c_width: Callable[[int], int] = lambda inputs: min(inputs + 1, 8)
    # Past this many features α grows with them, as the reconstruction term does.
    balanced_features: float = 50
    activation: Literal["silu", "relu"] = "silu"
    skip: bool = True
    # Standardised inputs beyond this are outliers, and would steer the first layer.
    input_limit: float = 6.0
    # Narrow at the start, so that the heads see signal from the first step.
    log_variance_offset: float = -4.0
    z_log_variance: tuple[float, float] = (-6.0, 5.0)
    learns_noise: bool = True
    # The spread of the encoders' and the decoder's first weights. None keeps torch's.
    autoencoder_weights: float | None = None
    # On the first layer of p(x | z), so that a short fit learns fine features.
    first_stage_gain: float = 4.0
    # f(x | z, c) adds to p(x | z), which then also learns with c's share taken out.
    nested_heads: bool = True
    deeper_pretraining: bool = False
    # AdamW's weight decay, or else Adam's.
    decoupled_decay: bool = True
    max_gradient_norm: float | None = 10.0
    # Both are shares of ``learning_rate``. The schedule takes a fractional epoch, and their count.
    pretraining_rate: float = 0.25
    schedule: Callable[[float, int], float] = _one_cycle
    folds: Callable[[Settings], int] = lambda settings: settings.folds
    # Whether this many rows and clusters are enough to learn from.
    trains: Callable[[int, int], bool] = lambda rows, units: rows >= 100 and units >= 20
    # One part in this many of the training rows decides when to stop.
    stopping_parts: int | None = 8


RECIPES = {
    "roles": Recipe(),
    # The map never sees the treatment or the outcome, so there is nothing to hold rows out from.
    "latent": Recipe(
        folds=lambda settings: 1, trains=lambda rows, units: True, stopping_parts=None
    ),
    "paper": Recipe(
        depths=lambda joint, binary: Depths(2, 3, 3, 3, 0 if binary else 1, joint, 2),
        z_width=lambda inputs: 25 if inputs > MANY_FEATURES else 3,
        c_width=lambda inputs: 25 if inputs > MANY_FEATURES else 2,
        balanced_features=math.inf,
        activation="relu",
        skip=False,
        input_limit=math.inf,
        log_variance_offset=0.0,
        z_log_variance=(-1.0, 5.0),
        learns_noise=False,
        autoencoder_weights=0.02,
        first_stage_gain=1.0,
        nested_heads=False,
        deeper_pretraining=True,
        decoupled_decay=False,
        max_gradient_norm=None,
        pretraining_rate=2.0,
        schedule=lambda epoch, epochs: 0.9 ** (epoch // 10),
        folds=lambda settings: 1,
        trains=lambda rows, units: True,
        stopping_parts=None,
    ),
}
