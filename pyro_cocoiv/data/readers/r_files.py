"""R's data frames, converted a column at a time so that one odd column spoils no other."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyro_cocoiv.data.limits import refuse_shape
from pyro_cocoiv.data.readers.headers import chosen_table
from pyro_cocoiv.data.readers.labelled import Labelled, exact_text
from pyro_cocoiv.data.readers.streams import refuse_swollen
from pyro_cocoiv.data.unreadable import unreadable_column
from pyro_cocoiv.errors import InputError

R_FILES = (".rds", ".rdata", ".rda")
_FAULTS = NotImplementedError, AssertionError, RuntimeError, TypeError

# A column's name, its values and the labels of its codes.
_Column = tuple[str, pd.Series, Mapping[Any, str]]


def read_r(path: Path, known: Sequence[str], name: str | None) -> Labelled:
    """The file's only data frame, the one called ``name``, or the one with the ``known`` names."""
    import rdata

    refuse_swollen(path)
    # R's missing number is a signalling NaN.
    with warnings.catch_warnings(), np.errstate(invalid="ignore"):
        # It warns of each string that it cannot decode, which is then left as bytes.
        warnings.simplefilter("ignore", UserWarning)
        try:
            content = rdata.parser.parse_file(path).object
        except _FAULTS as error:
            raise ValueError("it is not a whole R file of a plain data frame") from error
        objects = [(path.stem, content)] if _is_frame(content) else _members(content)
        tables = {key: own for key, own in objects if _is_frame(own)}
        if not tables:
            raise InputError(f"{path} holds no data frame.")
        heads = {key: [_strings(own, "names")] for key, own in tables.items()}
        table = tables[chosen_table(path, "data frame", heads, known, name)]
        refuse_shape(path, rows := _rows(table), len(table.value))
        columns = [column for own in _members(table) for column in _columns(*own, rows)]
    frame = pd.DataFrame(dict(enumerate(values for _, values, _ in columns)), range(rows))
    frame.columns = pd.Index([key for key, _, _ in columns])
    return Labelled(frame, {key: labels for key, _, labels in columns if labels})


def _columns(name: str, vector: Any, rows: int) -> Iterator[_Column]:
    """One column, or one for each of a matrix's or an inner frame's, named as R prints them."""
    try:
        if _is_frame(vector):
            parts = [column for own in _members(vector) for column in _columns(*own, rows)]
        else:
            values, labels = _values(vector), _labels(vector)
            width = len(values) // max(rows, 1)
            if len(values) != width * rows:
                raise ValueError("it has not one value for each row")
            headings = _members(_attributes(vector).get("dimnames"))[1:2]
            keys = _plain(headings[0][1]) if headings else None
            keys = keys if keys is not None and len(keys) == width else range(1, width + 1)
            parts = [
                (str(key), values.iloc[k * rows : (k + 1) * rows].reset_index(drop=True), labels)
                for k, key in enumerate(keys)
            ]
    except (*_FAULTS, ValueError, OverflowError, LookupError) as error:
        parts = [(name, unreadable_column(name, error, rows), {})]
    for key, values, labels in parts:
        yield (name if len(parts) == 1 else f"{name}.{key}"), values, labels


def _values(vector: Any) -> pd.Series:
    """A vector as its class says, with gaps for any missing values that SPSS declared."""
    classes, attributes = _strings(vector, "class"), _attributes(vector)
    if "POSIXlt" in classes:
        parts = {key: _values(own) for key, own in _members(vector)[:6]}
        day = {"year": parts["year"] + 1900, "month": parts["mon"] + 1, "day": parts["mday"]}
        seconds = (3600 * parts["hour"] + 60 * parts["min"] + parts["sec"]).astype(float)
        return pd.to_datetime(pd.DataFrame(day).astype(float)) + pd.to_timedelta(seconds, unit="s")
    if (cells := _plain(vector)) is None:
        raise ValueError("it holds lists or other objects, not values")
    if isinstance(cells, list):
        return exact_text(pd.Series(cells, dtype=object))
    gaps, data = np.ma.getmaskarray(cells), np.ma.getdata(cells)
    if "factor" in classes:
        # A level may be NA itself, as addNA makes it, or be repeated.
        places, levels = pd.factorize(pd.Series(_strings(vector, "levels"), dtype=object))
        codes = np.append(-1, places)[np.where(gaps, 0, data)]
        return pd.Series(pd.Categorical.from_codes(codes, list(levels), "ordered" in classes))
    if "integer64" in classes:
        whole = np.asarray(data, dtype=np.float64).view(np.int64)
        return pd.Series(pd.arrays.IntegerArray(whole, whole == np.iinfo(np.int64).min))
    for kind, unit in (("Date", "D"), ("POSIXct", "s")):
        if kind in classes:
            times = np.where(gaps, np.nan, data * 1.0)
            return pd.Series(pd.to_datetime(times, unit=unit))  # type: ignore[call-overload]
    values = pd.Series(data).astype({"i": "Int32", "b": "boolean"}.get(data.dtype.kind, data.dtype))
    if "na_values" in attributes:
        gaps = gaps | np.isin(data, _plain(attributes["na_values"]))
    if "na_range" in attributes:
        low, high = _plain(attributes["na_range"])
        gaps = gaps | ((low <= data) & (data <= high))
    return values.mask(gaps)


def _labels(vector: Any) -> Mapping[Any, str]:
    """The labels that haven, rio or foreign left on a vector's codes, with or without a class."""
    attributes = _attributes(vector)
    named = attributes.get("labels", attributes.get("value.labels"))
    if named is None or "factor" in _strings(vector, "class") or (codes := _plain(named)) is None:
        return {}
    codes = pd.Series(codes, dtype=object)
    if not isinstance(_plain(vector), list):
        codes = pd.to_numeric(codes, errors="coerce")
    return dict(zip(codes.tolist(), _strings(named, "names"), strict=False))


def _plain(vector: Any) -> Any:
    """An atomic vector as an array of numbers or a list of strings. Anything else is None."""
    from rdata.conversion import convert_char

    if vector.info.type.name == "STR":
        return [convert_char(cell, default_encoding="utf-8") for cell in vector.value]
    return vector.value if vector.info.type.name in ("LGL", "INT", "REAL", "CPLX") else None


def _strings(owner: Any, attribute: str) -> list[Any]:
    found = _attributes(owner).get(attribute)
    return cells if found is not None and isinstance(cells := _plain(found), list) else []


def _attributes(owner: Any) -> dict[str, Any]:
    return dict(_members(owner.attributes))


def _members(container: Any) -> list[tuple[str, Any]]:
    """The names and the objects in a list or a pair list, with any repeated names."""
    from rdata.conversion import convert

    if container is not None and container.info.type.name == "VEC":
        names = _strings(container, "names") or [None] * len(container.value)
        pairs = enumerate(zip(names, container.value, strict=True), 1)
        return [(str(name or f"column {k}"), own) for k, (name, own) in pairs]
    members = []
    while container is not None and container.info.type.name == "LIST" and container.tag:
        members.append((str(convert(container.tag, default_encoding="utf-8")), container.value[0]))
        container = container.value[1]
    return members


def _is_frame(candidate: Any) -> bool:
    return candidate.info.type.name == "VEC" and "data.frame" in _strings(candidate, "class")


def _rows(table: Any) -> int:
    """R writes default row names as NA and their count."""
    names = _plain(_attributes(table)["row.names"])
    compact = len(names) == 2 and np.ma.getmaskarray(names)[0]
    return abs(int(names[1])) if compact else len(names)
