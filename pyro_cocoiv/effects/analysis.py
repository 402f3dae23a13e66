"""From a study and its instruments to an effect, with or without a check of the roles."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects import tables, verdict
from pyro_cocoiv.effects.additions import additions_table
from pyro_cocoiv.effects.agreement import contradicted
from pyro_cocoiv.effects.effect import Effect
from pyro_cocoiv.effects.findings import Contribution, Findings
from pyro_cocoiv.effects.instruments import Instruments, Using
from pyro_cocoiv.effects.plan import Plan, make_plan
from pyro_cocoiv.effects.setup import Setup
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.diagnostics import effective_f
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.estimators.registry import CURVES, SLOPES
from pyro_cocoiv.estimators.response import BentSeries, Curve, Response, straighten
from pyro_cocoiv.roles.identification import Identification


class Analysis(ABC):
    """The estimate stage. Each number is computed when it is first asked for."""

    found: Identification | None = None

    def __init__(self, study: Study, learned: Learned, seed: int) -> None:
        self.study, self.learned, self.seed = study, learned, seed
        self._effects: dict[tuple[str, Using], Effect] = {}

    @property
    def plan(self) -> Plan | None:
        """What the default method gives its estimators, if it has instruments."""
        return None

    @abstractmethod
    def learned_problem(self) -> Problem:
        """The problem with the instruments from Z alone, however weak they are."""

    @abstractmethod
    def response(self, using: Using) -> Response:
        """The 2SLS response."""

    @abstractmethod
    def judge(self, estimator: str, using: Using) -> Effect:
        """The verdict on one estimator's answer."""

    def effect(self, estimator: str = "2sls", using: Using = "both") -> Effect:
        """:meth:`judge`, remembered."""
        if (estimator, using) not in self._effects:
            self._effects[estimator, using] = self.judge(estimator, using)
        return self._effects[estimator, using]

    def curve(self, estimator: str, using: Using) -> Curve:
        """One estimator's response curve. Each starts from the bend that 2SLS gets."""
        if estimator not in ("2sls", *CURVES):
            raise InputError(f"{estimator!r} fits no curve. 2sls, {' and '.join(CURVES)} do.")
        response = self.response(using)
        if estimator == "2sls":
            return response
        series = CURVES[estimator](response.problem, self.seed)
        return series if response.curvature is None else BentSeries(series, response)

    def estimate(self, estimator: str, using: Using) -> Estimate:
        """One estimator's average derivative."""
        if estimator == "2sls" or estimator in CURVES:
            return self.curve(estimator, using).average_derivative()
        response = self.response(using)
        return response.with_bend(SLOPES[estimator](response.problem, self.seed))

    def band(self, grid: ArrayLike, estimator: str, effect: Effect) -> pd.DataFrame:
        """One estimator's curve on ``grid``, with a band that has the doubts of ``effect``."""
        curve, response = self.curve(estimator, "both"), self.response("both")
        straight = estimator == "2sls" and response.curvature is None
        critical = response.problem.critical_value
        return tables.response_table(self.study, curve, effect, grid, critical, straight)

    @cached_property
    def roles(self) -> pd.DataFrame:
        """The table of candidates."""
        return tables.roles_table(self.study, self.found)

    @cached_property
    def findings(self) -> Findings:
        """What the default estimator finds."""
        return self._findings(None)

    def _findings(self, textbook: Estimate | None) -> Findings:
        study, effect = self.study, self.effect()
        band, spread = None, None
        if effect.estimate is not None:
            band = self.band(tables.central_grid(study), "2sls", effect)
            spread = verdict.instrument_spread(self.response("both").problem, study.schema)
        return Findings(
            question=study,
            rows=study.rows,
            units=tuple(way.units for way in study.design.ways),
            dropped=study.dropped,
            effect=effect,
            roles=self.roles,
            comparisons=tables.comparisons_table(study, effect, textbook),
            additions=None,
            learned=None,
            curved=effect.estimate is not None and self.response("both").curvature is not None,
            response=band,
            spread=spread,
        )


class Unchecked(Analysis):
    """Learned instruments, taken on trust."""

    def learned_problem(self) -> Problem:
        study, z = self.study, self.learned.instruments.to_numpy()
        controls = study.d[:, study.schema.features(study.controls)]
        return Problem(study.y, study.x, z, controls, study.design)

    def response(self, using: Using) -> Response:
        if using in ("terms", "linear"):
            raise InputError("The paper's method chooses no columns, so it has only Z to use.")
        return Response(self.learned_problem(), None)

    def judge(self, estimator: str, using: Using) -> Effect:
        estimate = self.estimate(estimator, using)
        return verdict.unchecked(self.learned_problem(), estimate, self.study.schema)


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
            return verdict.no_instrument(self.found.roles)
        return self.assessment(using).effect(self.estimate(estimator, using))

    @property
    def plan(self) -> Plan | None:
        return self.instruments.plan if self.found.split else None

    @cached_property
    def findings(self) -> Findings:
        if not self.found.split:
            return self._findings(None)
        textbook = None
        with suppress(InputError):  # The complete rows may be too few, or lack the instrument.
            textbook = self.assessment("linear").conditional()
        additions = additions_table(self.found, self.instruments, self.effect(), textbook)
        return replace(self._findings(textbook), additions=additions, learned=self._contribution())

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
