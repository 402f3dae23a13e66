"""Pairs of functions between our objects and the plain values in a file, with their checks."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_cocoiv.support.archive import Stored

# Arrays whose shape nothing else fixes are coefficients and small tables.
_MAX_SMALL_VALUES = 2_000_000


@dataclass(frozen=True)
class Codec:
    """How one kind of value is saved. In a record, ``attribute`` defaults to the key."""

    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]
    attribute: str | None = None

    def at(self, attribute: str) -> "Codec":
        """The same codec, for a key that is kept in an attribute with another name."""
        return replace(self, attribute=attribute)


def scalar(*types: type) -> Codec:
    """A value that is saved as it is."""

    def checked(value: Any) -> Any:
        if not isinstance(value, types):
            raise TypeError(f"{value!r:.40} is not of type {types[0].__name__}")
        return value

    return Codec(lambda value: value, checked)


def one_of(*choices: str) -> Codec:
    """One of some words."""
    return Codec(str, {choice: choice for choice in choices}.__getitem__)


def optional(codec: Codec) -> Codec:
    """The value, or None."""
    return Codec(
        lambda value: None if value is None else codec.dump(value),
        lambda value: None if value is None else codec.load(value),
    )


def many(codec: Codec, container: type = tuple) -> Codec:
    """A list in the file."""
    return Codec(
        lambda values: [codec.dump(value) for value in values],
        lambda values: container(map(codec.load, scalar(list, tuple, frozenset).load(values))),
    )


def record(build: Callable[..., Any], /, **keys: Codec) -> Codec:
    """An object, under these keys and no others."""
    names = {key: codec.attribute or key for key, codec in keys.items()}
    return Codec(
        lambda value: {key: codec.dump(getattr(value, names[key])) for key, codec in keys.items()},
        lambda saved: build(**{names[key]: codec.load(saved[key]) for key, codec in keys.items()}),
    )


def variant(**cases: tuple[type, Codec]) -> Codec:
    """One of several kinds of object, under the key that names its kind."""

    def dump(value: Any) -> Any:
        return {key: codec.dump(value) for key, (cls, codec) in cases.items() if type(value) is cls}

    def load(saved: Any) -> Any:
        ((key, content),) = saved.items()
        return cases[key][1].load(content)

    return Codec(dump, load)


def array(*shape: int | range) -> Codec:
    """An array that is read only if it has this shape."""

    def load(stored: Stored | np.ndarray) -> np.ndarray:
        # The converter of old formats hands over arrays that it has read or worked out itself.
        return stored if isinstance(stored, np.ndarray) else stored.require(*shape).read()

    return Codec(np.asarray, load)


def index(length: int | range) -> Codec:
    """Row labels. Those of a type that the format lacks are saved as text."""

    def dump(labels: pd.Index) -> Any:
        values = labels.to_numpy() if labels.dtype == np.int64 else list(map(_plain, labels))
        return {"labels": values, "names": list(map(_plain, labels.names))}

    def load(saved: Any) -> pd.Index:
        labels, names = saved["labels"], saved["names"]
        labels = array(length).load(labels) if isinstance(labels, Stored) else labels
        if len(names) > 1:
            return pd.MultiIndex.from_tuples(labels, names=names)
        return pd.Index(labels, tupleize_cols=False).set_names(names)

    return Codec(dump, load)


def table(**columns: Codec) -> Codec:
    """A small DataFrame with these columns, or with any columns of numbers."""
    labels = index(range(_MAX_SMALL_VALUES))

    def dump(frame: pd.DataFrame) -> Any:
        return {"rows": labels.dump(frame.index), "columns": frame.to_dict("list")}

    def load(saved: Any) -> pd.DataFrame:
        codecs = columns or dict.fromkeys(saved["columns"], NUMBER)
        values = {key: many(own, list).load(saved["columns"][key]) for key, own in codecs.items()}
        return pd.DataFrame(values, labels.load(saved["rows"]))

    return Codec(dump, load)


def _small(stored: Stored | np.ndarray) -> np.ndarray:
    if math.prod(stored.shape) > _MAX_SMALL_VALUES:
        raise ValueError(f"an array of coefficients has the shape {stored.shape}")
    return stored if isinstance(stored, np.ndarray) else stored.read()


def _plain(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    return label if label is None or isinstance(label, int | float | pd.Timestamp) else str(label)


TEXT, FLAG, WHOLE, LABEL = map(scalar, (str, bool, int, Hashable))
NUMBER = scalar(float, int)
SMALL_ARRAY = Codec(np.asarray, _small)
