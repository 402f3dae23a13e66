"""Choose a device that the installed torch can run on."""

import torch

from pyro_cocoiv.errors import InputError


def resolve_device(device: str | torch.device) -> torch.device:
    """``"auto"`` is a card that torch can run on, or else the CPU. Other names must work."""
    if device == "auto":
        cards = list(range(torch.cuda.device_count() if torch.cuda.is_available() else 0))
        if not (usable := list(filter(_runs, cards))):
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
    if resolved.type == "cuda" and not _runs(resolved.index or 0):
        raise InputError(
            f"The installed torch cannot run on the card {device!r}. Install a build that has "
            "kernels for it, or pass device='cpu'."
        )
    return resolved


def _runs(card: int) -> bool:
    """Whether a small kernel runs on the card. The list of torch's architectures can mislead."""
    try:
        return bool(torch.ones(1, device=f"cuda:{card}").exp().item())
    except (RuntimeError, AssertionError):
        return False
