"""Hyperparameters: the default recipe and the published one."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal, get_args, get_origin

from pyro_cocoiv.errors import InputError

_MAY_BE_ZERO = {"prediction_weight", "information_weight", "weight_decay", "pretrain_epochs"}


def require_seed(seed: object) -> int:
    """Refuse a seed that one of the generators would not take."""
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise InputError(f"seed must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    return int(seed)


def require_valid(settings: Any) -> None:
    """Check the choices, switches and numbers in a dataclass of hyperparameters."""
    for field in fields(settings):
        value = getattr(settings, field.name)
        if get_origin(field.type) is Literal:
            allowed, wanted = value in get_args(field.type), f"one of {get_args(field.type)}"
        elif field.type is bool:
            allowed, wanted = isinstance(value, bool), "True or False"
        elif field.type not in (float, int, int | None) or field.name == "seed":
            continue
        else:
            kind: Any = (int, float) if field.type is float else field.type
            lowest = {"folds": 2, "batch_size": 8}.get(field.name, 0)
            allowed = isinstance(value, kind) and (value is None or value >= lowest)
            allowed = allowed and (value != 0 or field.name in _MAY_BE_ZERO)
            wanted = "a positive number" if field.type is float else "a positive whole number"
            wanted += f" of at least {lowest}" if lowest else ""
        if not allowed:
            raise InputError(f"{field.name} must be {wanted}, not {value!r}.")


@dataclass(frozen=True)
class Settings:
    """Everything that shapes the networks and their training.

    Attributes
    ----------
    method
        ``"roles"`` infers the instruments, splits the columns between the encoders and
        cross-fits. ``"paper"`` is the published method: one fit in which both encoders read
        every column, with the authors' ReLU networks, unit noise and step schedule.
    split
        Whether the instruments are some of the ``"columns"``, or ``"latent"`` causes that every
        column mixes. The latents are learned once on all the rows, and their number is inferred.
    z_dim, c_dim, hidden
        Widths of the latents and the hidden layers. None picks them from the number of columns.
    joint_head_depth
        The number of hidden layers in f(x | z, c).
    components
        The number of mixture components in the prior on C.
    prediction_weight, information_weight
        The paper's α and β. The default method raises α in step with the columns past 50, since
        the reconstruction term grows with them.
    information_form
        ``"squared"`` is Σ corr², which the paper trains with; ``"log"`` is −½ Σ log(1 − corr²).
    standardize
        Whether the networks see standardised columns, or the user's own units.
    folds
        The number of cross-fitting folds.
    epochs, pretrain_epochs, patience
        The longest training, the autoencoder pretraining before it, and how many epochs without
        a lower loss end it early.
    epoch_steps
        Minibatches in an epoch. None makes an epoch one pass over the rows.
    batch_size
        Rows in a minibatch. None takes 512, or 256 past 100 features.
    draws
        Posterior draws of (Z, C) that each row's instruments are averaged over.
    """

    method: Literal["roles", "paper"] = "roles"
    z_dim: int | None = None
    c_dim: int | None = None
    hidden: int | None = None
    components: int = 4
    prediction_weight: float = 20.0
    information_weight: float = 5.0
    information_form: Literal["squared", "log"] = "squared"
    standardize: bool = True
    folds: int = 3
    epochs: int = 8
    pretrain_epochs: int = 1
    patience: int = 6
    epoch_steps: int | None = 12
    batch_size: int | None = None
    learning_rate: float = 0.04
    weight_decay: float = 0.01
    draws: int = 16
    joint_head_depth: int = 2
    split: Literal["columns", "latent"] = "columns"

    def __post_init__(self) -> None:
        require_valid(self)
        if self.split == "latent" and (self.method == "paper" or self.z_dim or self.c_dim):
            raise InputError(
                'split="latent" infers its own z_dim and c_dim, and is not the paper\'s method.'
            )

    @property
    def variant(self) -> str:
        """The name of the recipe and the stages that these settings choose."""
        return "latent" if self.split == "latent" else self.method


PAPER = Settings(
    method="paper",
    hidden=200,
    prediction_weight=5.0,
    standardize=False,
    epochs=128,
    pretrain_epochs=30,
    patience=3,
    epoch_steps=None,
    batch_size=512,
    learning_rate=0.001,
    weight_decay=0.0001,
    joint_head_depth=1,
)
