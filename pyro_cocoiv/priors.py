"""What is believed about the columns' roles and the effect before the outcome is seen."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from numbers import Real
from typing import Any, NamedTuple

from pyro_cocoiv.errors import InputError


class Odds(NamedTuple):
    """What makes a column look like the instruments of real studies. The method page defines each.

    The first six are the weights in its log odds. ``ceiling`` is the probability that a table
    has an instrument if one of its columns looks just like one.
    """

    intercept: float
    strength: float
    predictability: float
    distance: float
    discord: float
    size: float
    ceiling: float


# From ``python -m experiments.discovery.fit_odds``. A test holds them to its result.
FITTED = Odds(3.06, 1.78, -0.37, -1.09, -3.43, -0.55, 0.71)


@dataclass(frozen=True, kw_only=True)
class Priors:
    """The beliefs about the roles and the effect that you can set.

    A *source* is a block of columns that depend on each other, and on no other column.

    Attributes
    ----------
    instrument
        For any columns, by name, the probability of being an instrument.
    effect
        The mean and standard deviation of a normal prior on the effect, in the user's units.
    exclusion
        For any declared instruments, by name, the mean and standard deviation of a normal prior on
        their own effect on the outcome: in its units, for one more unit of the instrument or for
        the step from its first level to its second. A deviation of zero takes the mean as known.
    no_instrument
        The probability that no other column is one. The default comes from ``odds``, and under
        ``candidates=`` it is nearly zero.
    one_source
        If some are, the probability that they are one source's. ``candidates=`` ignores it.
    violation
        The size of a bias that all the instruments share, in standard errors of one column's
        estimate. With n instruments it is divided by the fourth root of n.
    odds
        The seven numbers that were fitted to real studies.
    """

    instrument: Mapping[Hashable, float] = field(default_factory=dict)
    effect: tuple[float, float] | None = None
    exclusion: Mapping[Hashable, tuple[float, float]] = field(default_factory=dict)
    no_instrument: float | None = None
    one_source: float = 0.7
    violation: float = 0.5
    odds: Odds = FITTED

    def __post_init__(self) -> None:
        if not isinstance(self.instrument, Mapping):
            raise InputError("instrument must map names to probabilities, as in {'a': 0.9}.")
        named = {k: _checked(f"instrument[{k!r}]", v) for k, v in self.instrument.items()}
        object.__setattr__(self, "instrument", named)
        if self.effect is not None:
            object.__setattr__(self, "effect", _normal("effect", self.effect))
        if not isinstance(self.exclusion, Mapping):
            raise InputError("exclusion must map names to a mean and a deviation: {'z': (0, 0.1)}.")
        direct = {k: _normal(f"exclusion[{k!r}]", v, exact=True) for k, v in self.exclusion.items()}
        object.__setattr__(self, "exclusion", direct)
        object.__setattr__(self, "odds", _odds(self.odds))
        for name in SCALARS:
            if (name, value := getattr(self, name)) != ("no_instrument", None):
                object.__setattr__(self, name, _checked(name, value))

    @property
    def changes(self) -> dict[str, Any]:
        """The beliefs that are not the defaults."""
        usual = vars(Priors())
        return {name: value for name, value in vars(self).items() if value != usual[name]}

    def __repr__(self) -> str:
        return f"Priors({', '.join(f'{name}={value!r}' for name, value in self.changes.items())})"


# The beliefs that are one number.
SCALARS = "no_instrument", "one_source", "violation"


def _normal(name: str, given: Any, *, exact: bool = False) -> tuple[float, float]:
    """A mean and a standard deviation, which may be zero if the prior can be ``exact``."""
    pair = tuple(given) if isinstance(given, Iterable) else ()
    numbers = len(pair) == 2 and all(isinstance(v, Real) and isfinite(v) for v in pair)
    if not numbers or pair[1] < 0 or (pair[1] == 0 and not exact):
        spread = "standard deviation from 0" if exact else "positive standard deviation"
        raise InputError(f"{name} must be a mean and a {spread}, not {given!r}.")
    return float(pair[0]), float(pair[1])


def _odds(given: Any) -> Odds:
    numbers = tuple(given) if isinstance(given, Iterable) else ()
    if len(numbers) != len(FITTED) or not all(isinstance(v, Real) and isfinite(v) for v in numbers):
        raise InputError(f"odds must be the numbers {', '.join(Odds._fields)}, not {given!r}.")
    return Odds(*map(float, numbers))._replace(ceiling=_checked("odds.ceiling", numbers[-1]))


def _checked(name: str, value: object) -> float:
    number = float(value) if isinstance(value, Real) else float("nan")
    if name == "violation":
        allowed, wanted = number >= 0, "zero or a positive number"
    else:
        allowed, wanted = 0 <= number <= 1, "a probability from 0 to 1"
    if not allowed or not isfinite(number):
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return number
