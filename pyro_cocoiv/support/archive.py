"""A versioned zip of one JSON manifest and some NumPy arrays. Reading it runs no code.

An object with a single key such as ``tuple`` or ``array`` stands for a value that JSON lacks.
"""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import contains
from typing import IO, Any

import numpy as np
import pandas as pd
import torch

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.support.writing import FilePath, write_atomically

_MANIFEST = "manifest.json"
# Room for 80 bytes of label on each row of the largest table.
_MAX_MANIFEST_BYTES = 400_000_000
_CONTAINERS = {"dict": dict, "list": list, "tuple": tuple, "frozenset": frozenset}
_TAGS = {*_CONTAINERS, "array", "tensor", "timestamp"}


class Stored:
    """An array in an open archive. Only its header has been read."""

    def __init__(self, archive: zipfile.ZipFile, number: int) -> None:
        self._archive, self._name = archive, f"{number}.npy"
        with archive.open(self._name) as member:
            np.lib.format.read_magic(member)
            self.shape, _, self.dtype = np.lib.format.read_array_header_1_0(member)
            size = member.tell() + math.prod(self.shape) * self.dtype.itemsize
        if self.dtype.kind not in "biuf" or archive.getinfo(self._name).file_size != size:
            raise ValueError(f"{self._name} is not the array that its header describes")

    def require(self, *shape: int | range) -> "Stored":
        """Refuse any other shape. A range allows several lengths."""
        allowed = [size if isinstance(size, range) else [size] for size in shape]
        if len(shape) != len(self.shape) or not all(map(contains, allowed, self.shape)):
            raise ValueError(f"{self._name} has shape {self.shape}, which the manifest rules out")
        return self

    def read(self) -> np.ndarray:
        """The values."""
        with self._archive.open(self._name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)


def write(path: FilePath, kind: str, version: int, content: Any) -> None:
    """Save numbers, text, timestamps, containers, arrays and tensors as a file of this ``kind``."""
    with write_atomically(path) as file:
        pack(file, kind, version, content)


def pack(file: IO[bytes], kind: str, version: int, content: Any) -> None:
    """:func:`write` to a file that is open."""
    arrays: list[np.ndarray] = []
    manifest = {"format": f"pyro_cocoiv {kind}", "version": version}
    manifest["content"] = _encode(content, arrays)
    text = json.dumps({**manifest, "shapes": [array.shape for array in arrays]})
    if len(text) > _MAX_MANIFEST_BYTES:
        raise InputError("The row labels are too long to be saved. Reset the index.")
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, True, 1) as archive:
        archive.writestr(_MANIFEST, text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def opened(
    path: FilePath, kind: str, newest: int, inner: IO[bytes] | None = None
) -> Iterator[tuple[int, Any]]:
    """A file's version and content, with a :class:`Stored` for each array.

    Given an ``inner`` archive that came from the file, they are that one's. Whatever goes wrong
    while the content is being used is put down to the file.
    """
    try:
        with zipfile.ZipFile(inner or path) as archive:
            if archive.getinfo(_MANIFEST).file_size > _MAX_MANIFEST_BYTES:
                raise ValueError("its manifest is too large")
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != f"pyro_cocoiv {kind}":
                raise ValueError(f"it holds a {manifest['format']}")
            if manifest["version"] > newest:
                raise InputError(
                    f"{path} has format version {manifest['version']}, and this release reads up "
                    f"to {newest}. Upgrade pyro_cocoiv."
                )
            arrays = {n: Stored(archive, n) for n in range(len(archive.namelist()) - 1)}
            for number, shape in enumerate(manifest.get("shapes", ())):
                arrays[number].require(*shape)
            content = _decode(manifest["content"], arrays)
            if arrays:
                raise ValueError("it holds arrays that its manifest does not name")
            yield manifest["version"], content
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        # Damage can surface anywhere in zipfile, json, NumPy or our own decoding, as any error.
        raise InputError(f"{path} is not a saved {kind}, or is damaged ({error!r}).") from error


def as_tensors(content: Any) -> Any:
    """``content`` with every array read as a tensor."""
    if isinstance(content, dict):
        return {key: as_tensors(value) for key, value in content.items()}
    if isinstance(content, list):
        return list(map(as_tensors, content))
    return torch.from_numpy(content.read()) if isinstance(content, Stored) else content


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | torch.Tensor):
        arrays.append(value if isinstance(value, np.ndarray) else value.detach().cpu().numpy())
        return {"array": len(arrays) - 1}
    if isinstance(value, pd.Timestamp):
        return {"timestamp": value.isoformat()}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value) and _TAGS.isdisjoint(value):
            return {key: _encode(item, arrays) for key, item in value.items()}
        return {"dict": _encode(list(map(list, value.items())), arrays)}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    raise InputError(f"Cannot save {value!r}. Name columns with text, numbers or tuples of them.")


def _decode(value: Any, arrays: dict[int, Stored]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if _TAGS.isdisjoint(value):
        return {key: _decode(item, arrays) for key, item in value.items()}
    ((tag, content),) = value.items()
    if tag == "array":
        return arrays.pop(content)
    if tag == "timestamp":
        return pd.Timestamp(content)
    content = _decode(content, arrays)
    return content if tag == "tensor" else _CONTAINERS[tag](content)
