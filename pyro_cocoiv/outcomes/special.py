"""Special functions, in the forms that are quick when taken for every row, node and draw."""

from functools import cache
from math import log, log2, sqrt

import numpy as np
import torch
from scipy import special
from scipy.interpolate import CubicSpline
from torch import Tensor

from pyro_cocoiv.regression.linalg import Array

# The fewest nodes for a hidden cause, which are enough unless the outcome all but reveals it.
NODES = 12
# Beyond these bounds a normal's mass is 0 or 1 in doubles. Between them, the knots to a unit.
_LOWEST, _HIGHEST, _KNOTS = -38, 10, 32


def nodes_below(bound: Tensor, count: int = NODES) -> tuple[Tensor, Tensor]:
    """Nodes (count, ...) for a standard normal that is below ``bound``, and their probabilities.

    They are Φ⁻¹(Φ(bound) · Φ(v)) at points v that stand for a whole standard normal. Each is a
    smooth function of the bound alone, so it is read from a cubic spline, to within 10⁻⁸.
    """
    highest, *lower = torch.from_numpy(_spline(count)).to(bound)
    place = (bound.flatten().clamp(_LOWEST, _HIGHEST) - _LOWEST) * _KNOTS
    knot = place.detach().nan_to_num().long()
    beyond, knot = place - knot, knot.expand(count, -1)
    values = highest.gather(1, knot)
    for coefficients in lower:
        values = torch.addcmul(coefficients.gather(1, knot), values, beyond)
    return values.reshape(count, *bound.shape), bound.new_tensor(_rule(count)[1])


def log_ndtr(x: Tensor) -> Tensor:
    """log Φ(x). torch's own is three times as slow, and ``vmap`` has to loop over it.

    Where Φ would underflow, it goes on as φ(x) / |x| does.
    """
    edge = 2 - sqrt(-2 * log(torch.finfo(x.dtype).tiny))
    near, far = x.clamp(min=edge), x.clamp(max=edge)
    mass = torch.erfc(near * -sqrt(0.5)) * (edge / 2) / far
    return torch.addcmul(mass.log(), far - edge, far + edge, value=-0.5)


def tanh_of_half(x: Tensor) -> Tensor:
    """tanh(x / 2), by way of the logistic function, which takes a fraction of the time."""
    return 2 * x.sigmoid() - 1


@cache
def _rule(count: int) -> tuple[Array, Array]:
    """Points (count,) that stand for a standard normal, and their probabilities.

    A few are best placed by Gauss and Hermite. More are evenly spaced, since a narrow likelihood
    needs small gaps, and those of Gauss-Hermite points shrink only as the root of their number.
    """
    if count <= NODES:
        points, masses = np.polynomial.hermite_e.hermegauss(count)
    else:
        # A finer rule also reaches further, so that comparing two reveals a row beyond the ends.
        points = np.linspace(-1, 1, count) * (5 + 0.75 * log2(count / NODES))
        masses = np.exp(-(points**2) / 2)
    return points, masses / masses.sum()


@cache
def _spline(count: int) -> Array:
    """The coefficients (4, count, knots) of the distance past each knot, cubic first."""
    knots = np.arange((_HIGHEST - _LOWEST) * _KNOTS + 2)
    bounds, points = _LOWEST + knots / _KNOTS, _rule(count)[0]
    log_shares = special.log_ndtr(bounds)[:, None] + special.log_ndtr(points)
    pieces = CubicSpline(knots, special.ndtri_exp(log_shares)).c
    return np.ascontiguousarray(pieces.transpose(0, 2, 1))
