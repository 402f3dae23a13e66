"""Special functions, in the forms that are quick when taken for every row, node and draw."""

from functools import cache
from math import log, sqrt

import numpy as np
import torch
from scipy import special
from scipy.interpolate import CubicSpline
from torch import Tensor

from pyro_cocoiv.regression.linalg import Array

NODES = 12
_POINTS, _MASSES = np.polynomial.hermite_e.hermegauss(NODES)
# Beyond these bounds a normal's mass is 0 or 1 in doubles. Between them, the knots to a unit.
_LOWEST, _HIGHEST, _KNOTS = -38, 10, 32


def nodes_below(bound: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes (NODES, ...) for a standard normal that is below ``bound``, and their probabilities.

    They are Φ⁻¹(Φ(bound) · Φ(v)) at the Gauss-Hermite points v. Each is a smooth function of the
    bound alone, so it is read from a cubic spline, to within 10⁻⁸.
    """
    highest, *lower = torch.from_numpy(_spline()).to(bound)
    place = (bound.flatten().clamp(_LOWEST, _HIGHEST) - _LOWEST) * _KNOTS
    knot = place.detach().nan_to_num().long()
    beyond, knot = place - knot, knot.expand(NODES, -1)
    values = highest.gather(1, knot)
    for coefficients in lower:
        values = torch.addcmul(coefficients.gather(1, knot), values, beyond)
    return values.reshape(NODES, *bound.shape), bound.new_tensor(_MASSES / _MASSES.sum())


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
def _spline() -> Array:
    """The coefficients (4, NODES, knots) of the distance past each knot, cubic first."""
    knots = np.arange((_HIGHEST - _LOWEST) * _KNOTS + 2)
    log_shares = special.log_ndtr(_LOWEST + knots / _KNOTS)[:, None] + special.log_ndtr(_POINTS)
    pieces = CubicSpline(knots, special.ndtri_exp(log_shares)).c
    return np.ascontiguousarray(pieces.transpose(0, 2, 1))
