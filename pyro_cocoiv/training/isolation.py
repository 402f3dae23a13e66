"""Keep a fit's use of Pyro's and torch's global state to itself."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import pyro
import torch

# Pyro's handler stack and torch's generators belong to the process, so threads take turns.
_TURN = threading.RLock()


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """Run with seeded generators, an empty parameter store and no validation; then restore."""
    devices = [device] if device.type == "cuda" else []
    with (
        _TURN,
        # A default device that the user set must give way to this one.
        nullcontext() if torch.empty(0).is_cpu else device,
        torch.random.fork_rng(devices),
        pyro.get_param_store().scope(),
        _without_validation(),
    ):
        torch.default_generator.manual_seed(seed)
        for gpu in devices:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def default_dtype() -> torch.dtype:
    """The user's precision, and not one that another thread has set for its turn."""
    with _TURN:
        return torch.get_default_dtype()


@contextmanager
def _without_validation() -> Iterator[None]:
    # Pyro's own switch overwrites torch's, which the user may have set apart from it.
    # torch has no getter for it, so see whether a negative scale is refused.
    try:
        torch.distributions.Normal(0.0, -1.0)
        torch_validates = False
    except ValueError:
        torch_validates = True
    try:
        with pyro.validation_enabled(False):
            yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(torch_validates)
