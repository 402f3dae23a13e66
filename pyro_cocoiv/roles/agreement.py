"""Which members of a set agree on an effect: a source's columns, or a table's sources.

Either one member is an instrument, or several are. In the second case two of them, the *anchors*,
are instruments for certain. Each of the rest is one too, or is *near* their effect, with a shift
and a spread that the near ones share, or is unrelated to it. A *case* fixes those three shares
and the near ones' normal, and the members are then independent given the effect.
"""

from dataclasses import dataclass
from itertools import product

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
        self._cases = [
            (valid, (1 - valid) * near, normal)
            for valid, near, normal in product(_VALID_SHARES, _NEAR_SHARES, range(len(shifts)))
        ]
        anchors = members.odds * members.eligible
        self._anchors = (anchors / anchors.max()).clip(min=1e-30)[:, None]
        self._valid, odds, together = members.concord[:, None] * ratios, members.odds, []
        if several := (1 - alone) * min(1.0, _pairs(members.eligible[:, None])[0]):
            self._near, weight = grid.blurred(ratios, self._shifts, self._spreads), np.log(several)
            if confirms:
                none, typical = self._without_instruments(grid, self._near[shifts == 0])
                # One that stands apart from a cluster is likelier to be the only instrument.
                weight, odds = weight - none, odds / typical
            weight -= np.log(len(self._cases) * _pairs(self._anchors))
            for case in self._cases:
                mixture = np.sum(self._parts(case, slice(None)), axis=0)
                pairs = _pairs(self._anchors * self._valid / mixture)
                together.append(weight + np.log(mixture).sum(axis=0) + log(pairs))
        self._alone = (odds / odds.sum() / (ratios @ grid.prior))[:, None] * ratios
        joint = np.array([log((1 - several) * self._alone.sum(axis=0)), *together])
        self._chances = special.softmax(joint, axis=0)
        self.log_mass = special.logsumexp(joint, axis=0) + np.log(grid.prior)

    def sample(self, cells: Indices, rng: np.random.Generator) -> tuple[Mask, Array]:
        """Which members are instruments (members, draws) at these cells, and each draw's weight.

        The log weights add what the sum over the grid leaves out: that the members' errors are
        correlated, and that no group of near members outnumbers the instruments.
        """
        picked, count = _pick(self._chances[:, cells], rng), len(self.members.odds)
        parts = np.zeros((3, count, len(cells)))
        normals = np.array([0, *(normal for *_, normal in self._cases)])[picked]
        for case in np.unique(picked):
            own = np.flatnonzero(picked == case)
            if case:
                parts[:, :, own] = self._parts(self._cases[case - 1], cells[own])
                lift = self._anchors * self._valid[:, cells[own]] / parts[:, :, own].sum(0)
                first = _pick(lift * _others(lift), rng)
                parts[:, first, own], lift[first, np.arange(len(own))] = [[1], [0], [0]], 0.0
            else:
                parts[2, :, own], lift = 1.0, self._alone[:, cells[own]]
            parts[:, _pick(lift, rng), own] = [[1], [0], [0]]
        roles, log_weights = self._roles(parts / parts.sum(axis=0), cells, normals, rng)
        valid, near = ((roles == role).sum(axis=0) for role in (0, 1))
        log_weights[(near >= valid) & self._grouped[normals]] = -np.inf
        return roles == 0, np.where(picked > 0, log_weights, 0.0)

    def _parts(self, case: tuple[float, float, int], cells: Indices | slice) -> list[Array]:
        """Prior times likelihood (members, cells), as valid, as near and as unrelated."""
        (valid, near, normal), eligible = case, self.members.eligible[:, None]
        ratios = self._valid[:, cells]
        return [
            valid * eligible * ratios,
            near * eligible * self._near[normal][:, cells],
            np.broadcast_to(1 - (valid + near) * eligible, ratios.shape),
        ]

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
            total = special.logsumexp(weights, axis=0)
            roles[j], log_weights = _pick(np.exp(weights - total), rng), log_weights + total
            own = np.minimum(roles[j], 1), np.arange(len(cells))
            seen = (roles[j] < 2) * left**2 / (left**2 + extra[own])
            white[j] = rng.normal(seen * (t[own] - expected) / left, np.sqrt(1 - seen))
        return roles, log_weights


def _log_normal(values: Array, variances: Array) -> Array:
    return -0.5 * (values**2 / variances + np.log(variances))


def _others(values: Array) -> Array:
    """For each row, the sum of the others. Taking it from the total would lose the small ones."""
    before, after = np.zeros_like(values), np.zeros_like(values)
    before[1:], after[:-1] = values[:-1].cumsum(axis=0), values[:0:-1].cumsum(axis=0)[::-1]
    return before + after


def _pairs(values: Array) -> Array:
    """The sum of the products of all pairs of rows."""
    return (values[1:] * values[:-1].cumsum(axis=0)).sum(axis=0)


def _pick(weights: Array, rng: np.random.Generator) -> Indices:
    """Positions along the first axis, drawn in proportion to the weights."""
    cumulative = weights.cumsum(axis=0)
    return (cumulative > rng.random(weights.shape[1:]) * cumulative[-1]).argmax(axis=0)
