"""What a model and a guide have in common as Pyro programs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from pyro_cocoiv.nn.spec import Spec


class Program(nn.Module):
    """A module that tells Pyro about its parameters whenever it is called.

    Parameters stay ordinary ``nn.Parameter`` objects, so a fit owns its weights and Pyro's
    global store is only a view of them. Call ``forward`` to run it without touching the store.
    """

    prefix: str

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec = spec

    @classmethod
    def qualified_name(cls) -> str:
        """The name under which saved files record this class."""
        return f"{cls.__module__}.{cls.__qualname__}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        pyro.module(self.prefix, self)
        named = {name: self._as_input(value) for name, value in kwargs.items()}
        return self.forward(*map(self._as_input, args), **named)

    def _as_input(self, value: Any) -> Any:
        """An array, such as ``schema.encode`` gives, in the weights' precision and place."""
        if not isinstance(value, np.ndarray | pd.Series | Tensor):
            return value
        tensor = value if isinstance(value, Tensor) else torch.tensor(np.array(value))
        return tensor.to(next(self.parameters(), tensor))

    def sample_globals(self) -> None:
        """The sites that all rows share. It runs just before their plate."""

    @contextmanager
    def rows(self, d: Tensor, total: int | None) -> Iterator[None]:
        """The plate over a minibatch ``d``, weighted to stand for ``total`` rows."""
        self.sample_globals()
        with pyro.plate("rows", len(d), dim=-1), poutine.scale(scale=(total or len(d)) / len(d)):
            yield
