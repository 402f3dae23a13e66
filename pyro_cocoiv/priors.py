"""What is believed about the columns' roles and the effect before the outcome is seen."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from math import isfinite
from numbers import Real
from typing import Any

from pyro_cocoiv.errors import InputError

_POSITIVE = ("direct_effect", "plurality", "irrelevant_columns")
_SIZES = ("violation", "candidate_violation", "strength", "independence")


@dataclass(frozen=True, kw_only=True)
class Priors:
    """Every belief that the roles and the effect rest on. The method page has the equations.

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
        The probability that no other column is one. ``candidates=`` makes it zero.
    one_source
        If some are, the probability that it is a single column or a single whole source.
    strength
        That one is picked in proportion to this power of its partial R² for the treatment.
    independence
        Instruments and controls that share I nats are (1 + independence·I)⁻² times as likely as
        independent ones. The heavy tail allows for instruments that are valid given controls.
    plurality
        Under ``candidates=``, the odds that each one is valid, which favour the largest group.
    irrelevant_columns
        How many columns' worth of belief there is that a column does not move the treatment.
    direct_effect
        The typical direct effect of a control, in standard deviations of the outcome's noise
        per standard deviation of the column.
    sparse_effects
        If nothing hidden confounds, the probability that half the controls have hardly any.
    shared_sign
        The probability that independent controls push the outcome and treatment the same way.
    proxies, curved_proxies
        The probability that a source's controls measure one confounder, and so agree exactly:
        if their terms are linear, and if they would have to share a curve as well.
    violation, candidate_violation
        The size of a bias that all the instruments share, in standard errors of one column's
        estimate: without ``candidates=``, and with it.
    varying_effect
        The probability that the effect varies, so that an instrument's nonlinear terms disagree.
    no_confounding, mild_confounding
        The probabilities that nothing hidden confounds, and that little does. Otherwise any
        correlation between the treatment's and the outcome's errors is as likely as another.
    """

    instrument: Mapping[Hashable, float] = field(default_factory=dict)
    effect: tuple[float, float] | None = None
    exclusion: Mapping[Hashable, tuple[float, float]] = field(default_factory=dict)
    no_instrument: float = 0.5
    one_source: float = 0.45
    strength: float = 1.0
    independence: float = 10.0
    plurality: float = 7.0
    irrelevant_columns: float = 10.0
    direct_effect: float = 0.1
    sparse_effects: float = 0.75
    shared_sign: float = 0.6
    proxies: float = 0.2
    curved_proxies: float = 0.05
    violation: float = 0.2
    candidate_violation: float = 0.65
    varying_effect: float = 0.2
    no_confounding: float = 0.15
    mild_confounding: float = 0.35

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
        for name in SCALARS:
            object.__setattr__(self, name, _checked(name, getattr(self, name)))
        if self.no_confounding + self.mild_confounding > 1:
            raise InputError("no_confounding and mild_confounding add up to more than 1.")

    @property
    def changes(self) -> dict[str, Any]:
        """The beliefs that are not the defaults."""
        usual = vars(Priors())
        return {name: value for name, value in vars(self).items() if value != usual[name]}

    def __repr__(self) -> str:
        return f"Priors({', '.join(f'{name}={value!r}' for name, value in self.changes.items())})"


# The beliefs that are one number.
SCALARS = tuple(belief.name for belief in fields(Priors) if belief.type is float)


def _normal(name: str, given: Any, *, exact: bool = False) -> tuple[float, float]:
    """A mean and a standard deviation, which may be zero if the prior can be ``exact``."""
    pair = tuple(given) if isinstance(given, Iterable) else ()
    numbers = len(pair) == 2 and all(isinstance(v, Real) and isfinite(v) for v in pair)
    if not numbers or pair[1] < 0 or (pair[1] == 0 and not exact):
        spread = "standard deviation from 0" if exact else "positive standard deviation"
        raise InputError(f"{name} must be a mean and a {spread}, not {given!r}.")
    return float(pair[0]), float(pair[1])


def _checked(name: str, value: object) -> float:
    number = float(value) if isinstance(value, Real) else float("nan")
    if name in _POSITIVE:
        allowed, wanted = number > 0, "a positive number"
    elif name in _SIZES:
        allowed, wanted = number >= 0, "zero or a positive number"
    else:
        allowed, wanted = 0 <= number <= 1, "a probability from 0 to 1"
    if not allowed or not isfinite(number):
        raise InputError(f"{name} must be {wanted}, not {value!r}.")
    return number
