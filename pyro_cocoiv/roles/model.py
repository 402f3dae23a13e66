"""What a table says of each open column, before any role is assumed."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from pyro_cocoiv.data.question import Question
from pyro_cocoiv.regression.linalg import Array, Indices, Mask
from pyro_cocoiv.roles.agreement import Agreement, Members, SamplingErrors
from pyro_cocoiv.roles.blocks import Dependence
from pyro_cocoiv.roles.directions import Direction, find_directions
from pyro_cocoiv.roles.grid import Grid
from pyro_cocoiv.roles.odds import odds, traits
from pyro_cocoiv.roles.reduced_form import ReducedForm
from pyro_cocoiv.roles.relevance import relevance
from pyro_cocoiv.roles.terms import Split

# An unrelated column may act on the outcome alone, which no effect on the grid explains.
_OUTCOME_ONLY, _OFF_THE_GRID = 0.15, 1e-6
# No likelihood ratio is taken as smaller, so that products of two never underflow.
_LEAST_LOG_RATIO = -200.0
_JOINT_LEVEL = 0.001
# If a source has instruments, the probability that they are one column.
_ONE_COLUMN = 0.85
# The same for candidates, halved for each of them. It matters only if no two agree.
_ONE_CANDIDATE = 0.005
# Curves agree with the line at most this many times as often in an instrument as in a control, and
# those with this first-stage statistic tell half as much.
_CONCORD, _TELLING_CURVE = 3.0, 200.0


class RoleModel:
    """The direction of each column, or of each block that takes one role, and what follows from it.

    Attributes
    ----------
    moves, relevant
        The probability that each moves the treatment. The second is zero for a block that takes
        one role and whose parts disagree.
    eligible
        That, lowered for one whose terms disagree.
    concord
        As in :class:`Members`.
    odds
        Of its being the table's instrument, against there being none. Candidates have equal odds.
    log_ratios
        Its log likelihood as an instrument (directions, cells), less that as an unrelated column.
    """

    def __init__(self, form: ReducedForm, dependence: Dependence, question: Question) -> None:
        self.form, self.dependence, self.question = form, dependence, question
        named = question.instruments.union(question.believed)
        self.directions = directions = _directions(form, dependence, named)
        self.listed, weights = bool(question.candidates), question.priors.odds
        self.strength = np.array([own.strength for own in directions])
        self.grid = Grid.resolving(self.strength)
        self.log_ratios = np.array([self._log_ratio(own) for own in directions])
        discord = np.array([own.discord for own in directions])
        # Where a block takes one role, a part that disagrees spoils all of it.
        spoilt = discord * [len(own.columns) > 1 for own in directions]
        self.moves = relevance(directions)
        self.relevant = self.moves * (1 - spoilt)
        self.odds = self.eligible = self.relevant * np.exp(min(weights.discord, 0) * discord)
        curves = np.array([_curve_strength(form, own) for own in directions])
        self.concord = 1 + (_CONCORD - 1) * curves / (curves + _TELLING_CURVE) * (1 - discord)
        if directions and not self.listed:
            self.odds = self.relevant * odds(traits(form, directions), weights)

    def agreement(self, chosen: Sequence[int]) -> Agreement:
        """Which of these directions agree: the candidates, or those of one source."""
        errors = self.strength[chosen] ** -0.5
        each = (values[chosen] for values in (self.odds, self.eligible, self.concord))
        members = Members(self.ratios(chosen), *each)
        typical = float(np.exp(np.average(np.log(errors), weights=members.eligible)))
        statistics = np.array([self.directions[j].statistic(self.grid.bias) for j in chosen])
        noise = SamplingErrors(statistics, errors, self._factor(chosen))
        alone = _ONE_CANDIDATE * 0.5 ** len(chosen) if self.listed else _ONE_COLUMN
        return Agreement(self.grid, members, alone, typical, self.listed, noise)

    def ratios(self, chosen: Sequence[int]) -> Array:
        """The likelihood ratios of some directions."""
        return np.exp(self.log_ratios[chosen].clip(min=_LEAST_LOG_RATIO))

    def given(self, split: Split) -> Array:
        """The posterior of the effect's cell, if just these columns are the instruments."""
        each = [own.positions for own in self.directions if own.columns <= split]
        joint = Direction.of(self.form, split, np.concatenate(each))
        return special.softmax(np.log(self.grid.prior) + self._log_ratio(joint))

    def by_column(self, values: NDArray[Any]) -> NDArray[Any]:
        """Values (any, directions) laid out by covariate, with zeros for the other covariates."""
        result = np.zeros((*values.shape[:-1], len(self.question.schema.covariates)), values.dtype)
        for j, own in enumerate(self.directions):
            result[..., list(own.columns)] = values[..., [j]]
        return result

    def count_sources(self, instruments: Mask) -> Indices:
        """For each row of roles, how many blocks hold an instrument, or how many candidates."""
        candidates = (tuple(own.columns) for own in self.directions)
        count = np.zeros(len(instruments), dtype=np.intp)
        for source in candidates if self.listed else self.dependence.blocks:
            count += instruments[:, source].any(axis=1)
        return count

    def _log_ratio(self, direction: Direction) -> Array:
        # An estimate that is sharper than the grid must not fall between two cells.
        blur = 1 + direction.strength * (self.grid.step / 2) ** 2
        fit = -0.5 * direction.statistic(self.grid.bias) ** 2 / blur
        idle = np.exp(-0.5 * direction.coefficients[1] ** 2 / direction.covariance[1, 1])
        return fit - np.log(np.exp(fit) @ self.grid.prior + _OUTCOME_ONLY * idle + _OFF_THE_GRID)

    def _factor(self, chosen: Sequence[int]) -> Array:
        """The Cholesky factor of these errors' correlation, which between blocks is only chance."""
        each = [self.directions[j] for j in chosen]
        positions = np.concatenate([own.positions for own in each])
        weights = sparse.block_diag([own.weights[:, None] for own in each], format="csc")
        correlation = weights.T @ self.form.classical[np.ix_(positions, positions)] @ weights
        block_of = {j: number for number, own in enumerate(self.dependence.blocks) for j in own}
        blocks = np.array([block_of[min(own.columns)] for own in each])
        return np.asarray(np.linalg.cholesky(correlation * np.equal.outer(blocks, blocks)), float)


def _curve_strength(form: ReducedForm, direction: Direction) -> float:
    curves = [j for j in direction.positions if not form.terms[form.term[j]].linear]
    return max(form.first_stage(np.array(curves)) - len(curves), 0.0) if curves else 0.0


def _directions(form: ReducedForm, dependence: Dependence, named: Split) -> list[Direction]:
    """A block takes one role if it is wide, or if its columns move the treatment only together.

    In the second case none of them may be ``named``, or its role would pass to the others.
    """
    directions, units = find_directions(form, dependence.units), dependence.units
    moving = named.union(
        *(own.columns for own in compress(directions, relevance(directions) > 0.5))
    )
    for block in (frozenset(own) for own in dependence.blocks if moving.isdisjoint(own)):
        own = form.within(block)
        if len(own) > 1 and special.chdtrc(len(own), form.first_stage(own)) < _JOINT_LEVEL:
            units = [*(unit for unit in units if not unit <= block), block]
    return directions if units == dependence.units else find_directions(form, units)
