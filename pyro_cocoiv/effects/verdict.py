"""Put the estimate, the role posterior and the diagnostics together into one honest answer."""

from dataclasses import replace
from functools import cached_property
from math import inf, isfinite

import numpy as np

from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.effects.effect import Effect, Rival, Verdict, workable
from pyro_cocoiv.effects.instruments import Instruments, Using
from pyro_cocoiv.estimators.diagnostics import Moments
from pyro_cocoiv.estimators.intervals import MISS_RATE, Interval, hull, merged, scaled
from pyro_cocoiv.estimators.linear import two_stage_least_squares
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.estimators.response import Response, straighten
from pyro_cocoiv.roles.identification import Identification
from pyro_cocoiv.roles.reading import Explanation, Reading

_CONTRADICTED = 0.001
_MAX_DRIFT = 3.0
_MAX_TERM_RIVALS = 6
_STRONG_TERM = 10
_EVERYTHING = (-inf, inf)


def no_instrument(roles: Reading) -> Effect:
    """The answer when no split is believable."""
    return Effect("no_instrument", roles.reason, None, _EVERYTHING, (_EVERYTHING,))


def unchecked(problem: Problem, estimate: Estimate, schema: Schema) -> Effect:
    """The paper's answer, which takes the learned Z on trust."""
    unit = schema.effect_unit
    moments, interval = Moments(problem), scaled(estimate.interval, unit)
    return Effect(
        verdict="unchecked",
        reason="The published method does not check which columns are instruments.",
        estimate=estimate.value * unit,
        interval=interval,
        confidence_set=(interval,),
        std_error=estimate.std_error * unit,
        conditional_interval=interval,
        first_stage_f=moments.first_stage_f,
        overidentification=moments.overidentification(),
        breakdown=_breakdown(interval, instrument_spread(problem, schema)),
    )


def instrument_spread(problem: Problem, schema: Schema) -> float:
    """How far one standard deviation of the combined instrument moves the treatment."""
    return float(np.sqrt(np.mean(problem.moved**2)) * schema.treatment.scale)


class Assessment:
    """The evidence about the leading split. It works in encoded units until the last step."""

    def __init__(self, found: Identification, instruments: Instruments, using: Using) -> None:
        self.found, self.instruments, self.study = found, instruments, instruments.study
        self.problem = instruments.problem("terms" if instruments.weak else using)
        self.response = Response(self.problem, found.curvature)
        self.terms = straighten(instruments.term_by_term(), found.curvature)
        # On a copy, so that the large basis which it caches is freed.
        self.moments = Moments(replace(self.terms))
        self.overidentification = self.moments.overidentification()

    @cached_property
    def bend(self) -> float:
        """What the bend adds to a slope to make it an average derivative."""
        return self.response.average_derivative().value - self.response.slope.value

    @cached_property
    def _fixed_slope(self) -> Estimate:
        """2SLS without the networks."""
        terms = straighten(self.instruments.problem("terms"), self.found.curvature)
        return two_stage_least_squares(terms)

    def effect(self, estimate: Estimate) -> Effect:
        """The verdict on an estimate from these instruments."""
        roles, declared = self.found.roles, bool(self.study.instruments)
        verdict: Verdict = "identified" if declared else roles.verdict
        reason = self._declared() if declared else roles.reason
        pieces = conditional = self._conditional_set(estimate)
        doubts, rivals = self._failed_tests(hull(conditional), verdict)
        if rivals:
            pieces = (hull([*pieces, *(rival.interval for rival in rivals)]),)
        if not declared:
            low, high = hull([*pieces, self._shifted(roles.interval)])
            whole = verdict == "ambiguous" or not any(map(isfinite, roles.interval))
            ends = [(low, high)] if whole else [(low, pieces[0][1]), (pieces[-1][0], high)]
            pieces = merged([*pieces, *ends])
            rivals += map(self._rival, roles.explanations[1:])
        if not all(map(isfinite, hull(conditional))):
            doubts.append("The instruments are too weak to bound the effect.")
        if doubts:
            earlier = [] if verdict == "identified" else [reason]
            verdict, reason = "ambiguous", " ".join([*earlier, *doubts])

        schema, unit = self.study.schema, self.study.schema.effect_unit
        interval, given = scaled(hull(pieces), unit), scaled(hull(conditional), unit)
        spread = instrument_spread(self.problem, schema)
        return Effect(
            verdict=verdict,
            reason=reason,
            estimate=estimate.value * unit,
            interval=interval,
            confidence_set=tuple(scaled(piece, unit) for piece in pieces),
            instruments=self.study.names(self.found.split),
            std_error=estimate.std_error * unit,
            conditional_interval=given,
            rivals=tuple(
                replace(r, estimate=r.estimate * unit, interval=scaled(r.interval, unit))
                for r in rivals
            ),
            first_stage_f=self.instruments.strength,
            weak=self.instruments.weak,
            probability=None if declared else roles.explanations[0].probability,
            overidentification=self.overidentification,
            breakdown=_breakdown(workable(interval, given), spread),
        )

    def _conditional_set(self, estimate: Estimate) -> tuple[Interval, ...]:
        if not self.instruments.weak:
            return (estimate.interval,)
        pieces = [self._shifted(piece) for piece in self.moments.anderson_rubin_set()]
        # With several terms the set shrinks when they disagree, which is not precision.
        return merged([*pieces, estimate.interval] if self.moments.count > 1 else pieces)

    def _failed_tests(self, interval: Interval, verdict: Verdict) -> tuple[list[str], list[Rival]]:
        """The tests that contradict the split: each in a sentence, and the effects at stake."""
        doubts, rivals = [], []
        test = self.overidentification
        # An unconfirmed reading has already paid for terms that disagree, and claims nothing.
        if verdict != "unconfirmed" and test is not None and test.p_value < _CONTRADICTED:
            doubts.append(
                "The data contradict the instruments: their terms give different effects."
            )
            rivals += self._term_by_term()
        fixed = self._fixed_slope
        if abs(self.response.slope.value - fixed.value) > _MAX_DRIFT * fixed.std_error:
            doubts.append("The learned instruments disagree with the columns' own terms.")
            rivals.append(self._from_estimate(self.found.split, fixed))
        for free in self.found.roles.explanations[:1] if self.study.instruments else ():
            rival = self._rival(free)
            apart = rival.interval[0] > interval[1] or rival.interval[1] < interval[0]
            agreed = self.found.roles.verdict == "identified"
            if agreed and apart and not self.study.instruments <= free.instruments:
                doubts.append(
                    f"The data contradict the declared instruments: {listed(rival.columns)} "
                    "agree on another effect."
                )
                rivals.append(rival)
        return doubts, rivals

    def _term_by_term(self) -> list[Rival]:
        """The lowest and highest effects from a single strong direction of an instrument term."""
        rivals = []
        for term in self.instruments.regressors.instruments:
            values = term.transform(self.study.d)
            for column, novel in zip(values.T, self.terms.partial(values).T, strict=True):
                strength = (novel @ self.terms.x) ** 2 / (novel @ novel + 1e-12)
                if strength > _STRONG_TERM * self.terms.x.var():
                    alone = replace(self.terms, instruments=column[:, None])
                    rivals.append(self._from_estimate(term.columns, two_stage_least_squares(alone)))
        rivals.sort(key=lambda rival: rival.estimate)
        del rivals[_MAX_TERM_RIVALS // 2 : -_MAX_TERM_RIVALS // 2]
        return rivals

    def _declared(self) -> str:
        names, test = listed(self.study.names(self.found.split)), self.overidentification
        if test is None:
            return f"You declared {names}, and with one term there is nothing to test it against."
        if test.p_value < MISS_RATE:
            return f"You declared {names}. Their terms agree poorly (p = {test.p_value:.2g})."
        return f"You declared {names}, and the data do not contradict that."

    def _rival(self, explanation: Explanation) -> Rival:
        names = self.study.names(explanation.instruments)
        interval = self._shifted(explanation.interval)
        return Rival(names, explanation.probability, explanation.estimate + self.bend, interval)

    def _from_estimate(self, columns: frozenset[int], slope: Estimate) -> Rival:
        return Rival(
            self.study.names(columns), None, slope.value + self.bend, self._shifted(slope.interval)
        )

    def _shifted(self, slopes: Interval) -> Interval:
        return slopes[0] + self.bend, slopes[1] + self.bend


def _breakdown(interval: Interval, spread: float) -> float:
    return float(np.abs(np.clip(0.0, *interval)) * spread)
