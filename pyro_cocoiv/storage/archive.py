"""A versioned zip of JSON and NumPy arrays.

Values are numbers, text, containers, arrays, tensors, pandas objects and an allowed list of
dataclasses. Reading builds only those, so a file cannot run code.
"""

import json
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.storage.files import FilePath, write_atomically

# Version 1 lacks the setting joint_head_depth, whose default is the depth that it used.
VERSION = 2
_MANIFEST = "manifest.json"


def write(path: FilePath, kind: str, content: Any) -> None:
    """Save ``content`` as a file of this ``kind``."""
    arrays: list[np.ndarray] = []
    manifest = {"format": f"pyro_cocoiv {kind}", "version": VERSION}
    text = json.dumps({**manifest, "content": _encode(content, arrays)})
    with (
        write_atomically(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, True, 1) as archive,
    ):
        archive.writestr(_MANIFEST, text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(path: FilePath, kind: str, classes: Iterable[type] = ()) -> Any:
    """The content of a file of this ``kind``, which may hold instances of ``classes``."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != f"pyro_cocoiv {kind}":
                raise ValueError(f"it holds a {manifest['format']}")
            if manifest["version"] > VERSION:
                raise InputError(
                    f"{path} has format version {manifest['version']}, and this release reads up "
                    f"to {VERSION}. Upgrade pyro_cocoiv."
                )
            return _decode(manifest["content"], archive, {cls.__name__: cls for cls in classes})
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a saved {kind}, or is damaged ({error}).") from error


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    def each(items: Iterable[Any]) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        return {"tensor": _encode(value.detach().cpu().numpy(), arrays)}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, pd.DataFrame):
        return {"frame": each([value.to_numpy(), value.index, value.columns])}
    if isinstance(value, pd.Index):
        labels = value.to_numpy() if value.dtype == np.int64 else list(map(_label, value))
        return {"index": each([labels, list(map(_label, value.names))])}
    if isinstance(value, pd.Timestamp):
        return {"timestamp": value.isoformat()}
    if isinstance(value, Mapping):
        return {"dict": each(value.items())}
    if isinstance(value, list | tuple | frozenset):
        return {type(value).__name__: each(value)}
    if is_dataclass(value):
        own = {field.name: _encode(getattr(value, field.name), arrays) for field in fields(value)}
        return {"object": [type(value).__name__, own]}
    raise InputError(f"Cannot save {value!r}. Name columns with text, numbers or tuples of them.")


def _label(label: Any) -> Any:
    """A row label as it is where the format allows, and as its text otherwise."""
    if isinstance(label, tuple):
        return tuple(map(_label, label))
    return label if label is None or isinstance(label, int | float | pd.Timestamp) else str(label)


def _decode(value: Any, archive: zipfile.ZipFile, classes: Mapping[str, type]) -> Any:
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "array":
        with archive.open(f"{content}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)
    if tag == "tensor":
        return torch.from_numpy(_decode(content, archive, classes))
    if tag == "timestamp":
        return pd.Timestamp(content)
    if tag == "object":
        name, own = content
        return classes[name](**{key: _decode(item, archive, classes) for key, item in own.items()})
    items = [_decode(item, archive, classes) for item in content]
    if tag == "frame":
        return pd.DataFrame(*items)
    if tag == "index":
        labels, names = items
        several = len(names) > 1
        return pd.Index(labels, tupleize_cols=several).set_names(names)
    return {"dict": dict, "list": list, "tuple": tuple, "frozenset": frozenset}[tag](items)
