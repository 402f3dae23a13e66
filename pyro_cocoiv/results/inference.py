"""From trained networks to an effect: one class for each method."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.design import Design
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.estimators.registry import CURVES, SLOPES
from pyro_cocoiv.estimators.response import BentSeries, Response
from pyro_cocoiv.identification import Identification
from pyro_cocoiv.linalg import Array
from pyro_cocoiv.results import verdict
from pyro_cocoiv.results.effect import Effect
from pyro_cocoiv.results.instruments import Instruments, Using
from pyro_cocoiv.training.crossfit import Networks
from pyro_cocoiv.training.sampling import posterior_z


class Curve(Protocol):
    """A fitted response."""

    def average_derivative(self) -> Estimate: ...

    def curve(self, grid: Array) -> tuple[Array, Array]: ...


class Inference(ABC):
    """What both methods do once they have instruments."""

    def __init__(self, study: Study, networks: Networks, learned: Array) -> None:
        self.study, self.networks, self.learned = study, networks, learned

    @abstractmethod
    def problem(self, using: Using) -> Problem:
        """The estimation problem, on the observed outcome."""

    @abstractmethod
    def learned_problem(self) -> Problem:
        """The problem with the instruments from Z alone, however weak they are."""

    @abstractmethod
    def response(self, using: Using) -> Response:
        """The 2SLS response."""

    @abstractmethod
    def effect(self, estimator: str, using: Using) -> Effect:
        """The verdict on one estimator's answer."""

    @abstractmethod
    def instruments(self, frame: pd.DataFrame, draws: int | None) -> pd.DataFrame:
        """See :meth:`Fit.instruments`."""

    def curve(self, estimator: str, using: Using) -> Curve:
        """One estimator's response curve. Each starts from the bend that 2SLS gets."""
        if estimator not in ("2sls", *CURVES):
            raise InputError(f"{estimator!r} fits no curve. 2sls, {' and '.join(CURVES)} do.")
        response = self.response(using)
        if estimator == "2sls":
            return response
        series = CURVES[estimator](response.problem, self.networks.seed)
        return series if response.curvature is None else BentSeries(series, response)

    def estimate(self, estimator: str, using: Using) -> Estimate:
        """One estimator's average derivative."""
        if estimator == "2sls" or estimator in CURVES:
            return self.curve(estimator, using).average_derivative()
        response = self.response(using)
        return response.with_bend(SLOPES[estimator](response.problem, self.networks.seed))


class Published(Inference):
    """The paper's method: the posterior mean of z, taken on trust."""

    def problem(self, using: Using) -> Problem:
        if using == "terms":
            raise InputError("The paper's method has no fixed terms to use.")
        study = self.study
        controls = study.d[:, study.schema.features(study.controls)]
        return Problem(study.y, study.x, self.learned, controls, study.sample)

    def learned_problem(self) -> Problem:
        return self.problem("z")

    def response(self, using: Using) -> Response:
        return Response(self.problem(using), None)

    def effect(self, estimator: str, using: Using) -> Effect:
        estimate = self.estimate(estimator, using)
        return verdict.unchecked(self.problem(using), estimate, self.study.schema)

    def instruments(self, frame: pd.DataFrame, draws: int | None) -> pd.DataFrame:
        z = posterior_z(self.networks, self.study.schema.encode(frame), draws)
        names = [f"z{number}" for number in range(z.shape[-1])]
        if draws is None:
            return pd.DataFrame(z, index=frame.index, columns=names)
        columns = pd.MultiIndex.from_product([range(draws), names], names=["draw", "coordinate"])
        return pd.DataFrame(np.hstack(list(z)), index=frame.index, columns=columns)


class WithRoles(Inference):
    """The default method: cross-fitted instruments on the leading split, and a verdict."""

    def __init__(
        self, study: Study, networks: Networks, learned: Array, found: Identification
    ) -> None:
        super().__init__(study, networks, learned)
        self.found = found
        self._assessments: dict[Using, verdict.Assessment] = {}

    def problem(self, using: Using) -> Problem:
        return self._assessment(using).problem

    def learned_problem(self) -> Problem:
        return self._instruments.problem("z")

    def response(self, using: Using) -> Response:
        return self._assessment(using).response

    def effect(self, estimator: str, using: Using) -> Effect:
        if not self.found.split:
            return verdict.no_instrument(self.found.roles)
        return self._assessment(using).effect(self.estimate(estimator, using))

    def instruments(self, frame: pd.DataFrame, draws: int | None) -> pd.DataFrame:
        if draws is not None:
            raise InputError(
                "Each fold has its own Z, so draws of it cannot be pooled; to_arviz() gives them "
                "by fold. Only CoCoIV.paper() takes draws here."
            )
        return self._instruments.table(frame)

    @cached_property
    def _instruments(self) -> Instruments:
        if not self.found.split:
            reason = verdict.no_instrument(self.found.roles).reason
            raise InputError(f"This fit found no instrument. {reason}")
        design = Design(self.study, self.found.roles.terms, self.found.split)
        return Instruments(design, self.networks, self.learned)

    def _assessment(self, using: Using) -> verdict.Assessment:
        if using not in self._assessments:
            self._assessments[using] = verdict.Assessment(self.found, self._instruments, using)
        return self._assessments[using]
