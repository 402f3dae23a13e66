"""The columns that go to an IV estimator, for the study's rows and for new ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects.compliers import Compliers
from pyro_cocoiv.effects.plan import Plan
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.regressors import Regressors, pooled
from pyro_cocoiv.roles.terms import evaluate

Using = Literal["both", "z", "terms", "linear"]


def require_using(using: Using) -> Using:
    """Refuse a name that is no choice of instruments."""
    if using not in get_args(Using):
        raise InputError(f"using must be one of {get_args(Using)}, not {using!r}.")
    return using


@dataclass(frozen=True)
class Projection:
    """Gives any rows their instruments, less what the study's regression on controls predicts."""

    regressors: Regressors
    compliers: Compliers | None
    pooling: Array
    z_columns: tuple[str, ...]
    slopes: Array
    intercept: Array

    @property
    def names(self) -> list[str]:
        """The instruments' names."""
        return [*self.z_columns, *(f"terms_{k + 1}" for k in range(self.pooling.shape[1]))]

    def __call__(self, d: Array, learned: Learned, demeaned: Callable[[Array], Array]) -> Array:
        """``demeaned`` removes these rows' fixed effects, if there are any."""
        controls = self.regressors.control_values(d)
        if self.compliers is None:
            values = self.regressors.instrument_values(d) @ self.pooling
        else:
            values = self.compliers(d, controls, demeaned)
        if self.z_columns:
            values = np.hstack([learned.instruments[list(self.z_columns)], values])
            controls = np.hstack([controls, learned.controls])
        return demeaned(values - controls @ self.slopes - self.intercept)


class Instruments:
    """A plan, evaluated on the study's rows."""

    def __init__(self, study: Study, plan: Plan, learned: Learned, seed: int) -> None:
        self.study, self.plan, self.learned = study, plan, learned
        terms = plan.fixed.problem(study)
        if plan.compliers is not None:
            weighted = plan.compliers(study.d, terms.controls, study.design.demeaned)
            terms = terms.with_instruments(weighted)
        index, self._pooling = pooled(terms, seed)
        # One for tests, with every term on its own, and one for estimators.
        self.term_by_term, self._fixed = terms, terms.with_instruments(index)

    def problem(self, using: Using) -> Problem:
        """The estimation problem with the fixed ``"terms"``, with ``"z"``, or the default."""
        if using == "terms" or (using == "both" and self.plan.z_refusal):
            return self._fixed
        if not self.plan.z_columns:
            raise InputError(
                "There is no Z: screen() trains no networks, and nor does a fit with very few "
                "rows or clusters."
            )
        if using == "both":
            return self.with_z
        return self.with_z.with_instruments(self.with_z.instruments[:, : len(self.plan.z_columns)])

    @cached_property
    def with_z(self) -> Problem:
        """The learned instruments beside the fixed ones, whether or not the default uses them."""
        fixed, learned = self._fixed, self.learned
        instruments = np.hstack([learned.instruments[list(self.plan.z_columns)], fixed.instruments])
        controls = [fixed.controls, evaluate(self.plan.z_controls, self.study.d), learned.controls]
        return replace(fixed, instruments=instruments, controls=np.hstack(controls))

    @cached_property
    def projection(self) -> Projection:
        """The default's instruments as a function of a row."""
        plan, problem = self.plan, self.problem("both")
        regressors, z = (plan.fixed, ()) if plan.z_refusal else (plan.with_z, plan.z_columns)
        slopes, intercept = problem.regression(problem.instruments)
        return Projection(regressors, plan.compliers, self._pooling, z, slopes, intercept)

    @cached_property
    def net_of_controls(self) -> Array:
        """What :attr:`projection` stands for, for the study's own rows, and out of fold."""
        problem = self.problem("both")
        return problem.partial(problem.instruments) / problem.design.root[:, None]
