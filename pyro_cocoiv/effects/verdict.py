"""Put the estimate, the role posterior and the diagnostics together into one honest answer."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from math import inf, isfinite

import numpy as np

from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.effects import agreement
from pyro_cocoiv.effects.effect import Effect, Rival, Verdict, workable
from pyro_cocoiv.effects.setup import Setup
from pyro_cocoiv.estimators.confidence import Confidence
from pyro_cocoiv.estimators.diagnostics import Moments
from pyro_cocoiv.estimators.intervals import Interval, hull, merged, scaled
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.estimators.response import Response
from pyro_cocoiv.numerals import p_is
from pyro_cocoiv.regression.design import LEVEL
from pyro_cocoiv.roles.identification import Identification
from pyro_cocoiv.roles.reading import Explanation, Reading

_EVERYTHING = (-inf, inf)
_POORLY = 0.05


def no_instrument(roles: Reading, level: float = LEVEL) -> Effect:
    """The answer when no split is believable."""
    return Effect("no_instrument", roles.reason, None, _EVERYTHING, (_EVERYTHING,), level=level)


def unchecked(problem: Problem, estimate: Estimate, schema: Schema) -> Effect:
    """The paper's answer, which takes the learned Z on trust, and as strong."""
    unit, confidence = schema.effect_unit, Confidence(problem, problem)
    few_clusters = problem.design.clusters is not None and confidence.rare
    pieces = confidence.around(estimate) if few_clusters else (estimate.interval,)
    interval = scaled(hull(pieces), unit)
    return Effect(
        verdict="unchecked",
        reason="The published method does not check which columns are instruments.",
        estimate=estimate.value * unit,
        interval=interval,
        confidence_set=(interval,),
        std_error=estimate.std_error * unit,
        conditional_interval=interval,
        first_stage_f=confidence.first_stage_f,
        method=confidence.method if few_clusters else "Wald",
        overidentification=Moments(problem).overidentification(),
        p_value=confidence.p_value(estimate) if few_clusters else estimate.p_value(problem),
        level=problem.design.level,
        breakdown=breakdown(interval, instrument_spread(problem, schema)),
    )


def instrument_spread(problem: Problem, schema: Schema) -> float:
    """How far one standard deviation of the combined instrument moves the treatment."""
    return float(np.sqrt(np.mean(problem.moved**2)) * schema.treatment.scale)


def breakdown(interval: Interval, spread: float) -> float:
    """The direct effect of an instrument of this spread that brings zero into the interval."""
    return float(np.abs(np.clip(0.0, *interval)) * spread)


class Assessment:
    """The evidence about the leading split. It works in encoded units until the last step."""

    def __init__(self, found: Identification, setup: Setup, problem: Problem) -> None:
        self.found, self.setup, self.study = found, setup, setup.study
        self.response = Response(problem, setup.curvature)

    @cached_property
    def bend(self) -> float:
        """What the bend adds to a slope to make it an average derivative."""
        return self.response.average_derivative().value - self.response.slope.value

    def conditional(self) -> Estimate:
        """2SLS and its interval given these instruments, in the user's units and untested."""
        estimate, unit = self.response.average_derivative(), self.study.schema.effect_unit
        interval = scaled(hull(self.setup.confidence.around(estimate, self.bend)), unit)
        return Estimate(estimate.value * unit, estimate.std_error * unit, interval)

    def effect(self, estimate: Estimate) -> Effect:
        """The verdict on an estimate from these instruments."""
        roles, declared = self.found.roles, bool(self.study.instruments)
        confidence = self.setup.confidence
        estimate = confidence.widened(estimate)
        verdict: Verdict = "identified" if declared else roles.verdict
        reason = self._declared() if declared else roles.reason
        pieces = conditional = confidence.around(estimate, self.bend)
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
            doubts.append(self._unbounded())
        if doubts:
            earlier = [] if verdict == "identified" else [reason]
            verdict, reason = "ambiguous", " ".join([*earlier, *doubts])

        schema, unit = self.study.schema, self.study.schema.effect_unit
        interval, given = scaled(hull(pieces), unit), scaled(hull(conditional), unit)
        spread = instrument_spread(self.response.problem, schema)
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
            estimand=self.setup.estimand,
            varies_with=self._modifiers,
            first_stage_f=confidence.first_stage_f,
            pooled_f=confidence.pooled_f,
            weak=confidence.weak,
            method=confidence.method,
            p_value=confidence.p_value(estimate, self.bend),
            level=self.study.design.level,
            probability=None if declared else roles.explanations[0].probability,
            overidentification=self.setup.overidentification,
            breakdown=breakdown(workable(interval, given), spread),
        )

    @cached_property
    def _modifiers(self) -> tuple[Hashable, ...]:
        if self.setup.confidence.method != "Wald":
            return ()
        return agreement.modifiers(self.setup, self.found.split)

    def _failed_tests(self, interval: Interval, verdict: Verdict) -> tuple[list[str], list[Rival]]:
        """The tests that contradict the split: each in a sentence, and the effects at stake."""
        doubts, rivals = [], []
        # An unconfirmed reading has already paid for columns that disagree, and claims nothing.
        if verdict != "unconfirmed" and agreement.contradicted(self.setup):
            doubts.append(
                "The instruments contradict each other: they give different effects. Either some "
                "are invalid, or they move people whose effects differ."
            )
            rivals += [
                Rival(
                    self.study.names(own), None, one.value + self.bend, self._shifted(one.interval)
                )
                for own, one in agreement.extreme_columns(self.setup)
            ]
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

    def _declared(self) -> str:
        names, test = listed(self.study.names(self.found.split)), self.setup.overidentification
        poorly = test is not None and test.p_value < _POORLY
        if len(self.found.split) == 1:
            text = f"You declared {names}, and one instrument cannot be tested."
            return (
                f"{text} Its levels give different effects, which are averaged." if poorly else text
            )
        if test is None:
            return (
                f"You declared {names}. There are too few clusters to test them against each other."
            )
        if poorly:
            return f"You declared {names}. They agree poorly ({p_is(test.p_value)})."
        return f"You declared {names}, and they agree with each other."

    def _unbounded(self) -> str:
        confidence = self.setup.confidence
        if confidence.weak:
            return "The instruments are too weak to bound the effect."
        unit = "rows" if self.study.design.clusters is None else "clusters"
        return (
            f"The instruments vary in too few {unit} to bound the effect: in effect, "
            f"{confidence.effective_units:.0f}."
        )

    def _rival(self, explanation: Explanation) -> Rival:
        names = self.study.names(explanation.instruments)
        interval = self._shifted(explanation.interval)
        return Rival(names, explanation.probability, explanation.estimate + self.bend, interval)

    def _shifted(self, slopes: Interval) -> Interval:
        return slopes[0] + self.bend, slopes[1] + self.bend
