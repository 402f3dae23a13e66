"""From a study and its instruments to an effect, with or without a check of the roles."""

from abc import ABC, abstractmethod
from functools import cached_property

import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects import tables, verdict
from pyro_cocoiv.effects.effect import Effect
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.effects.instruments import Instruments, Using
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.estimators.registry import CURVES, SLOPES
from pyro_cocoiv.estimators.response import BentSeries, Curve, Response
from pyro_cocoiv.roles.identification import Identification, identify
from pyro_cocoiv.roles.regressors import Regressors


class Analysis(ABC):
    """The estimate stage. Each number is computed when it is first asked for."""

    found: Identification | None = None

    def __init__(self, study: Study, learned: Learned, seed: int) -> None:
        self.study, self.learned, self.seed = study, learned, seed
        self._effects: dict[tuple[str, Using], Effect] = {}

    @abstractmethod
    def learned_problem(self) -> Problem:
        """The problem with the instruments from Z alone, however weak they are."""

    @abstractmethod
    def response(self, using: Using) -> Response:
        """The 2SLS response."""

    @abstractmethod
    def judge(self, estimator: str, using: Using) -> Effect:
        """The verdict on one estimator's answer."""

    def afresh(self) -> "Analysis":
        """The analysis that today's rules make of the same rows."""
        return self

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
    def findings(self) -> Findings:
        """What the default estimator finds."""
        study, effect, found = self.study, self.effect(), self.found
        band, spread = None, None
        if effect.estimate is not None:
            band = self.band(tables.central_grid(study), "2sls", effect)
            spread = verdict.instrument_spread(self.response("both").problem, study.schema)
        return Findings(
            question=study,
            rows=study.rows,
            units=study.design.units,
            rows_dropped=study.rows_dropped,
            effect=effect,
            roles=tables.roles_table(study, found),
            comparisons=tables.comparisons_table(study, found.split if found else frozenset()),
            curved=found is not None and found.curvature is not None,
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
        if using == "terms":
            raise InputError("The paper's method has no fixed terms to use.")
        return Response(self.learned_problem(), None)

    def judge(self, estimator: str, using: Using) -> Effect:
        estimate = self.estimate(estimator, using)
        return verdict.unchecked(self.learned_problem(), estimate, self.study.schema)


class Checked(Analysis):
    """Cross-fitted instruments on the leading split, and a verdict on them."""

    found: Identification

    def __init__(self, study: Study, found: Identification, learned: Learned, seed: int) -> None:
        super().__init__(study, learned, seed)
        self.found = found
        self._assessments: dict[Using, verdict.Assessment] = {}

    def learned_problem(self) -> Problem:
        return self.instruments.problem("z")

    def response(self, using: Using) -> Response:
        return self.assessment(using).response

    def judge(self, estimator: str, using: Using) -> Effect:
        if not self.found.split:
            return verdict.no_instrument(self.found.roles)
        return self.assessment(using).effect(self.estimate(estimator, using))

    def afresh(self) -> "Checked":
        found = identify(self.study)
        # Networks that were trained on another split would let its controls into Z.
        same = found.split == self.found.split
        learned = self.learned if same else Learned.nothing(self.study.rows)
        return Checked(self.study, found, learned, self.seed)

    @cached_property
    def instruments(self) -> Instruments:
        """The instruments of the leading split."""
        if not self.found.split:
            raise self.effect().missing()
        regressors = Regressors.of(self.study, self.found.terms, self.found.split)
        return Instruments(self.study, regressors, self.learned, self.seed)

    def assessment(self, using: Using) -> verdict.Assessment:
        """The evidence about the leading split, with these instruments."""
        if using not in self._assessments:
            self._assessments[using] = verdict.Assessment(self.found, self.instruments, using)
        return self._assessments[using]
