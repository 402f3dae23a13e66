"""Whether a latent is independent of everything else in the table, and not just uncorrelated."""

from dataclasses import dataclass

import numpy as np
import scipy

from pyro_cocoiv.regression.linalg import Array, orthonormal
from pyro_cocoiv.roles.unmixing.shape import Shape

_LEVEL = 0.001
# Real lotteries have odds that vary a little. That much is allowed, and widens the interval.
_TOLERATED = 0.005
_PAIRED = 8


@dataclass(frozen=True)
class Independence:
    """A chi-squared ``statistic`` and its degrees of freedom, from ``units`` rows or clusters."""

    statistic: float
    dof: int
    units: int

    @property
    def dependence(self) -> float:
        """The sum of the squared correlations that were tested, beyond what chance gives."""
        return max(0.0, self.statistic - self.dof) / self.units

    @property
    def holds(self) -> bool:
        """Whether any dependence is slight, or within chance."""
        chance = scipy.stats.chi2.sf(self.statistic, max(1, self.dof)) > _LEVEL
        return bool(chance or self.dependence < _TOLERATED)

    @property
    def overdispersion(self) -> float:
        """The factor by which the table strays further from independence than chance would."""
        return max(1.0, self.statistic / max(1, self.dof))


def independence(shape: Shape, rest: Array, controls: Array) -> Independence:
    """Test three functions of the latent against the other coordinates and their products.

    ``rest`` and ``controls`` have uncorrelated columns, which are uncorrelated with the latent.
    """
    design, s = shape.design, shape.values
    others = np.hstack([rest, controls])
    first, second = np.triu_indices(min(others.shape[1], _PAIRED), 1)
    products = design.demeaned(np.hstack([others**2, others[:, first] * others[:, second]]))
    features = np.hstack([others, products])
    curves = design.demeaned(np.column_stack([np.abs(s), np.tanh(s)]))
    lines = design.mean(curves * s[:, None])
    curves -= np.outer(s, lines)
    slopes = design.mean(np.column_stack([np.sign(s), 1 - np.tanh(s) ** 2])) - lines
    # The direction was estimated, and its error would pass for dependence.
    leak = shape.pull[:, None] * (rest @ ((rest.T * design.root**2) @ features) / design.rows)
    scores = [s[:, None] * products - leak[:, others.shape[1] :]]
    scores += [
        f[:, None] * features - slope * leak for f, slope in zip(curves.T, slopes, strict=True)
    ]
    weighted = np.hstack(scores) * design.root[:, None] ** 2
    return Independence(*design.score_statistic(orthonormal(weighted, 1e-3)), design.units)
