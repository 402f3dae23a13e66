"""Choose a device that the installed torch can run on."""

import re

import torch

from pyro_cocoiv.errors import InputError

_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)(\d)(a?)")


def resolve_device(device: str | torch.device) -> torch.device:
    """``"auto"`` is a card that torch has kernels for, or else the CPU. Other names must work."""
    if device == "auto":
        cards = list(range(torch.cuda.device_count() if torch.cuda.is_available() else 0))
        if not (usable := list(filter(_has_kernels, cards))):
            return torch.device("cpu")
        return torch.device("cuda" if usable == cards else f"cuda:{usable[0]}")
    try:
        resolved = torch.device(device)
    except RuntimeError:
        resolved = None
    if resolved is None or resolved.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if resolved.type == "cuda" and (resolved.index or 0) >= torch.cuda.device_count():
        raise InputError(f"The device {device!r} was asked for, but torch does not find it.")
    if resolved.type == "cuda" and not _has_kernels(resolved.index or 0):
        raise InputError(
            f"The installed torch has no kernels for the card {device!r}. Install a build that "
            "has, or pass device='cpu'."
        )
    return resolved


def _has_kernels(card: int) -> bool:
    """By the architectures that torch was built for or, where it does not say, by a trial."""
    try:
        capability = torch.cuda.get_device_capability(card)
        built = _ARCHITECTURE.findall(" ".join(torch.cuda.get_arch_list()))
    except (RuntimeError, AssertionError):
        built = []
    if not built:
        return _runs(card)
    for kind, major, minor, exact in built:
        target = int(major), int(minor)
        # Machine code runs on later cards of its own generation, and PTX on all later ones.
        later = target <= capability and (kind == "compute" or target[0] == capability[0])
        if target == capability or (later and not exact):
            return True
    return False


def _runs(card: int) -> bool:
    try:
        return bool(torch.ones(1, device=f"cuda:{card}").exp().item())
    except (RuntimeError, AssertionError):
        return False
