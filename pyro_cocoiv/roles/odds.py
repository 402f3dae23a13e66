"""The odds that a column is a table's instrument, as real studies suggest them."""

from collections.abc import Sequence

import numpy as np

from pyro_cocoiv.priors import Odds
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.directions import Direction
from pyro_cocoiv.roles.reduced_form import ReducedForm

# Past the usual line between weak and strong instruments, more strength says little more.
_STRONG = 23.1
# A column that the others predict less than this is as good as randomised.
_UNPREDICTABLE = 0.01


def traits(form: ReducedForm, directions: Sequence[Direction]) -> Array:
    """What the log odds are linear in (readings, directions, traits), in the order of ``Odds``.

    A column is read with all the terms and with the linear ones alone. Curves reveal an
    instrument that acts through one, and erase an instrument that is a rule of a control.
    """
    straight = form.straight()
    lines = [
        Direction.of(straight, own.columns, straight.within(own.columns)) for own in directions
    ]
    tie = np.log(_UNPREDICTABLE + straight.predictability([own.positions for own in lines]))
    discord = [own.discord for own in directions]

    def read(each: Sequence[Direction]) -> Array:
        strength, direct = np.array([(own.strength, own.direct + 1) for own in each]).T
        parts = 1, np.log(strength / (strength + _STRONG)), tie, 0.5 * np.log(direct / strength)
        return np.column_stack(np.broadcast_arrays(*parts, discord, np.log(form.units)))

    return np.stack([read(directions), read(lines)])


def odds(values: Array, weights: Odds) -> Array:
    """Each column's odds against there being no instrument, from its ``traits``."""
    return np.exp(values @ np.array(weights[:-1])).mean(axis=0)


def any_instrument(total: float, weights: Odds) -> float:
    """The probability that a table has an instrument, if its columns' odds have this sum."""
    return weights.ceiling * total / (1 + total)
