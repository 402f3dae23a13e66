"""What the model and the guide of an image column have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import pyro
from pyro import poutine
from torch import Tensor, nn

# The factors average a likelihood over this many draws of a row's code.
_DRAWS = 8


@dataclass(frozen=True)
class ImageSpec:
    """The shapes of one image column's problem.

    Attributes
    ----------
    channels, height, width
        Of a picture as the networks see it.
    is_instrument
        Whether the column is a declared instrument.
    treatments, instruments, controls
        The widths of the fields of :class:`ImageBatch`.
    code_dim
        The width of the latent code.
    """

    channels: int
    height: int
    width: int
    is_instrument: bool
    treatments: int
    instruments: int
    controls: int
    code_dim: int = 4

    @property
    def site(self) -> str:
        """The name of the latent code."""
        return "z" if self.is_instrument else "c"


class ImageBatch(NamedTuple):
    """Standardised ``pictures`` (rows, channels, height, width), and the rest of their rows.

    ``instruments`` are the other declared ones, and ``controls`` all the remaining columns. Every
    field but ``weights`` (rows,) is (rows, any).
    """

    pictures: Tensor
    treatments: Tensor
    outcome: Tensor
    instruments: Tensor
    controls: Tensor
    weights: Tensor


class ImageProgram(nn.Module):
    """A module whose latent code has several draws for each row."""

    def __init__(self, spec: ImageSpec) -> None:
        super().__init__()
        self.spec = spec

    @classmethod
    def qualified_name(cls) -> str:
        """The name under which saved files record this class."""
        return f"{cls.__module__}.{cls.__qualname__}"

    @contextmanager
    def rows(self, batch: ImageBatch) -> Iterator[None]:
        """The plate over a minibatch."""
        with pyro.plate("rows", len(batch.pictures), dim=-1):
            yield

    @contextmanager
    def repeated(self) -> Iterator[None]:
        """The plate over a row's draws, which together count once."""
        with pyro.plate("draws", _DRAWS, dim=-2), poutine.scale(scale=1 / _DRAWS):
            yield
