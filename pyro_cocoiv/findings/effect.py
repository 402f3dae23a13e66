"""The answer to the user's question, in the user's units."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Literal

import pandas as pd

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.moments.diagnostics import ChiSquaredTest
from pyro_cocoiv.regression.intervals import LEVEL, Interval, hull, merged
from pyro_cocoiv.roles.reading import Verdict

# The wild bootstrap is only among the findings that earlier releases saved.
IntervalMethod = Literal["Anderson-Rubin", "Wald", "posterior", "wild bootstrap"]


@dataclass(frozen=True)
class Rival:
    """Another reading of the data. ``probability`` is None if it comes from a failed test."""

    columns: tuple[Hashable, ...]
    probability: float | None
    estimate: float
    interval: Interval


@dataclass(frozen=True)
class Effect:
    """The effect of the treatment on the outcome.

    Attributes
    ----------
    verdict, reason
        How far the data settle the effect, and why, in a sentence.
    estimate
        The average derivative, or for a binary treatment the step between its arms. None when
        there is no instrument.
    interval
        The headline interval, which also covers doubt about the roles. Ends may be infinite.
    confidence_set
        The same as disjoint pieces. There is more than one only with weak instruments.
    instruments
        The columns that the estimate rests on.
    std_error, conditional_interval
        The robust standard error and the interval if those columns are the right ones.
    rivals
        Other sets of instruments that fit the data and give another effect.
    estimand
        Whose effect this is, if it differs between people.
    varies_with
        The controls along which the effect clearly does differ.
    first_stage_f, pooled_f
        The effective F of the instrument columns, given any other treatments, and the jackknife F
        of the one index that stands for them, where that is more than the one column itself.
    weak
        Whether the last of those is under 23.1, so that ``std_error`` may mislead.
    method
        Where the conditional interval comes from.
    overidentification
        Hansen's J test that the instrument columns agree or, for one column, that its levels do.
    breakdown
        The smallest direct effect of the instruments on the outcome, per standard deviation of
        their combined index, that would bring zero into the interval, or into the conditional one
        where that alone is bounded.
    probability
        The posterior mass of the splits that agree on this effect. None if roles were not inferred.
    p_value
        For no effect. It inverts ``interval``, so it is 1 where that is unbounded. It is None for
        a posterior.
    conditional_p_value
        The same if the instruments are the right ones, from the test behind their interval.
    level
        That of all these intervals. The verdict is the same at every level.
    """

    verdict: Verdict
    reason: str
    estimate: float | None
    interval: Interval
    confidence_set: tuple[Interval, ...]
    instruments: tuple[Hashable, ...] = ()
    std_error: float | None = None
    conditional_interval: Interval | None = None
    rivals: tuple[Rival, ...] = ()
    first_stage_f: float | None = None
    weak: bool = False
    overidentification: ChiSquaredTest | None = None
    breakdown: float | None = None
    probability: float | None = None
    estimand: str = ""
    varies_with: tuple[Hashable, ...] = ()
    pooled_f: float | None = None
    method: IntervalMethod = "Wald"
    p_value: float | None = None
    conditional_p_value: float | None = None
    level: float = LEVEL

    @classmethod
    def unknown(cls, reason: str, level: float = LEVEL) -> "Effect":
        """The answer when there is no instrument."""
        everything = -inf, inf
        return cls(
            "no_instrument", reason, None, everything, (everything,), p_value=1.0, level=level
        )

    @property
    def doubted(self) -> bool:
        """Whether doubt about the instruments makes ``interval`` more than the conditional one."""
        return self.conditional_interval not in (None, self.interval)

    @property
    def working_interval(self) -> Interval:
        """The interval that a sensitivity analysis moves: the headline one, if that is bounded."""
        bounded = all(map(isfinite, self.interval))
        return self.interval if bounded else self.conditional_interval or self.interval

    def with_breakdown(self, spread: float) -> "Effect":
        """This answer with its ``breakdown``, for an instrument of this first-stage ``spread``."""
        low, high = self.working_interval
        return replace(self, breakdown=abs(min(max(0.0, low), high)) * spread)

    def with_intervals_of(self, other: "Effect") -> "Effect":
        """This answer at the other's level. A higher level never gives a narrower interval."""
        pieces = other.confidence_set
        pieces = merged([*pieces, *self.confidence_set]) if other.level > self.level else pieces
        return replace(
            self,
            interval=hull(pieces),
            confidence_set=pieces,
            conditional_interval=other.conditional_interval,
            rivals=other.rivals,
            breakdown=other.breakdown,
            level=other.level,
        )

    def missing(self) -> InputError:
        """The error for a request that needs an instrument, when there is none."""
        return InputError(f"This fit found no instrument. {self.reason}")

    def to_frame(self) -> pd.DataFrame:
        """The answer and then its rivals, one row each."""
        rows = [(self.instruments, self.probability, self.estimate, *self.interval)]
        others = [(r.columns, r.probability, r.estimate, *r.interval) for r in self.rivals]
        columns = ["instruments", "probability", "estimate", "lower", "upper"]
        index = ["answer", *(f"rival {number + 1}" for number in range(len(others)))]
        return pd.DataFrame([*rows, *others], index=index, columns=columns)
