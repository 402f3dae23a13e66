"""Find a weighted sum of the inputs along which the response curves.

Products of three axes cannot follow a curve of a sum of many, nor a threshold that moves with a
control. The fitted gradient of such a function varies along one direction, which gets an axis.
"""

from dataclasses import replace

import numpy as np

from pyro_cocoiv.outcomes.process.basis import Basis, Expansion, saved_axis
from pyro_cocoiv.outcomes.process.summand import Summand
from pyro_cocoiv.regression.linalg import Array

_WAVES, _ROWS = 96, 500
# In standard deviations. A first look smooths over the rough fit, and later ones must not.
_FIRST_STEP, _LATER_STEP = 0.2, 1e-3
# The direction must hold this share of the gradient's variance, and not be one column's own.
_DOMINANT, _ALIGNED, _IDLE = 0.6, 0.97, 0.05


def with_ridge(response: Summand, weights: Array, again: bool) -> Summand | None:
    """The response with a last axis along its leading direction, or None if it has none.

    ``weights`` are its features'. With ``again``, the new axis replaces the last one.
    """
    kernel, inputs = response.process.kernel, response.process.inputs
    basis = kernel.basis
    axes = basis.axes[:-1] if again else basis.axes
    columns = np.array([a.columns[0] for a in axes if a.waves and a.columns[0] < inputs.shape[1]])
    if len(columns) < 2 or not len(basis.terms):
        return None
    scales = inputs[:, columns].std(axis=0)
    # Evenly spaced in a sum of the inputs, so that the rows' order does not matter.
    order = np.argsort(inputs[:, columns] @ (np.sqrt(np.arange(len(columns)) + 2) / scales))
    sample = inputs[order[:: len(order) // _ROWS + 1]]
    steps = np.eye(inputs.shape[1])[columns] * scales[:, None]
    steps *= _LATER_STEP if again else _FIRST_STEP
    curves = Expansion(np.zeros(inputs.shape[1]), basis.trimmed(), weights[response.lines.size :])
    ends = (curves(np.vstack([sample + step, sample - step])) for step in steps)
    gradient = [both[: len(sample)] - both[len(sample) :] for both in ends]
    sizes, directions = np.linalg.eigh(np.cov(gradient))
    direction = directions[:, -1] * np.sign(directions[np.abs(directions[:, -1]).argmax(), -1])
    if sizes[-1] <= _DOMINANT * sizes.sum() or direction.max() > _ALIGNED:
        return None
    used = np.abs(direction) > _IDLE
    ridge = saved_axis(inputs, columns[used], _WAVES, (direction / scales)[used])
    basis = Basis((*axes, ridge), propensity=basis.propensity)
    kernel = replace(kernel, basis=basis, dilution=None)
    if not again:
        # It starts strong, so that it can take over from the products that stood in for it.
        start = {name: kernel.current[name].clone() for name in kernel.values}
        start["main"][-1], start["relevance"][-2:] = 2.5, -1.0
        kernel = replace(kernel, values=start)
    return replace(response, process=response.process.but(kernel=kernel))
