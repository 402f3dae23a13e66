"""Keep a fit's use of Pyro's and torch's global state to itself."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch

from pyro_cocoiv.errors import InputError

# Pyro's handler stack and torch's generators belong to the process, so threads take turns.
_TURN = threading.RLock()


def resolve_device(device: str | torch.device) -> torch.device:
    """``"auto"`` is CUDA where there is one. Any other name must exist on this machine."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        resolved = torch.device(device)
    except RuntimeError:
        resolved = None
    if resolved is None or resolved.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if resolved.type == "cuda" and (resolved.index or 0) >= torch.cuda.device_count():
        raise InputError(f"The device {device!r} was asked for, but torch does not find it.")
    return resolved


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """Run with seeded generators, an empty parameter store and no validation; then restore."""
    devices = [device] if device.type == "cuda" else []
    with (
        _TURN,
        torch.random.fork_rng(devices),
        pyro.get_param_store().scope(),
        _without_validation(),
    ):
        torch.default_generator.manual_seed(seed)
        for gpu in devices:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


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
