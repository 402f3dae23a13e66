"""One input of a flexible function, as a line and as cosine waves around that line."""

from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.regression.linalg import RANK_TOLERANCE, Array, Indices, Mask

# Cosines are flat at their ends, so those lie this share of the range beyond the rows.
_MARGIN = 0.2
# The ends are rounded, since a saved fit keeps them.
_ROUND_TO = 0.25
# In typical deviations. Rounding would not hide a row that lies this far beyond its neighbours.
_APART = 1.0
# The usual focus is this many typical deviations wide, so only long tails are drawn in.
_TAIL = 4.0
_GRID = 400


@dataclass(frozen=True)
class Axis:
    """A number, a weighted sum of numbers or the levels of a category.

    With independent weights whose variances follow a spectrum, the waves are a stationary Gaussian
    process (Solin and Särkkä 2020). Their frequencies are fixed, so no row serves as a knot.

    Attributes
    ----------
    columns, center, loadings
        The line is (inputs[:, columns] − center) @ loadings. Its columns' variances sum to one.
    focus, spread, ends
        The waves are of asinh((line − focus[0]) / focus[1]) / spread, on the domain ``ends``. So
        they are finest near the focus, and follow the logarithm of the distance far from it.
    projection, variances
        Each wave's regression (2, waves) on a constant and the line, and what that leaves of it.
    """

    columns: Indices
    center: Array
    loadings: Array
    focus: Array
    spread: float
    ends: Array
    projection: Array
    variances: Array

    @classmethod
    def of(
        cls,
        inputs: Array,
        columns: Indices,
        waves: int,
        direction: Array | None = None,
        outermost: int = 1,
    ) -> "Axis":
        """The axis of these ``columns`` of ``inputs`` (n, any), or of their sum in a ``direction``.

        It has at most so many ``waves``, and none if it is categorical or binary. Its domain does
        not follow a row that lies apart from the mean of the ``outermost`` ones at its end.
        """
        values, none = inputs[:, columns], np.zeros((2, 0))
        loadings = np.eye(len(columns)) if direction is None else direction[:, None]
        center = values.mean(axis=0)
        line = (values - center) @ loadings
        scale = np.sqrt(line.var(axis=0).sum()) or 1.0
        unit = np.array([-1.0, 1.0])
        axis = cls(columns, center, loadings / scale, unit.clip(min=0), 1.0, unit, none, none[0])
        if line.shape[1] > 1 or (distinct := len(np.unique(line.round(12)))) < 3:
            return axis
        width = _TAIL * _typical(line := line[:, 0] / scale)
        axis = replace(axis, variances=np.ones(min(waves, distinct)))
        return axis.focused(line, 0.0, width, outermost)

    def focused(self, line: Array, place: float, width: float, outermost: int = 1) -> "Axis":
        """The same axis with another focus, for rows with these values (n,) of the line."""
        warped = np.arcsinh((line - place) / width)
        spread = _typical(warped)
        count = max(1, min(outermost, len(line) // 2))
        ranked = np.partition(warped, [count - 1, -count])
        lowest, highest = ranked[:count] / spread, ranked[-count:] / spread
        low = max(lowest.min(), lowest.mean() - _APART)
        high = min(highest.max(), highest.mean() + _APART)
        reach = np.ceil((np.array([-low, high]) + _MARGIN * (high - low)) / _ROUND_TO - 1e-6)
        ends = reach * _ROUND_TO * [-1, 1]
        axis = replace(self, focus=np.array([place, width]), spread=spread, ends=ends)
        cosines = axis._cosines(line)[1:]
        projection = np.stack([cosines.mean(axis=1), cosines @ line / len(line)])
        left = np.einsum("ij,ij->i", cosines, cosines) / len(line) - np.sum(projection**2, axis=0)
        return replace(axis, projection=projection, variances=left.clip(min=RANK_TOLERANCE))

    @property
    def lines(self) -> int:
        """The number of columns in the line: one, or the levels of a category."""
        return self.loadings.shape[1]

    @property
    def waves(self) -> int:
        """The number of waves."""
        return len(self.variances)

    @property
    def frequencies(self) -> Array:
        """Each wave's, in radians per typical deviation."""
        return np.pi * np.arange(1, self.waves + 1) / np.ptp(self.ends)

    @property
    def pull(self) -> float:
        """How far the line moves with a unit of the first input."""
        return float(self.loadings[0, 0]) if self.columns[0] == 0 else 0.0

    def first(self, waves: int) -> "Axis":
        """The same axis with only its longest waves."""
        return replace(
            self, projection=self.projection[:, :waves], variances=self.variances[:waves]
        )

    def line(self, inputs: Array) -> Array:
        """The line (lines, n)."""
        return ((inputs[:, self.columns] - self.center) @ self.loadings).T

    def factors(self, inputs: Array, shifts: Array | None = None) -> Array:
        """The line and then the waves, as (lines + waves, n).

        With ``shifts`` (any,) they are averaged over each of those added to the first input.
        """
        line = self.line(inputs)
        if shifts is None or not self.pull:
            return self.along(line)
        grid = np.linspace(line.min(), line.max() + RANK_TOLERANCE, _GRID)
        moved = self.along((grid + self.pull * shifts[:, None]).reshape(1, -1))
        means = moved.reshape(-1, len(shifts), _GRID).mean(axis=1)
        below, share = np.divmod((line[0] - grid[0]) / (grid[1] - grid[0]), 1)
        below = below.astype(int).clip(max=_GRID - 2)
        return means[:, below] + share * np.diff(means)[:, below]

    def along(self, line: Array) -> Array:
        """:meth:`factors` at these values (lines, n) of the line."""
        if not self.waves:
            return line
        factors = self._cosines(line[0])
        factors[1:] -= self.projection.T @ np.vstack([factors[0], line])
        factors[0] = line[0]
        return factors

    def covers(self, inputs: Array) -> Mask:
        """Whether each row lies in the domain. Beyond it the waves say nothing."""
        position = self._warped(self.line(inputs)[0])
        return (position == position.clip(*self.ends)) | (not self.waves)

    def _warped(self, line: Array) -> Array:
        return np.arcsinh((line - self.focus[0]) / self.focus[1]) / self.spread

    def _cosines(self, line: Array) -> Array:
        """A constant and then each wave, as (1 + waves, n)."""
        angle = np.pi * (self._warped(line).clip(*self.ends) - self.ends[0]) / np.ptp(self.ends)
        cosines = np.empty((self.waves + 1, len(line)))
        cosines[0], cosines[1:2] = 1, np.cos(angle)
        twice = 2 * cosines[1:2]
        # Chebyshev's recurrence is several times quicker than a cosine for each.
        for k in range(2, self.waves + 1):
            np.subtract(twice[0] * cosines[k - 1], cosines[k - 2], out=cosines[k])
        return cosines


def _typical(values: Array) -> float:
    """The mean absolute deviation, scaled to be the standard one if the values are normal."""
    return float(np.sqrt(np.pi / 2) * np.abs(values - values.mean()).mean())
