"""Each column's two coefficients, as a direction. Instruments all point the same way.

A column moves the treatment by π and, given the treatment, the outcome by g. If it is an
instrument then g = −k·π, where k is the bias of OLS.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.roles.reduced_form import ReducedForm
from pyro_cocoiv.roles.terms import Split

# Terms that disagree are taken to scatter with this many times their sampling variance.
_DISCORDANT, _LOG_ODDS_OF_DISCORD = 10.0, -6.0


@dataclass(frozen=True)
class Direction:
    """All the terms of one column, or of a wide block, as one pair of coefficients.

    Attributes
    ----------
    coefficients, covariance
        (g, π), in units of their classical standard error, and their robust covariance (2, 2).
    positions, weights
        The terms' coefficients in the reduced form, and the combination of them that π stands for.
    first_stage, direct
        The Wald statistics of all those terms, for the treatment and for the outcome given it.
    misfit
        The part of the statistics that no one effect explains, which is Hansen's J.
    discord
        The probability that its own curves or levels give different effects, as a control's do.
        Its products with other columns count half.
    """

    columns: Split
    coefficients: Array
    covariance: Array
    positions: Indices
    weights: Array
    first_stage: float
    direct: float
    misfit: float
    discord: float

    @classmethod
    def of(cls, form: ReducedForm, columns: Split, positions: Indices) -> "Direction":
        """The direction that fits these coefficients best, which is LIML's."""
        count, classical = len(positions), form.classical[np.ix_(positions, positions)]
        both = np.column_stack([form.outcome[positions], form.treatment[positions]])
        whitened = np.linalg.solve(classical, both)
        (misfit, fit), axes = np.linalg.eigh(both.T @ whitened)
        axis = np.copysign(1, axes[1, 1]) * axes[:, 1]
        weights = whitened @ axis / np.sqrt(fit)
        robust = form.covariance(positions).reshape(2, count, 2, count)
        covariance = np.einsum("i,aibj,j->ab", weights, robust, weights)
        scatter = float(misfit / (axes[:, 0] @ covariance @ axes[:, 0]))
        gain = scatter * (1 - 1 / _DISCORDANT) - (count - 1) * np.log(_DISCORDANT)
        return cls(
            columns,
            np.sqrt(fit - misfit) * axis,
            # The weights of many weak terms are mostly noise (Bekker 1994).
            covariance * (1 + (count - 1) / (fit - misfit)),
            positions,
            weights,
            form.first_stage(positions),
            float(both[:, 0] @ np.linalg.solve(robust[0, :, 0], both[:, 0])),
            scatter,
            float(special.expit(gain / 2 + _LOG_ODDS_OF_DISCORD)) * (count > 1),
        )

    @property
    def strength(self) -> float:
        """The first-stage statistic, less what further terms would add to it by chance."""
        return max(self.first_stage - len(self.positions), 0.0) + 1

    def statistic(self, bias: Array) -> Array:
        """Anderson and Rubin's t for its being an instrument, at each bias of OLS."""
        contrasts = np.stack([np.ones_like(bias), bias])
        variances = np.sum(contrasts * (self.covariance @ contrasts), axis=0)
        return self.coefficients @ contrasts / np.sqrt(variances)


def find_directions(form: ReducedForm, units: Sequence[Split]) -> list[Direction]:
    """The direction of each set of columns that has any coefficient of its own.

    A product of two columns counts for the one that moves the treatment more alone. If it counted
    for both, an instrument would seem to agree with every control that modifies it.
    """
    own = {unit: form.within(unit) for unit in units}
    alone = {unit: Direction.of(form, unit, places) for unit, places in own.items() if len(places)}
    unit_of, joined = {column: unit for unit in alone for column in unit}, dict(alone)
    for number, term in enumerate(form.terms):
        sides = {unit_of[column] for column in term.columns & unit_of.keys()}
        if sides and not any(term.columns <= side for side in sides):
            owner = max(sides, key=lambda unit: alone[unit].first_stage - len(own[unit]))
            positions = np.append(joined[owner].positions, form.positions([number]))
            # Even an instrument's products disagree where the effect varies, so they count half.
            whole = Direction.of(form, owner, positions)
            joined[owner] = replace(whole, discord=max(alone[owner].discord, whole.discord / 2))
    return list(joined.values())
