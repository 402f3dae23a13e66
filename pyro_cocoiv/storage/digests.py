"""Recognise a fit's table without keeping it. Each digest is of whole columns, never of a row."""

import hashlib
from collections.abc import Mapping

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices

# Coarse enough that a table which went through a text file is still the same table.
_DECIMALS = 5


def digests_of(study: Study, fold: Indices) -> dict[str, str]:
    """A digest of each part of the study, in the order in which to blame them."""
    design = study.design
    return {
        "covariates": covariates_digest(study.identities),
        "order": _digest(study.identities),
        "treatment": _digest(study.treatments),
        "outcome": _digest(study.y),
        "design": _digest(design.clusters, design.weights, design.absorbed, design.crossed),
        "folds": _digest(fold),
    }


def covariates_digest(d: Array) -> str:
    """A digest that the order of the rows does not change."""
    return _digest(np.sort(d, axis=0))


def require_same(saved: Mapping[str, str], found: Mapping[str, str]) -> None:
    """Refuse a table that is not the fit's, and say where it differs."""
    for part in (part for part in found if found[part] != saved[part]):
        raise InputError(f"The frame does not hold the fit's rows: they differ in their {part}.")


def _digest(*arrays: Array | Indices | None) -> str:
    digest = hashlib.sha256()
    for values in (values for values in arrays if values is not None):
        digest.update(np.ascontiguousarray(values.round(_DECIMALS) + 0.0, "<f8").data)
    return digest.hexdigest()
