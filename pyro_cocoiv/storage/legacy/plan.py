"""The instruments and controls of releases 0.1 to 0.3, which followed from the terms and split."""

import numpy as np
from numpy.polynomial.legendre import legvander

from pyro_cocoiv.storage.legacy.regression import Array
from pyro_cocoiv.storage.legacy.study import Content, feature_mask, read_small

Z_COLUMNS = ("z_prediction", "z_contrast")


def implied_plan(content: Content) -> Content:
    """The plan in format 6's keys. Z joined the fixed instruments unless those were weak."""
    return {
        "fixed": implied_regressors(content),
        "compliers": None,
        "z_columns": list(Z_COLUMNS),
        "z_controls": [],
        "z_refusal": "the instruments are weak" if content["findings"]["effect"]["weak"] else "",
    }


def implied_regressors(content: Content) -> Content:
    """Every term that reads an instrument was one.

    The other columns entered as their features, or as their linear terms if there were fewer than
    five rows for each feature.
    """
    terms, split = content["roles"]["terms"], set(content["roles"]["split"])
    features = np.flatnonzero(~feature_mask(content, split))
    crowded = 5 * len(features) > content["findings"]["rows"]
    controls = [term for term in terms if split.isdisjoint(term["columns"])]
    return {
        "instruments": [term for term in terms if not split.isdisjoint(term["columns"])],
        "controls": [term for term in controls if crowded or not term["linear"]],
        "linear_controls": features[:0] if crowded else features,
    }


def evaluate(terms: list[Content], d: Array) -> Array:
    """The columns (rows, any) of terms of format 1 or 2, for covariates (rows, features)."""
    return np.hstack([d[:, :0], *(_transformed(term["transform"], d) for term in terms)])


def _transformed(transform: Content, d: Array) -> Array:
    ((kind, fields),) = transform.items()
    if kind == "product":
        first, second = _transformed(fields["first"], d), _transformed(fields["second"], d)
        return (first[:, :, None] * second[:, None]).reshape(len(d), -1)
    if kind == "linear":
        features, center, weights = (
            read_small(fields[k]) for k in ("features", "center", "weights")
        )
        return (d.take(features, axis=1) - center) @ weights
    # Legendre polynomials of a feature's rank in [−1, 1], each of variance one.
    values, ranks = read_small(fields["values"]), read_small(fields["ranks"])
    polynomials = legvander(np.interp(d[:, fields["feature"]], values, ranks), fields["degree"])
    return polynomials[:, 1:] * np.sqrt(2 * np.arange(1, fields["degree"] + 1) + 1)
