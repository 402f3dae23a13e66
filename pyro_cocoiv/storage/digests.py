"""Recognise a fit's table without keeping it.

A digest confirms a guess at whatever it was made from. So those that anyone may read are of sorted
columns, without their withheld values. Only the secret follows the rows, and it needs every cell.
"""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import tidy_values
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.data.spellings import as_text, folded
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices

# Coarse enough that a table which went through a text file is still the same table.
_DECIMALS = 5


def digests_of(study: Study, fold: Indices) -> dict[str, str]:
    """A digest of each part of the study, in the order in which to blame them."""
    design = study.design
    return {
        "covariates": sorted_digest(study.identities),
        "order": _digest(study.identities),
        "treatment": _digest(study.treatments),
        "outcome": _digest(study.y),
        "design": _digest(design.clusters, design.weights, design.absorbed, design.crossed),
        "folds": _digest(fold),
    }


def open_digests(study: Study) -> dict[str, str]:
    """The digests that anyone may read, which say nothing of which row has which value."""
    return {
        "covariates": sorted_digest(study.identities),
        "treatment's values": sorted_digest(study.treatments),
        "outcome's values": sorted_digest(study.y),
    }


def sorted_digest(values: Array) -> str:
    """A digest that the order of the rows does not change."""
    return _digest(np.sort(values, axis=0))


def require_same(saved: Mapping[str, str], found: Mapping[str, str]) -> None:
    """Refuse a table that is not the fit's, and say where it differs."""
    for part in (part for part in found if found[part] != saved[part]):
        raise not_the_rows(part)


def not_the_rows(part: str) -> InputError:
    """The error for a table that differs from the fit's in this ``part``."""
    return InputError(f"The frame does not hold the fit's rows: they differ in their {part}.")


def secret_of(
    study: Study, fold: Indices, cells: pd.DataFrame | Mapping[Hashable, pd.Series]
) -> bytes:
    """What only the holder of the whole table knows.

    The ``study`` is encoded as a shared file encodes it. ``cells`` has, by name, its rows' values
    in the columns where that leaves something out.
    """
    parts = list(digests_of(study, fold).values())
    for column in (own for own in study.schema.covariates if own.withheld):
        values = cells[column.name]
        if column.has_labels:
            parts += folded(as_text(values.reset_index(drop=True))).fillna("").tolist()
        else:
            numbers = pd.to_numeric(tidy_values(column.name, values), errors="coerce")
            # These are in the user's units, so a large one is rounded in proportion to its size.
            parts.append(_digest(np.arcsinh(np.nan_to_num(numbers.to_numpy(float)))))
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).digest()


def as_shared(study: Study, schema: Schema) -> tuple[Study, dict[Hashable, pd.Series]]:
    """The first and last arguments of :func:`secret_of`, for a file that has this ``schema``."""
    changed = [j for j, column in enumerate(schema.covariates) if column.withheld]
    d, cells = study.d.copy() if changed else study.d, {}
    for j in changed:
        column, features = study.schema.covariates[j], schema.features([j])
        values = pd.Series(column.decode(d[:, features]))
        values = values.map(dict(enumerate(column.levels))) if column.has_labels else values
        d[:, features], cells[column.name] = schema.covariates[j].encode(values), values
    return replace(study, schema=schema, d=d), cells


def _digest(*arrays: Array | Indices | None) -> str:
    digest = hashlib.sha256()
    for values in (values for values in arrays if values is not None):
        digest.update(np.ascontiguousarray(values.round(_DECIMALS) + 0.0, "<f8").data)
    return digest.hexdigest()
