"""Stata, SPSS, SAS and R, whose files say what their codes mean."""

import warnings
from collections.abc import Collection, Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.labels import Codebook, first_is_treated, means_no_answer, states_its_code
from pyro_cocoiv.data.limits import MAX_CELLS, MAX_ROWS, refuse_shape
from pyro_cocoiv.data.missing import MISSING_LABELS, VALUE_LABELS
from pyro_cocoiv.data.readers.streams import refuse_swollen
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.errors import InputError

STATISTICAL = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
R_FILES = (".rds", ".rdata", ".rda")


class Labelled(NamedTuple):
    """A table of codes, the labels of some columns, and the columns that the file calls ordered."""

    frame: pd.DataFrame
    labels: Mapping[Hashable, Mapping[Any, str]]
    ordered: Collection[Hashable] = ()


def read_statistical(path: Path, encoding: str) -> Labelled:
    """Stata, SPSS or SAS. Values that the file declares missing arrive as gaps."""
    import pyreadstat

    path.stat()
    read = getattr(pyreadstat, STATISTICAL[path.suffix.lower()])
    # These files name their own encoding, and the user's overrides it.
    options = {} if encoding == "utf-8" else {"encoding": encoding}
    try:
        about = read(path, metadataonly=True, **options)[1]
        refuse_shape(path, about.number_rows or 0, about.number_columns)
        # Not every format states its rows.
        limit = min(MAX_ROWS, MAX_CELLS // max(1, about.number_columns)) + 1
        frame, about = read(path, row_limit=0 if about.number_rows else limit, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise ValueError(f"it is not a whole {path.suffix} file ({error})") from error
    refuse_shape(path, *frame.shape)
    # "scale" says nothing, since SPSS gives it to every column of numbers unless told otherwise.
    ordered = [name for name, own in about.variable_measure.items() if own == "ordinal"]
    return Labelled(frame, about.variable_value_labels, ordered)


def read_r(path: Path, name: str | None) -> Labelled:
    """The data frame in an .rds file, or the only one or the named one in an .RData file."""
    import rdata

    refuse_swollen(path)
    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": _r_frame,
        "haven_labelled": _r_labelled,
        "integer64": _r_long_integers,
        "Date": lambda days, _: pd.to_datetime(np.ma.filled(days * 1.0, np.nan), unit="D"),
        "POSIXct": lambda seconds, _: pd.to_datetime(np.ma.filled(seconds * 1.0, np.nan), unit="s"),
    }
    # R's missing number is a signalling NaN.
    with warnings.catch_warnings(), np.errstate(invalid="ignore"):
        # It warns of each class that it passes over, such as a tibble's.
        warnings.simplefilter("ignore", UserWarning)
        try:
            content = rdata.read_rda(path, constructor_dict=constructors, default_encoding="utf-8")
        except (NotImplementedError, AssertionError, RuntimeError, TypeError) as error:
            raise ValueError("it is not a whole R file of a plain data frame") from error
    objects = content if isinstance(content, dict) else {path.stem: content}
    tables = {str(key): own for key, own in objects.items() if isinstance(own, Labelled)}
    if not tables:
        raise InputError(f"{path} holds no data frame.")
    if name not in tables and (name is not None or len(tables) > 1):
        raise InputError(f"Choose a data frame with --sheet. {path} has {listed(tables)}.")
    table = tables[name or min(tables)]
    refuse_shape(path, *table.frame.shape)
    return table


def _r_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> Labelled:
    from rdata.conversion import dataframe_constructor

    coded = {str(name): own for name, own in columns.items() if isinstance(own, Labelled)}
    plain = {str(k): coded[k].frame[0].array if k in coded else own for k, own in columns.items()}
    frame = dataframe_constructor(plain, attributes).reset_index(drop=True)
    return Labelled(frame, {name: own.labels[0] for name, own in coded.items()})


def _r_labelled(codes: Any, attributes: Mapping[str, Any]) -> Labelled:
    """One column from the haven package, with SPSS's declared missing values if it has them."""
    values, named = pd.Series(codes), attributes.get("labels")
    missing = values.isin(np.ravel(attributes.get("na_values", ())))
    if "na_range" in attributes:
        missing |= values.between(*attributes["na_range"])
    labels = (
        {}
        if named is None
        else dict(zip(named.values.tolist(), named[named.dims[0]].values.tolist(), strict=True))
    )
    return Labelled(values.mask(missing).to_frame(0), {0: labels})


def _r_long_integers(bits: Any, attributes: Mapping[str, Any]) -> Any:
    values = np.asarray(bits, dtype=np.float64).view(np.int64)
    return pd.arrays.IntegerArray(values, values == np.iinfo(np.int64).min)


def interpreted(table: Labelled, numeric: Collection[str]) -> pd.DataFrame:
    """The table with what its labels say for certain built in. The labels go in ``attrs``.

    Codes that are labelled as missing become gaps. Two codes in the reverse of their meaning
    become their labels. Over two codes that all have labels become a category, unless ``numeric``.
    """
    frame, kept, removed = table.frame.copy(deep=False), {}, {}
    for name, given in table.labels.items():
        values = frame[name]
        present = set(values.dropna().unique())
        labels = {code: str(text) for code, text in given.items() if code in present}
        gone = {code: text for code, text in labels.items() if means_no_answer(text)}
        # In "Accepted" against "Refused", a refusal is the answer.
        gone = {} if len(present) == 2 and present == set(labels) else gone
        values, present = values.mask(values.isin(gone)) if gone else values, present - set(gone)
        labels = {code: text for code, text in labels.items() if code in present}
        removed[name] = [[code, text] for code, text in gone.items()]
        if not types.is_numeric_dtype(values):
            frame[name] = values.replace(labels)
        elif str(name).casefold() in map(str.casefold, numeric):
            frame[name] = values
        else:
            kept[name] = [[float(code), text] for code, text in labels.items()]
            complete = present == set(labels)
            frame[name] = _as_meant(values, labels, name in table.ordered) if complete else values
    notes = {VALUE_LABELS: kept, MISSING_LABELS: removed}
    frame.attrs |= {key: {k: v for k, v in own.items() if v} for key, own in notes.items()}
    return frame


def _as_meant(values: pd.Series, labels: Codebook, ordered: bool) -> pd.Series:
    texts = [labels[code] for code in sorted(labels)]
    if len(texts) == 2 and first_is_treated(*texts):
        return values.map(labels).astype(pd.CategoricalDtype(texts[::-1], ordered=True))
    if len(texts) > 2:
        counted = sum(states_its_code(*pair) for pair in labels.items()) > len(labels) / 2
        return values.astype(pd.CategoricalDtype(sorted(labels), ordered or counted))
    return values
