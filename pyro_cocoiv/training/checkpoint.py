"""Keep a fit's progress on disk, so that an interrupted run ends as an unbroken one would."""

import hashlib
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.support import archive
from pyro_cocoiv.support.writing import FilePath

SECONDS_BETWEEN_SAVES = 5.0
_VERSION = 5


class Checkpoint:
    """The training state of one particular fit, which ``identity`` describes."""

    def __init__(self, path: FilePath, identity: Iterable[object], device: torch.device) -> None:
        self.path, self.device = Path(path), device
        digest = hashlib.sha256()
        for part in identity:
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
        self._fingerprint = digest.hexdigest()
        self._saved_at = -np.inf

    def restore(self) -> dict[str, Any] | None:
        """The saved state, with the random generators set back to it. None if there is none.

        Raises ``InputError`` if it is from another release, fit or kind of device.
        """
        if not self.path.exists():
            return None
        with archive.opened(self.path, "checkpoint", _VERSION) as (version, stored):
            if version < _VERSION:
                raise InputError(
                    f"The checkpoint {self.path} is from an earlier release. Delete it."
                )
            if stored["fingerprint"] != self._fingerprint:
                raise InputError(
                    f"The checkpoint {self.path} belongs to other data or settings. Delete it, or "
                    "give another path."
                )
            if stored["device"] != self.device.type:
                raise InputError(
                    f"The checkpoint {self.path} was written on the device {stored['device']!r}, "
                    f"whose random numbers {self.device.type!r} cannot continue. Resume it with "
                    f"device={stored['device']!r}, or delete it."
                )
            content = archive.as_tensors(stored)
        torch.set_rng_state(content["generators"][0])
        for state in content["generators"][1:]:
            torch.cuda.set_rng_state(state, self.device)
        return content["state"]

    def save(self, state: Callable[[], dict[str, Any]], last: bool) -> None:
        """Write the state if it is the last, or if some seconds have passed."""
        if not last and time.monotonic() - self._saved_at < SECONDS_BETWEEN_SAVES:
            return
        gpu = [torch.cuda.get_rng_state(self.device)] if self.device.type == "cuda" else []
        generators = [torch.get_rng_state(), *gpu]
        content = {"fingerprint": self._fingerprint, "generators": generators, "state": state()}
        archive.write(self.path, "checkpoint", _VERSION, {**content, "device": self.device.type})
        self._saved_at = time.monotonic()
