"""The p-value that goes with an interval which covers more than one test's set."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from pyro_cocoiv.findings.effect import Effect

# Draws from a posterior say nothing of tails that are thinner than this.
SMALLEST = 1e-4


def p_value(effect: Effect, at: Callable[[float], Effect]) -> float | None:
    """One minus the level at which the interval just reaches zero.

    ``at`` gives the same answer at any level. The p-value is 1 if the ``effect``'s own interval
    is unbounded, and None for a posterior, which is not a test.
    """
    if effect.method == "posterior":
        return None
    if not np.isfinite(effect.interval).all():
        return 1.0
    if not effect.doubted:
        return effect.conditional_p_value
    scale = np.ptp(effect.interval)

    def clearance(z: float) -> float:
        low, high = at(float(special.erf(z / np.sqrt(2)))).interval
        return float(np.arctan(max(low, -high) / scale))

    # Searching on one side of the effect's own level keeps the two in agreement.
    low, high = effect.interval
    p_values = (0.99, 1 - effect.level) if low <= 0 <= high else (1 - effect.level, SMALLEST)
    near, far = -special.ndtri(np.divide(p_values, 2))
    if clearance(near) <= 0:
        return 1.0 if low <= 0 <= high else p_values[0]
    if clearance(far) >= 0:
        return p_values[1]
    return float(2 * special.ndtr(-optimize.brentq(clearance, near, far, xtol=1e-3)))
