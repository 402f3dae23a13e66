"""The score ẑᵀ(y − x·β), and the one kind of confidence set that inverts it."""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.optimize import brentq
from scipy.special import chdtri, ndtri, stdtr, stdtrit

from pyro_cocoiv.regression.intervals import Interval, hull, merged
from pyro_cocoiv.regression.linalg import Array

_EVERYTHING = ((-np.inf, np.inf),)
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 401)
# With full compliance the first stage has no error, and its F is only rounding.
MAX_F, _TINY = 1e15, 1e-200


@dataclass(frozen=True)
class Score:
    """m(β) = ``cross``·(1, −β), whose mean is zero at the true effects however weak ẑ is.

    Attributes
    ----------
    cross, covariance
        ẑᵀ[y, x], of shape (p, 1 + p), and its covariance (p, 1 + p, p, 1 + p).
    dof
        The degrees of freedom (p,) of each treatment's variance.
    gram
        ẑᵀẑ.
    influence
        Each cluster's (clusters, p, 1 + p). With ẑ's weights on the instruments held fixed,
        ``cross − influence[g]`` gives the estimate without cluster g.
    """

    cross: Array
    covariance: Array
    dof: Array
    gram: Array
    influence: Array

    def shifted(self, offset: float, variance: float) -> "Score":
        """The score of the first effect plus ``offset``, whose own error has this variance."""
        change, slope = np.eye(len(self.cross) + 1), self.cross[:, 1]
        change[1, 0] = offset
        covariance = np.einsum("iajb,ac,bd->icjd", self.covariance, change, change)
        covariance[:, 0, :, 0] += variance * np.outer(slope, slope)
        return replace(self, cross=self.cross @ change, covariance=covariance)

    @property
    def estimates(self) -> Array:
        """The effects (p,) at which the score is zero."""
        return self._inverse @ self.cross[:, 0]

    @property
    def std_errors(self) -> Array:
        """Each effect's, which describes it only where ``strength`` is large."""
        return np.sqrt(self._variance(self._inverse, np.append(1, -self.estimates)).clip(min=0))

    @property
    def strength(self) -> Array:
        """The F (p,) of each treatment's ẑ given the other treatments, by this covariance.

        It is zero where ẑ predicts the left-out clusters worse than no instrument does.
        """
        inverse = self._inverse
        contrasts = np.column_stack([np.zeros(len(inverse)), inverse.T])
        signal = inverse.diagonal().clip(min=0) ** 2 * (self.dof >= 1)
        return signal / np.maximum(self._variance(inverse, contrasts), signal / MAX_F + _TINY)

    def p_value(self, effect: float = 0.0, treatment: int = 0) -> float:
        """The p-value for one treatment's having this ``effect``, whatever the others' are."""
        if not self.strength[treatment]:
            return 1.0
        statistic = self._statistic(np.array([[1.0, -effect]]), treatment)[0]
        return float(2 * stdtr(self.dof[treatment], -np.sqrt(statistic)))

    def confidence_set(self, level: float, treatment: int = 0) -> tuple[Interval, ...]:
        """The effects that :meth:`p_value` does not reject, as disjoint intervals in order.

        With one treatment it is Fieller's, in closed form. It is then bounded just when
        ``strength`` is over the square of Student's critical value.
        """
        if not self.strength[treatment]:
            return _EVERYTHING
        critical = stdtrit(self.dof[treatment], (1 + level) / 2) ** 2
        if len(self.cross) == 1:
            return _fieller(self.cross[0], critical * self.covariance[0, :, 0])
        center, scale = self.estimates[treatment], self.std_errors[treatment]

        def excess(angles: Array) -> Array:
            # As an angle, a finite grid is fine near the estimate and reaches infinity.
            cos, sin = np.cos(angles), np.sin(angles)
            contrasts = np.column_stack([cos, -center * cos - scale * sin])
            return self._statistic(contrasts, treatment) - critical

        inside = excess(_ANGLES) <= 0
        crossings = (_ANGLES[k : k + 2] for k in np.flatnonzero(np.diff(inside)))
        roots = (brentq(lambda angle: excess(np.array([angle]))[0], *ends) for ends in crossings)
        ends = [float(center + scale * np.tan(root)) for root in roots]
        ends = [-np.inf, *ends, np.inf] if inside[0] else ends
        return tuple(zip(ends[::2], ends[1::2], strict=False))

    def draws(self, count: int) -> Array:
        """Evenly spread draws (count,) of the first effect, for a ``count`` that is a power of two.

        ``cross`` is drawn from Student's t around its value, and each draw is solved for the
        effects. That is the posterior under a flat prior on the reduced form. Its quantiles are
        the ends of Fieller's set, as long as the first stage's sign is not in doubt.
        """
        size, dof = self.cross.size, self.dof[0]
        spots = scipy.stats.qmc.Sobol(size + 1, seed=0).random(count)
        normals = ndtri(spots[:, :size]) / np.sqrt(chdtri(dof, spots[:, size:]) / dof)
        values, vectors = np.linalg.eigh(self.covariance.reshape(size, size))
        errors = normals @ (vectors * np.sqrt(values.clip(min=0)) @ vectors.T)
        cross = self.cross + errors.reshape(count, *self.cross.shape)
        return (np.linalg.pinv(cross[:, :, 1:]) @ cross[:, :, :1])[:, 0, 0]

    @property
    def _inverse(self) -> Array:
        return np.asarray(np.linalg.pinv(self.cross[:, 1:]), float)

    def _variance(self, rows: Array, columns: Array) -> Array:
        """The variance of rowsᵀ·cross·columns, for stacks of each."""
        return np.einsum("...i,...a,iajb,...j,...b", rows, columns, self.covariance, rows, columns)

    def _statistic(self, contrasts: Array, treatment: int) -> Array:
        """The squared t for each contrast (any, 2) of the outcome and one treatment.

        At the true effect, the instruments' products with that contrast and with the other
        treatments have rank p − 1. This is Kleibergen and Paap's (2006) test of it. Under even
        noise it is the subset Anderson-Rubin test, which holds however weak the others are.
        """
        count = len(self.cross)
        maps = np.zeros((len(contrasts), count + 1, count))
        maps[:, [0, treatment + 1], 0] = contrasts
        maps[:, :, 1:] = np.delete(np.eye(count + 1), [0, treatment + 1], axis=1)
        left = _inverse_root(self.gram)
        noise = np.einsum("ik,jk,iajb->ab", left, left, self.covariance)
        maps = maps @ _inverse_root(maps.swapaxes(1, 2) @ noise @ maps)
        u, values, vt = np.linalg.svd(left.T @ self.cross @ maps)
        rows, columns = u[:, :, -1] @ left.T, np.einsum("gab,gb->ga", maps, vt[:, -1])
        square = values[:, -1] ** 2
        return square / np.maximum(self._variance(rows, columns), square / MAX_F + _TINY)


@dataclass(frozen=True)
class Spanning:
    """A test that rejects only what two scores of one treatment both reject, on the same side."""

    first: Score
    second: Score

    def p_value(self) -> float:
        """The p-value for no effect."""
        between = self.first.estimates[0] * self.second.estimates[0] <= 0
        return 1.0 if between else max(self.first.p_value(), self.second.p_value())

    def confidence_set(self, level: float) -> tuple[Interval, ...]:
        """Both sets, and everything between their estimates."""
        scores = self.first, self.second
        between = hull([(float(score.estimates[0]),) * 2 for score in scores])
        return merged([between, *(piece for s in scores for piece in s.confidence_set(level))])

    def draws(self, count: int) -> Array:
        """An even mixture of the two scores' draws."""
        return np.concatenate([score.draws(count // 2) for score in (self.first, self.second)])


Test = Score | Spanning


def _inverse_root(gram: Array) -> Array:
    values, vectors = np.linalg.eigh(gram)
    return vectors / np.sqrt(np.maximum(values, 1e-14 * values[..., -1:] + _TINY))[..., None, :]


def _fieller(cross: Array, bound: Array) -> tuple[Interval, ...]:
    """Where (cross·b)² ≤ bᵀ·bound·b, for b = (1, −β)."""
    (constant, half), (_, square) = np.outer(cross, cross) - bound
    discriminant = half**2 - square * constant
    if square <= 0 and discriminant <= 0:
        return _EVERYTHING
    reach = np.sqrt(max(discriminant, 0))
    low, high = sorted(float((half + side) / square) for side in (-reach, reach))
    return ((low, high),) if square > 0 else ((-np.inf, low), (high, np.inf))
