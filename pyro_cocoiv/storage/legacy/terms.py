"""Fixed functions of the covariates d (rows, features), as plain content."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.polynomial.polynomial import polyvander

from pyro_cocoiv.storage.legacy.regression import Array
from pyro_cocoiv.storage.legacy.study import Content, read_small

_MAX_KNOTS = 512
_MIN_POOLED_ROWS = 5
_DEGREES = range(100)


def read_transform(saved: Content, width: int, nested: bool = False) -> Content:
    """A transform of ``width`` features, with its arrays checked and read."""
    ((kind, fields),) = saved.items()
    if kind == "linear":
        features = read_small(fields["features"], range(width + 1))
        center = read_small(fields["center"], len(features))
        weights = read_small(fields["weights"], len(features), range(width + 1))
        return {kind: {"features": features, "center": center, "weights": weights}}
    if kind == "product" and not nested:
        return {kind: {k: read_transform(fields[k], width, True) for k in ("first", "second")}}
    if (degree := fields["degree"]) not in _DEGREES:
        raise ValueError(f"a term has the degree {degree!r:.40}")
    if kind == "powers":
        base = read_transform({"linear": fields["base"]}, width)["linear"]
        return {kind: {"base": base, "degree": degree}}
    values = read_small(fields["values"], range(1, _MAX_KNOTS + 1))
    knots = {"values": values, "ranks": read_small(fields["ranks"], len(values))}
    return {"polynomial": {"feature": saved["polynomial"]["feature"], "degree": degree, **knots}}


def evaluate(terms: list[Content], d: Array) -> Array:
    """The terms' columns side by side."""
    return np.hstack([d[:, :0], *(_transformed(term["transform"], d) for term in terms)])


def control_values(regressors: Content, d: Array) -> Array:
    """The features that are controls as they are, and then the control terms."""
    return np.hstack([d[:, regressors["linear_controls"]], evaluate(regressors["controls"], d)])


def with_knots(content: Any, knots: Callable[[Content, Array], Content], d: Array) -> Any:
    """A copy of ``content`` with each polynomial updated by ``knots(polynomial, its feature)``."""
    if isinstance(content, list):
        return [with_knots(item, knots, d) for item in content]
    if not isinstance(content, dict):
        return content
    if fields := content.get("polynomial"):
        return {"polynomial": fields | knots(fields, d[:, fields["feature"]])}
    return {key: with_knots(item, knots, d) for key, item in content.items()}


def pooled_knots(polynomial: Content, feature: Array) -> Content:
    """Knots of nearly the same function that are means of rows, and so nobody's value."""
    pools = np.array_split(np.sort(feature), min(len(feature) // _MIN_POOLED_ROWS, _MAX_KNOTS))
    values = np.unique([pool.mean() for pool in pools])
    return {"values": values, "ranks": np.interp(values, polynomial["values"], polynomial["ranks"])}


def fitted_knots(polynomial: Content, feature: Array) -> Content:
    """The knots that :func:`pooled_knots` started from: values and their mid-ranks in [−1, 1]."""
    values, counts = np.unique(feature, return_counts=True)
    ranks = (2 * np.cumsum(counts) - counts) / len(feature) - 1
    kept = np.linspace(0, len(values) - 1, min(len(values), _MAX_KNOTS)).round().astype(int)
    degree = min(polynomial["degree"], len(values) - 1)
    return {"values": values[kept], "ranks": ranks[kept], "degree": degree}


def _transformed(transform: Content, d: Array) -> Array:
    ((kind, fields),) = transform.items()
    if kind == "product":
        first, second = _transformed(fields["first"], d), _transformed(fields["second"], d)
        return (first[:, :, None] * second[:, None]).reshape(len(d), -1)
    if kind == "linear":
        return (d.take(fields["features"], axis=1) - fields["center"]) @ fields["weights"]
    if kind == "powers":
        base = _transformed({"linear": fields["base"]}, d)[:, 0]
        return np.asarray(polyvander(base, fields["degree"])[:, 2:], np.float64)
    # Legendre polynomials of a feature's rank in [−1, 1], each of variance one.
    ranks = np.interp(d[:, fields["feature"]], fields["values"], fields["ranks"])
    scales = np.sqrt(2 * np.arange(1, fields["degree"] + 1) + 1)
    return legvander(ranks, fields["degree"])[:, 1:] * scales
