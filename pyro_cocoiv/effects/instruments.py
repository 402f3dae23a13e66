"""The columns that go to an IV estimator, for the study's rows and for new ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.diagnostics import Moments
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.roles.regressors import Regressors, pooled

Using = Literal["both", "z", "terms"]

# Montiel Olea and Pflueger's 5% critical value for a bias of 10% of the worst case.
WEAK_F = 23.1


@dataclass(frozen=True)
class Projection:
    """Gives any rows their instruments, less what the study's regression on controls predicts."""

    regressors: Regressors
    pooling: Array
    slopes: Array
    intercept: Array
    uses_networks: bool

    def __call__(self, d: Array, learned: Learned, terms: Array | None = None) -> pd.DataFrame:
        """``terms`` replaces the pooled fixed terms, which the study's rows have out of fold."""
        terms = self.regressors.instrument_values(d) @ self.pooling if terms is None else terms
        learned = learned if self.uses_networks else Learned.nothing(len(d))
        names = [*learned.instruments, *(f"terms_{k + 1}" for k in range(terms.shape[1]))]
        controls = np.hstack([self.regressors.control_values(d), learned.controls])
        values = np.hstack([learned.instruments, terms]) - controls @ self.slopes - self.intercept
        return pd.DataFrame(values, columns=names)


class Instruments:
    """Instruments learned through Z, the instrument columns' fixed terms, and their controls."""

    def __init__(self, study: Study, regressors: Regressors, learned: Learned, seed: int) -> None:
        self.study, self.regressors, self.learned = study, regressors, learned
        fixed = regressors.problem(study)
        self._pooled, self._pooling = pooled(fixed, seed)
        self._terms, self._fixed_controls = fixed.instruments, fixed.controls.shape[1]
        self._controls = np.hstack([fixed.controls, learned.controls])

    @cached_property
    def strength(self) -> float:
        """The effective F of the fixed terms."""
        return Moments(self.problem("terms")).first_stage_f

    @property
    def weak(self) -> bool:
        """Whether the fixed terms are weak.

        The networks are then left out. With so little signal, what they seem to add may be a
        function of the controls, and a weak-instrument test needs instruments fixed in advance.
        """
        return self.strength < WEAK_F

    def problem(self, using: Using) -> Problem:
        """The estimation problem with these instruments."""
        study, from_z = self.study, self.learned.instruments.to_numpy(float)
        if using == "z" and not from_z.shape[1]:
            raise InputError("screen() trains no networks, so it has no Z. CoCoIV().fit() does.")
        parts = {"z": [from_z], "terms": [self._pooled], "both": [from_z, self._pooled]}[using]
        controls = self._controls[:, : self._fixed_controls if using == "terms" else None]
        return Problem(study.y, study.x, np.hstack(parts), controls, study.design)

    def term_by_term(self) -> Problem:
        """The problem with every fixed term as an instrument of its own."""
        return replace(self.problem("terms"), instruments=self._terms)

    @cached_property
    def projection(self) -> Projection:
        """The regression of the instruments on the controls."""
        design, fitted = self.study.design, self.problem("terms" if self.weak else "both")
        slopes = fitted.span.slopes(design.within(fitted.instruments)) / fitted.span.scale[:, None]
        intercept = design.mean(fitted.instruments) - fitted.span.center @ slopes
        return Projection(self.regressors, self._pooling, slopes, intercept, not self.weak)

    def of_rows(self, rows: Indices) -> pd.DataFrame:
        """The out-of-fold instruments of some of the study's rows."""
        learned = Learned(self.learned.instruments.iloc[rows], self.learned.controls.iloc[rows])
        return self.projection(self.study.d[rows], learned, self._pooled[rows])
