"""The default method's analysis: instruments on the leading split, and a verdict on them."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects import verdict
from pyro_cocoiv.effects.additions import additions_table
from pyro_cocoiv.effects.agreement import contradicted
from pyro_cocoiv.effects.analysis import Analysis
from pyro_cocoiv.effects.draws import POOL, EffectDraws, draw_effects, shrunk
from pyro_cocoiv.effects.effect import Effect
from pyro_cocoiv.effects.findings import Contribution, Findings
from pyro_cocoiv.effects.instruments import Instruments, Using
from pyro_cocoiv.effects.plan import Plan, make_plan, plan_for_varying_effects
from pyro_cocoiv.effects.setup import Setup
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.diagnostics import effective_f, endogeneity
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.estimators.response import Response, straighten
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.roles.identification import Identification, draw_roles, identify
from pyro_cocoiv.roles.posterior import Draws
from pyro_cocoiv.roles.reading import at_level


class Checked(Analysis):
    """Cross-fitted instruments on the leading split, and a verdict on them.

    A saved fit brings the ``plan`` that it was made with.
    """

    found: Identification

    def __init__(
        self,
        study: Study,
        found: Identification,
        learned: Learned,
        seed: int,
        plan: Plan | None = None,
    ) -> None:
        super().__init__(study, learned, seed)
        self.found, self._given_plan = found, plan
        self._assessments: dict[Using, verdict.Assessment] = {}

    def learned_problem(self) -> Problem:
        return self.instruments.problem("z")

    def response(self, using: Using) -> Response:
        return self.assessment(using).response

    def judge(self, estimator: str, using: Using) -> Effect:
        if not self.found.split:
            return verdict.no_instrument(self.found.roles, self.study.design.level)
        return self.assessment(using).effect(self.estimate(estimator, using))

    @property
    def plan(self) -> Plan | None:
        return self.instruments.plan if self.found.split else None

    @cached_property
    def findings(self) -> Findings:
        if not self.found.split:
            return self._findings(None)
        textbook = test = None
        with suppress(InputError):  # The complete rows may be too few, or lack the instrument.
            textbook = self.assessment("linear").conditional()
            test = endogeneity(self.response("linear").problem)
        additions = additions_table(self.found, self.instruments, textbook, self._later_steps())
        return replace(
            self._findings(textbook),
            endogeneity=test,
            additions=additions,
            learned=self._contribution(),
        )

    def effect_draws(self, count: int) -> EffectDraws:
        linear, prior = self.judge("2sls", "both"), self.study.priors.effect
        if prior is None:
            return self._draws_of(linear, count)
        error = np.ptp(linear.conditional_interval or linear.interval) / 4
        draws = shrunk(self._draws_of(linear, POOL), min(error, 1e6 * prior[1]), *prior, self.seed)
        return draws.calibrated(self.effect()).thinned(count, self.seed)

    def under(self, priors: Priors) -> "Checked":
        """The same rows under other priors. The networks serve if the instruments stay."""
        study = replace(self.study, priors=priors)
        if replace(priors, effect=None) == replace(self.study.priors, effect=None):
            return Checked(study, self.found, self.learned, self.seed, self.plan)
        found = identify(study)
        learned = self.learned if found.split == self.found.split else Learned.nothing(study.rows)
        return Checked(study, found, learned, self.seed)

    @cached_property
    def varying(self) -> verdict.Assessment:
        """The instruments for a model in which the effect varies with the controls."""
        given = self.study, self.found, self.learned, self.seed
        return Checked(*given, plan_for_varying_effects(*given)).assessment("both")

    def _rebuilt(self, source: Study) -> "Checked":
        return Checked(
            source, self._found_at(source.design.level), self.learned, self.seed, self.plan
        )

    def _found_at(self, level: float) -> Identification:
        # Declared instruments take no interval from the roles, so none need be drawn.
        draws = None if self.study.instruments or not self.found.split else self._role_draws
        return replace(self.found, roles=at_level(self.found.roles, draws, level))

    def _draws_of(self, linear: Effect, count: int) -> EffectDraws:
        bend = self.assessment("both").bend if self.found.split else 0.0
        draws = draw_effects(self.study, linear, self._role_draws, bend, self.seed)
        return draws.calibrated(linear).thinned(count, self.seed)

    @cached_property
    def _role_draws(self) -> Draws:
        return draw_roles(self.study, self.found)

    def _later_steps(self) -> dict[str, Any]:
        """The estimate after each addition that follows 2SLS."""
        steps: dict[str, Any] = {}
        if self.response("both").curvature is not None:
            steps["a curved response"] = self.assessment("both").conditional().value
        if self.study.priors.effect is not None:
            steps["your prior on the effect"] = self.headline().estimate
        return steps

    @property
    def instruments(self) -> Instruments:
        """The instruments of the leading split."""
        return self._default[0]

    def assessment(self, using: Using) -> verdict.Assessment:
        """The evidence about the leading split, with these instruments."""
        if using not in self._assessments:
            if using == "linear":
                setup = Setup.textbook(self.study, self.found.split)
                problem = setup.confidence.terms
            else:
                setup, problem = self._default[1], self.instruments.problem(using)
                # Any other set is made from the fixed terms, and must go with their estimate.
                if using == "z" and setup.confidence.method != "Wald":
                    problem = self.instruments.problem("terms")
            self._assessments[using] = verdict.Assessment(self.found, setup, problem)
        return self._assessments[using]

    @cached_property
    def _default(self) -> tuple[Instruments, Setup]:
        study, found = self.study, self.found
        if not found.split:
            raise self.effect().missing()

        def follow(plan: Plan) -> tuple[Instruments, Setup]:
            instruments = Instruments(study, plan, self.learned, self.seed)
            return instruments, Setup.default(found, instruments, self.seed)

        if self._given_plan is not None:
            return follow(self._given_plan)
        instruments, setup = follow(make_plan(study, found, self.learned, self.seed))
        # Additions are there to mend instruments. Where they cannot, there is no one effect for
        # them to improve on, and they would only trade the user's average for another.
        if study.instruments and contradicted(setup):
            stated = follow(instruments.plan.stripped("the instruments contradict each other"))
            return stated if contradicted(stated[1]) else (instruments, setup)
        return instruments, setup

    def _contribution(self) -> Contribution:
        instruments, plan = self.instruments, self.instruments.plan
        if not plan.z_columns:
            return Contribution(None, None, plan.z_refusal)
        strength = 0.0
        with suppress(InputError):  # A Z that has collapsed to a constant.
            strength = effective_f(self.learned_problem())
        both, fixed = (
            straighten(own, self._default[1].curvature)
            for own in (instruments.with_z, instruments.problem("terms"))
        )
        errors = [own.variance(own.slope_weights * own.errors) ** 0.5 for own in (both, fixed)]
        return Contribution(strength, errors[0] / errors[1], plan.z_refusal)
