"""From a study and its instruments to an effect."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Self, cast

import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects import tables, verdict
from pyro_cocoiv.effects.belief import with_prior
from pyro_cocoiv.effects.draws import EffectDraws, draw_effects
from pyro_cocoiv.effects.effect import Effect
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.effects.instruments import Using
from pyro_cocoiv.effects.plan import Plan
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.intervals import require_level
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.estimators.registry import CURVES, SLOPES
from pyro_cocoiv.estimators.response import BentSeries, Curve, Response, Turned
from pyro_cocoiv.roles.identification import Identification


class Analysis(ABC):
    """The estimate stage. Each number is computed when it is first asked for.

    ``source`` is the user's table, and ``study`` is what the estimators read.
    """

    found: Identification | None = None

    def __init__(self, study: Study, learned: Learned, seed: int) -> None:
        self.source, self.study, self.learned, self.seed = study, study, learned, seed
        self._effects: dict[tuple[str, Using], Effect] = {}
        self._levels: dict[float, Analysis] = {}
        self._usual: Analysis | None = None

    def at(self, level: float) -> Self:
        """The same analysis, with its intervals at this level and its verdicts as they are."""
        if (level := require_level(level)) == self.source.design.level:
            return self
        if level not in self._levels:
            other = self._rebuilt(
                replace(self.source, design=replace(self.source.design, level=level))
            )
            other._usual, self._levels[level] = self, other
        return cast(Self, self._levels[level])

    @abstractmethod
    def _rebuilt(self, source: Study) -> "Analysis":
        """The same choices, for the same rows at another level."""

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
        """:meth:`judge` with any prior on the effect, which the linear model goes without."""
        if (estimator, using) not in self._effects:
            effect, prior = self.judge(estimator, using), self.study.priors.effect
            believed = effect if prior is None or using == "linear" else with_prior(effect, *prior)
            if self._usual is not None:
                believed = self._usual.effect(estimator, using).with_intervals_of(believed)
            self._effects[estimator, using] = believed
        return self._effects[estimator, using]

    def headline(self) -> Effect:
        """The answer that the summary gives."""
        return self.effect()

    def restated(self, linear: Effect) -> Effect:
        """The headline that would go with this 2SLS answer, which has no prior in it."""
        prior = self.study.priors.effect
        return linear if prior is None else with_prior(linear, *prior)

    def headline_band(self, grid: ArrayLike) -> pd.DataFrame:
        """The curve that goes with the headline."""
        return self.band(grid, "2sls", self.effect())

    def effect_draws(self, count: int) -> EffectDraws:
        """Draws of the headline's effect."""
        return draw_effects(self.study, self.effect(), None, 0.0, self.seed).thinned(
            count, self.seed
        )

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
        error = curve.average_derivative().std_error * self.study.schema.effect_unit
        if effect.method == "posterior":
            # The prior is about the slope, so it turns the curve about its centre.
            assert effect.estimate is not None
            slope = effect.estimate / self.study.schema.effect_unit
            curve = Turned(curve, slope, self.study.design.mean(self.study.x))
        return tables.response_table(self.study, curve, effect, grid, critical, straight, error)

    @cached_property
    def roles(self) -> pd.DataFrame:
        """The table of candidates."""
        return tables.roles_table(self.study, self.found)

    @cached_property
    def findings(self) -> Findings:
        """What the default estimator finds."""
        return self._findings(None)

    def _findings(self, textbook: Estimate | None) -> Findings:
        study, effect = self.study, self.headline()
        band, spread = None, None
        if effect.estimate is not None:
            band = self.headline_band(tables.central_grid(study))
            spread = verdict.instrument_spread(self.response("both").problem, study.schema)
        return Findings(
            question=self.source,
            rows=study.rows,
            units=tuple(way.units for way in study.design.ways),
            dropped=study.dropped,
            effect=effect,
            roles=self.roles,
            comparisons=tables.comparisons_table(study, effect, textbook),
            additions=None,
            learned=None,
            curved=band is not None and self.response("both").curvature is not None,
            response=band,
            spread=spread,
        )


class Unchecked(Analysis):
    """Learned instruments, taken on trust."""

    def _rebuilt(self, source: Study) -> "Unchecked":
        return Unchecked(source, self.learned, self.seed)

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
