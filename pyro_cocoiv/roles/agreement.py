"""Which members of a set agree on an effect: a source's columns, or a table's sources.

Either one member is an instrument, or several are. In the second case two of them, the *anchors*,
are instruments for certain. Each of the rest is one too, or is *near* their effect, with a shift
and a spread that the near ones share, or is unrelated to it. A *case* fixes those three shares
and the near ones' normal, and the members are then independent given the effect.
"""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy import special

from pyro_cocoiv.regression.linalg import Array, Indices, Mask, log
from pyro_cocoiv.roles.grid import Grid

_VALID_SHARES = (0.55, 0.8, 0.95)
# As a share of those that are not valid.
_NEAR_SHARES = (0.5, 0.9)
# In units of the spread.
_SHIFTS = (-3.0, -1.5, 0.0, 1.5, 3.0)
_WIDEST_SPREAD = 1.6
# Near members with at most so many times the finest spread are a group, which could be a rival.
_GROUP = 4.0
# With no instrument the members are unrelated, or most of them cluster loosely as confounders of
# one sign do, or most have no effect of their own on the outcome.
_UNRELATED, _LOOSE, _IDLE = 0.4, 0.4, 0.2
_MOST = np.array([0.6, 0.95])


@dataclass(frozen=True)
class Members:
    """What each member of a set brings.

    Attributes
    ----------
    ratios
        Its likelihood as an instrument (members, cells), over that as an unrelated member.
    odds
        In proportion to its chance of being the only instrument.
    eligible
        The probability that it could be one at all.
    concord
        What its terms' agreeing with each other adds to its ratio, beside other instruments.
    """

    ratios: Array
    odds: Array
    eligible: Array
    concord: Array


@dataclass(frozen=True)
class SamplingErrors:
    """How the members' sampling errors go together.

    Attributes
    ----------
    statistics
        Each one's t (members, cells), which is standard normal if it is an instrument.
    errors
        Each one's standard error in u.
    factor
        The Cholesky factor of the statistics' correlation.
    """

    statistics: Array
    errors: Array
    factor: Array


class Agreement:
    """The posterior given that some member is an instrument, and the evidence for that.

    Parameters
    ----------
    alone
        The prior probability that only one is.
    finest
        The least spread of the near members.
    confirms
        Whether agreement may count as evidence. It must then beat the ways in which members that
        are not instruments come close to each other.

    Attributes
    ----------
    log_mass
        For each cell, the evidence that the effect lies in it over the evidence that no member
        is an instrument. One member alone gives no evidence either way.
    """

    def __init__(
        self,
        grid: Grid,
        members: Members,
        alone: float,
        finest: float,
        confirms: bool,
        noise: SamplingErrors | None = None,
    ) -> None:
        self.members, self._noise, ratios = members, noise, members.ratios
        finest = min(finest, _WIDEST_SPREAD / 2)
        spreads = finest * 2.0 ** np.arange(round(np.log2(_WIDEST_SPREAD / finest)) + 1)
        shifts, self._spreads = np.array(list(product(_SHIFTS, spreads))).T
        self._shifts, self._grouped = shifts * self._spreads, self._spreads <= _GROUP * finest
        cases = product(_VALID_SHARES, _NEAR_SHARES, range(len(shifts)))
        valid, near, normals = np.array([(0, 0, 0), *cases]).T
        # The first entry of each is for one member's being the only instrument.
        self._shares, self._normals = np.stack([valid, (1 - valid) * near]), normals.astype(int)
        anchors = members.odds * members.eligible
        self._anchors = (anchors / anchors.max()).clip(min=1e-30)[:, None]
        self._valid, odds, together = members.concord[:, None] * ratios, members.odds, []
        self._near = grid.blurred(ratios, self._shifts, self._spreads)
        if several := (1 - alone) * min(1.0, _pairs(members.eligible)):
            weight = np.log(several)
            if confirms:
                none, typical = self._without_instruments(grid, self._near[shifts == 0])
                # One that stands apart from a cluster is likelier to be the only instrument.
                weight, odds = weight - none, odds / typical
            weight -= np.log(len(valid[1:]) * _pairs(self._anchors[:, 0]))
            together = [weight + self._together(*own) for own in self._shares.T[1 :: len(shifts)]]
        self._alone = (odds / odds.sum() / (ratios @ grid.prior))[:, None] * ratios
        joint = np.vstack([log((1 - several) * self._alone.sum(axis=0)), *together])
        peak = joint.max(axis=0, initial=np.finfo(float).min)
        self._cumulative = _running(np.exp(joint - peak))
        self.log_mass = peak + log(self._cumulative[-1] * grid.prior)

    def sample(self, cells: Indices, rng: np.random.Generator) -> tuple[Mask, Array]:
        """Which members are instruments (members, draws) at these cells, and each draw's weight.

        The log weights add what the sum over the grid leaves out: that the members' errors are
        correlated, and that no group of near members outnumbers the instruments.
        """
        picked = _pick_from(self._cumulative.take(cells, axis=1), rng)
        normals, (valid, near) = self._normals[picked], self._shares[:, picked]
        ratios, eligible = self._valid.take(cells, axis=1), self.members.eligible[:, None]
        nearby, draws = self._near[normals, :, cells].T, np.arange(len(cells))
        parts = eligible * np.stack([valid * ratios, near * nearby, 0 * ratios - valid - near])
        parts[2] += 1
        lift = np.where(picked, self._anchors * ratios / parts.sum(axis=0), self._alone[:, cells])
        several = np.flatnonzero(picked)
        first = _pick(lift[:, several] * _others(lift[:, several]), rng)
        parts[:, first, several], lift[first, several] = [[1], [0], [0]], 0.0
        parts[:, _pick(lift, rng), draws] = [[1], [0], [0]]
        roles, log_weights = self._roles(parts / parts.sum(axis=0), cells, normals, rng)
        valid, near = ((roles == role).sum(axis=0) for role in (0, 1))
        log_weights[(near >= valid) & self._grouped[normals]] = -np.inf
        return roles == 0, np.where(picked > 0, log_weights, 0.0)

    def _together(self, valid: float, near: float) -> Array:
        """The log likelihood (normals, cells) under these shares, summed over pairs of anchors."""
        total, singles, pairs = np.zeros((3, *self._near[:, 0].shape))
        for j, eligible in enumerate(self.members.eligible):
            mixture = near * eligible * self._near[:, j]
            mixture += 1 + eligible * (valid * self._valid[j] - valid - near)
            lift = self._anchors[j] * self._valid[j] / mixture
            pairs += lift * singles
            singles += lift
            total += np.log(mixture, out=mixture)
        return total + log(pairs)

    def _without_instruments(self, grid: Grid, clustered: Array) -> tuple[float, Array]:
        """The log evidence that no member is an instrument, over that for unrelated members.

        With it comes each member's likelihood ratio, given any cluster that the others form.
        """
        shares, ratios = np.outer(_MOST, self.members.eligible), self.members.ratios
        loose = 1 + shares[:, None, :, None] * (clustered - 1)
        clusters = np.log(loose).sum(axis=2) + np.log(_LOOSE * grid.prior / loose[:, :, 0, 0].size)
        evidence = np.logaddexp(np.log(_UNRELATED), special.logsumexp(clusters))
        inverse = np.einsum("sni,snmi->m", np.exp(clusters - evidence), 1 / loose)
        inverse += _UNRELATED * np.exp(-evidence)
        idle = np.log1p(shares * (ratios[:, grid.cells // 2] - 1)).sum(axis=1)
        idle = special.logsumexp(idle, b=_IDLE / len(_MOST))
        return float(np.logaddexp(evidence, idle)), 1 / inverse

    def _roles(
        self, chances: Array, cells: Indices, normals: Indices, rng: np.random.Generator
    ) -> tuple[Indices, Array]:
        """Each member's role (0 valid, 1 near, 2 unrelated), and the draws' log weights.

        Correlated members are drawn in turn, each given the errors of those before it.
        """
        noise, roles, log_weights = self._noise, _pick(chances, rng), np.zeros(len(cells))
        if noise is None:
            return roles, log_weights
        white = np.zeros(roles.shape)
        for j, row in enumerate(noise.factor):
            earlier, left = np.flatnonzero(row[:j]), row[j]
            if not (len(earlier) or noise.factor[j + 1 :, j].any()):
                continue
            expected = row[earlier] @ white[earlier]
            # t grows with u, so a near member's is short by its shift.
            near = np.array([[0], [1 / noise.errors[j]]])
            t = noise.statistics[j, cells] + near * self._shifts[normals]
            extra = (near * self._spreads[normals]) ** 2
            weights = log(chances[:, j])
            weights[:2] += _log_normal(t - expected, left**2 + extra) - _log_normal(t, 1 + extra)
            cumulative = _running(np.exp(weights - (peak := weights.max(axis=0))))
            roles[j] = _pick_from(cumulative, rng)
            log_weights += peak + np.log(cumulative[-1])
            own = np.minimum(roles[j], 1), np.arange(len(cells))
            seen = (roles[j] < 2) * left**2 / (left**2 + extra[own])
            white[j] = rng.normal(seen * (t[own] - expected) / left, np.sqrt(1 - seen))
        return roles, log_weights


def _log_normal(values: Array, variances: Array) -> Array:
    return -0.5 * (values**2 / variances + np.log(variances))


def _others(values: Array) -> Array:
    """For each row, the sum of the others. Taking it from the total would lose the small ones."""
    before, after = np.zeros_like(values), np.zeros_like(values)
    before[1:], after[:-1] = _running(values[:-1]), _running(values[:0:-1])[::-1]
    return before + after


def _pairs(values: Array) -> float:
    """The sum of the products of all pairs of values."""
    return float(values[1:] @ values[:-1].cumsum())


def _running(values: Array) -> Array:
    """``values.cumsum(axis=0)``, which NumPy works out slowly, a short column at a time."""
    sums = values.copy(order="C")
    for earlier, row in pairwise(sums):
        row += earlier
    return sums


def _pick(weights: Array, rng: np.random.Generator) -> Indices:
    """Positions along the first axis, drawn in proportion to the weights."""
    return _pick_from(_running(weights), rng)


def _pick_from(cumulative: Array, rng: np.random.Generator) -> Indices:
    """:func:`_pick`, given the weights' running sums."""
    return (cumulative < rng.random(cumulative.shape[1:]) * cumulative[-1]).sum(axis=0)
