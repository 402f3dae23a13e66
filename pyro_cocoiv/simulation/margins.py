"""The values that one column can take, as a quantile function that is cut into cells."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import ndtr, ndtri

from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.rarity import is_common, pooled_mean
from pyro_cocoiv.regression.linalg import Array, Indices, Mask

_POOLS = 200
CELLS = 32
_MAX_DECIMALS = 6


@dataclass(frozen=True)
class Margin:
    """One column's distribution. Every number in it rests on five rows or more.

    Attributes
    ----------
    ranks, knots
        The quantile function of the recorded values, which is linear between these points and flat
        beyond them. A value that many rows share is two knots, and any other knot is a mean.
    edges
        The ranks, from 0 to 1, between which the cells lie. Gaps are one more cell.
    lattice
        Whole numbers (m, step, origin) such that m · value = origin + a multiple of step, or none.
    gaps
        The share of rows with no value.
    ordered
        False for labels that have no order.
    """

    ranks: Array
    knots: Array
    edges: Array
    lattice: tuple[int, ...]
    gaps: float
    ordered: bool

    @classmethod
    def of(
        cls, values: Array, labels: bool = False, ordered: bool = True, cells: int = CELLS
    ) -> "Margin":
        """The margin of ``values``, with NaN for gaps. Between ``labels`` there are no values."""
        known = np.sort(values[~np.isnan(values)])
        missing = len(values) - len(known)
        gaps = missing / len(values) * (missing >= MIN_POOLED_ROWS)
        known = known[is_common(known)] if labels else known
        if len(known) < MIN_POOLED_ROWS:
            return cls(np.array([0.0, 1.0]), np.zeros(2), np.array([0.0, 1.0]), (), 1.0, True)
        # Of a very long column, only the values that weigh in it are kept as they are.
        heap = MIN_POOLED_ROWS if labels else max(MIN_POOLED_ROWS, len(known) // (5 * _POOLS))
        distinct, counts = np.unique(known, return_counts=True)
        ends, points = np.append(0, counts.cumsum()), []
        cuts, shared = _cuts(ends, counts >= heap, _POOLS), is_common(known)
        for start, end in pairwise(cuts):
            commonest = start + counts[start:end].argmax()
            if counts[commonest] >= heap or end - start == 1:
                points += [(ends[start], distinct[commonest]), (ends[end], distinct[commonest])]
            else:
                mean = pooled_mean(known[ends[start] : ends[end]], shared[ends[start] : ends[end]])
                points.append(((ends[start] + ends[end]) / 2, mean))
        edges = ends[cuts]
        if ordered and len(edges) > cells:
            edges = edges[_cuts(edges, np.diff(edges) > 2 * len(known) / cells, cells)]
        ranks, knots = np.transpose(points)
        # Beside heaps, the step between a few other values would be those values.
        common = distinct[counts >= MIN_POOLED_ROWS]
        few = counts[counts < MIN_POOLED_ROWS].sum() < MIN_POOLED_ROWS
        lattice = _lattice(common if few else distinct)
        return cls(ranks / len(known), knots, edges / len(known), lattice, gaps, ordered)

    @cached_property
    def heaps(self) -> Array:
        """The values that are kept as they are."""
        return np.unique(self.knots[1:][np.diff(self.knots) == 0])

    @property
    def discrete(self) -> bool:
        """Whether the heaps are all that there is."""
        return len(self.knots) == 2 * len(self.heaps)

    @cached_property
    def shares(self) -> Array:
        """The probability of each cell."""
        shares = np.diff(self.edges) * (1 - self.gaps)
        return np.append(shares, self.gaps) if self.gaps else shares

    def cells(self, values: Array) -> Indices:
        """The cell of each possible value."""
        above = np.interp(values, self.knots, self.ranks)
        below = np.interp(-values, -self.knots[::-1], self.ranks[::-1])
        cells = np.searchsorted(self.edges[1:-1], (above + below) / 2)
        return np.where(np.isnan(values), len(self.shares) - 1, cells)

    def values(self, cells: Indices, uniform: Array) -> Array:
        """A value in each of the cells, for ``uniform`` draws from 0 to 1."""
        return self.nearest(self._quantiles(cells, uniform))

    def nearest(self, values: Array) -> Array:
        """The possible value that is nearest to each. A gap where there are none is the median."""
        gaps = np.isnan(values) | (self.gaps == 1)
        values = np.where(gaps, np.interp(0.5, self.ranks, self.knots), values)
        if self.discrete:
            values = self.heaps[np.searchsorted((self.heaps[1:] + self.heaps[:-1]) / 2, values)]
        else:
            values = values.clip(self.knots[0], self.knots[-1])
            if self.lattice:
                multiple, step, origin = self.lattice
                rounded = ((values * multiple - origin) / step).round() * step + origin
                values = np.where(np.isin(values, self.heaps), values, rounded / multiple)
        return np.where(gaps & bool(self.gaps), np.nan, values)

    def standardized(self, values: Array) -> Array:
        """Values in deviations from the mean, with zero for gaps."""
        means = self._means
        center = np.diff(self.edges) @ means
        spread = np.sqrt(np.diff(self.edges) @ (means - center) ** 2)
        return np.nan_to_num((values - center) / (spread or 1.0))

    @cached_property
    def statistics(self) -> Array:
        """By cell: its value, normal score and rank, and whether it is the heap, or is recorded."""
        shares, middle = np.diff(self.edges), (self.edges[1:] + self.edges[:-1]) / 2
        score = ndtri(middle) - shares @ ndtri(middle)
        score /= np.sqrt(shares @ score**2) or 1.0
        heap = np.arange(len(shares)) == shares.argmax()
        parts = [
            self.standardized(self._means),
            score,
            (middle - 0.5) * 12**0.5,
            heap,
            1 + 0 * heap,
        ]
        table = np.column_stack(parts) * self.ordered
        return np.vstack([table, np.zeros((int(self.gaps > 0), len(parts)))])

    def features(self, values: Array) -> Array:
        """What later columns read of these values, as (features, rows). The value is first."""
        cells = self.cells(values)
        if not self.ordered:
            return 1.0 * (np.arange(len(self.shares))[:, None] == cells)
        shares = np.diff(self.edges)
        # A column of two values says all that it can in one feature.
        heaped = len(shares) > 3 and shares.max() > 0.1
        others = self.statistics.T[[False, False, len(shares) > 2, heaped, self.gaps > 0]]
        return np.vstack([self.standardized(values), others[:, cells]])

    @cached_property
    def _means(self) -> Array:
        cells = np.arange(len(self.edges) - 1)[:, None]
        return self._quantiles(cells, np.linspace(0, 1, 33)[1::2]).mean(axis=1)

    def _quantiles(self, cells: Indices, uniform: Array) -> Array:
        ranks = self.edges[cells] + np.append(np.diff(self.edges), np.nan)[cells] * uniform
        return np.interp(ranks, self.ranks, self.knots)


def _cuts(ends: Indices, alone: Mask, count: int) -> Indices:
    """Which ``ends`` of runs of rows to keep, for about ``count`` pools, finest in the tails.

    A run that is ``alone`` is joined only by rows that are too few to be a pool.
    """
    reach = -ndtri(0.03 / count)
    wanted = np.searchsorted(ends, ends[-1] * ndtr(np.linspace(-reach, reach, count)))
    cuts, heaps = [0], np.flatnonzero(alone)
    for cut in np.unique(np.concatenate([wanted, heaps, heaps + 1])):
        if min(ends[cut] - ends[cuts[-1]], ends[-1] - ends[cut]) >= MIN_POOLED_ROWS:
            cuts.append(cut)
    return np.array([*cuts, len(ends) - 1])


def _lattice(distinct: Array) -> tuple[int, ...]:
    """The coarsest decimal lattice that holds the values, which may have been single precision."""
    for multiple in 10 ** np.arange(_MAX_DECIMALS + 1):
        scaled = distinct * multiple
        size = np.abs(scaled)
        error = np.where(size < 1e5, 1e-7, 1e-15) * size
        if size.max() < 1e14 and (np.abs(scaled - scaled.round()) <= error).all():
            whole = scaled.round().astype(np.int64)
            step = max(1, int(np.gcd.reduce(np.diff(whole))))
            return int(multiple), step, int(whole[0] % step)
    return ()
