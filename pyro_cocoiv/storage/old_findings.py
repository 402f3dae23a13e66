"""The findings that releases 0.1 and 0.2 drew from a saved fit.

Their files hold the rows and the role posterior and not the findings, so their rules are needed to
open them whole. The numbers here are theirs, and must not follow the package's.
"""

from dataclasses import replace
from math import hypot, isfinite, sqrt
from typing import Any

import numpy as np
import pandas as pd

from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects import tables, verdict
from pyro_cocoiv.effects.analysis import Analysis, Unchecked
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.effect import Effect, Rival
from pyro_cocoiv.effects.findings import TEXTBOOK, Findings
from pyro_cocoiv.effects.instruments import Instruments
from pyro_cocoiv.estimators.intervals import Interval, hull, merged, scaled
from pyro_cocoiv.estimators.linear import two_stage_least_squares
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.estimators.response import Response, straighten
from pyro_cocoiv.roles.reading import Explanation
from pyro_cocoiv.storage.old_tests import OldDesign, OldMoments, old_plan

_SETTLED = 0.95
_SPANNED = 0.02


def as_reported(analysis: Analysis, posterior: Any, release: str) -> Findings:
    """The findings of ``release``, from the saved ``posterior`` where it inferred roles."""
    design, found = analysis.study.design, analysis.found
    old_design = OldDesign(design.rows, design.clusters, design.weights, design.absorbed)
    study, response = replace(analysis.study, design=old_design), None
    if not isinstance(analysis, Checked):
        response = Unchecked(study, analysis.learned, analysis.seed).response("both")
        effect = _unchecked(response, study)
    elif analysis.found.split:
        rules = _Rules(analysis, study, posterior)
        effect, response = rules.effect(), rules.response
    else:
        reason = (
            "Every column that moves the treatment also seems to reach the outcome another way, or "
            "is too closely tied to the other columns to pass for an instrument."
            if posterior["relevant"]
            else "No column that could be an instrument moves the treatment by more than chance."
        )
        effect = verdict.no_instrument(replace(analysis.found.roles, reason=reason))
    curved, band, spread = found is not None and found.curvature is not None, None, None
    if response is not None:
        grid, critical = tables.central_grid(study), response.problem.critical_value
        band = tables.response_table(
            study, response, effect, grid, critical, not curved, effect.std_error or 0.0
        )
        spread = verdict.instrument_spread(response.problem, study.schema)
    return Findings(
        question=analysis.study,
        rows=study.rows,
        units=(design.units,),
        dropped=study.dropped,
        effect=effect,
        roles=tables.roles_table(study, found),
        comparisons=_comparisons(study, found.split if found else frozenset()),
        additions=None,
        learned=None,
        curved=curved,
        response=band,
        spread=spread,
        release=release,
    )


def _unchecked(response: Response, study: Study) -> Effect:
    effect = verdict.unchecked(response.problem, response.slope, study.schema)
    moments = OldMoments(response.problem)
    interval = scaled(response.slope.interval, study.schema.effect_unit)
    return replace(
        effect,
        interval=interval,
        confidence_set=(interval,),
        conditional_interval=interval,
        method="Wald",
        first_stage_f=moments.first_stage_f,
        overidentification=moments.overidentification(),
        breakdown=verdict.breakdown(
            interval, verdict.instrument_spread(response.problem, study.schema)
        ),
    )


def _comparisons(study: Study, split: frozenset[int]) -> pd.DataFrame:
    x, d, features = study.x[:, None], study.d, study.schema.features(split)
    models = {"OLS, plain": (x, d[:, :0]), "OLS, adjusted": (x, d)}
    if split:
        models[TEXTBOOK] = d[:, features], np.delete(d, features, 1)
    problems = (Problem(study.y, study.x, *own, study.design) for own in models.values())
    rows = [(one.value, *one.interval) for one in map(two_stage_least_squares, problems)]
    table = pd.DataFrame(rows, list(models), ["estimate", "lower", "upper"])
    return table * study.schema.effect_unit


class _Rules:
    """The verdict on a split. It works in encoded units until the last step."""

    def __init__(self, analysis: Checked, study: Study, posterior: dict[str, Any]) -> None:
        found, self.study, self.posterior = analysis.found, study, posterior
        self.found, self.names = found, listed(study.names(found.split))
        self.instruments = Instruments(
            study, old_plan(study, found, False), analysis.learned, analysis.seed
        )
        self.fixed = straighten(self.instruments.problem("terms"), found.curvature)
        self.strength = OldMoments(self.fixed).first_stage_f
        self.weak = self.strength < 23.1
        problem = self.instruments.problem("terms" if self.weak else "both")
        self.response = Response(problem, found.curvature)
        self.estimate = self.response.average_derivative()
        self.bend = self.estimate.value - self.response.slope.value
        self.terms = straighten(self.instruments.term_by_term, found.curvature)
        self.moments = OldMoments(self.terms)
        self.test = self.moments.overidentification()

    def effect(self) -> Effect:
        study, roles, estimate = self.study, self.found.roles, self.estimate
        conditional: tuple[Interval, ...] = (estimate.interval,)
        if self.weak:
            pieces = list(map(self._shifted, self.moments.anderson_rubin_set()))
            conditional = merged([*pieces, estimate.interval] if self.moments.count > 1 else pieces)
        doubts, rivals = self._failed_tests(hull(conditional))
        answer = (hull([*conditional, *(r.interval for r in rivals)]),) if rivals else conditional
        settled, reason = True, self._declared()
        if not study.instruments:
            settled, reason, reach = self._reading(hull(conditional))
            low, high = hull([*answer, reach])
            ends = [(low, answer[0][1]), (answer[-1][0], high)] if settled else [(low, high)]
            answer = merged([*answer, *ends])
            rivals += map(self._rival, roles.explanations[1:])
        if not all(map(isfinite, hull(conditional))):
            doubts.append("The instruments are too weak to bound the effect.")
        if doubts:
            reason = " ".join(doubts if settled else [reason, *doubts])
        unit = study.schema.effect_unit
        interval = scaled(hull(answer), unit)
        spread = verdict.instrument_spread(self.response.problem, study.schema)
        return Effect(
            verdict="identified" if settled and not doubts else "ambiguous",
            reason=reason,
            estimate=estimate.value * unit,
            interval=interval,
            confidence_set=tuple(scaled(piece, unit) for piece in answer),
            instruments=study.names(self.found.split),
            std_error=estimate.std_error * unit,
            conditional_interval=scaled(hull(conditional), unit),
            rivals=tuple(
                replace(r, estimate=r.estimate * unit, interval=scaled(r.interval, unit))
                for r in rivals
            ),
            first_stage_f=self.strength,
            weak=self.weak,
            method="Anderson-Rubin" if self.weak else "Wald",
            probability=None if study.instruments else roles.explanations[0].probability,
            overidentification=self.test,
            breakdown=verdict.breakdown(interval, spread),
        )

    def _reading(self, conditional: Interval) -> tuple[bool, str, Interval]:
        """Whether the roles were settled, why, and how far their doubt reached."""
        roles, leading = self.found.roles, self.posterior["explanations"][0]
        # The conditional interval, plus in quadrature the spread among the splits that agree.
        ends, value = [], self.estimate.value
        for side, end in enumerate(conditional):
            pooled, own = (
                leading[k][side] - leading["estimate"] for k in ("pooled_interval", "interval")
            )
            extra = sqrt(max(0.0, pooled**2 - own**2)) if pooled * own > 0 else 0.0
            ends.append(value + (2 * side - 1) * hypot(end - value, extra))
        if leading["probability"] >= _SETTLED:
            reason = (
                f"{leading['sources']} independent sources ({self.names}) agree on one effect."
                if leading["sources"] > 1
                else f"Only one source ({self.names}) passes for an instrument. No independent one "
                "confirms it, so check that it makes sense as one."
            )
            return True, reason, (ends[0], ends[1])
        reason = "Different columns, taken as the instruments, give different effects."
        if roles.no_instrument > 1 - roles.no_instrument - leading["probability"]:
            reason = f"There may be no valid instrument (probability {roles.no_instrument:.2f})."
        rivals = [own.interval for own in roles.explanations[1:] if own.probability >= _SPANNED]
        return (
            False,
            reason,
            hull([(ends[0], ends[1]), *map(self._shifted, [roles.interval, *rivals])]),
        )

    def _failed_tests(self, interval: Interval) -> tuple[list[str], list[Rival]]:
        doubts, rivals, declared = [], [], self.study.instruments
        if self.test is not None and self.test.p_value < 0.001:
            doubts.append(
                "The data contradict the instruments: their terms give different effects."
            )
            rivals += self._term_by_term()
        fixed = two_stage_least_squares(self.fixed)
        if abs(self.response.slope.value - fixed.value) > 3 * fixed.std_error:
            doubts.append("The learned instruments disagree with the columns' own terms.")
            rivals.append(self._from_estimate(self.found.split, fixed))
        for free in self.found.roles.explanations[:1] if declared else ():
            rival, leading = self._rival(free), self.posterior["explanations"][0]
            apart = rival.interval[0] > interval[1] or rival.interval[1] < interval[0]
            agreed = leading["probability"] >= _SETTLED and leading["sources"] > 1
            if agreed and apart and not declared <= free.instruments:
                doubts.append(
                    f"The data contradict the declared instruments: {listed(rival.columns)} "
                    "agree on another effect."
                )
                rivals.append(rival)
        return doubts, rivals

    def _term_by_term(self) -> list[Rival]:
        rivals, terms = [], self.terms
        for term in self.instruments.plan.fixed.instruments:
            values = term.transform(self.study.d)
            for column, novel in zip(values.T, terms.partial(values).T, strict=True):
                if (novel @ terms.x) ** 2 / (novel @ novel + 1e-12) > 10 * terms.x.var():
                    alone = two_stage_least_squares(terms.with_instruments(column[:, None]))
                    rivals.append(self._from_estimate(term.columns, alone))
        rivals.sort(key=lambda rival: rival.estimate)
        del rivals[3:-3]
        return rivals

    def _declared(self) -> str:
        if self.test is None:
            return (
                f"You declared {self.names}, and with one term there is nothing to test it against."
            )
        if (p_value := self.test.p_value) < 0.05:
            return f"You declared {self.names}. Their terms agree poorly (p = {p_value:.2g})."
        return f"You declared {self.names}, and the data do not contradict that."

    def _rival(self, own: Explanation) -> Rival:
        names, interval = self.study.names(own.instruments), self._shifted(own.interval)
        return Rival(names, own.probability, own.estimate + self.bend, interval)

    def _from_estimate(self, columns: frozenset[int], slope: Estimate) -> Rival:
        names, interval = self.study.names(columns), self._shifted(slope.interval)
        return Rival(names, None, slope.value + self.bend, interval)

    def _shifted(self, slopes: Interval) -> Interval:
        return slopes[0] + self.bend, slopes[1] + self.bend
