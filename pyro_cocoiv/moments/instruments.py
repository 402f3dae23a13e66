"""A plan's instruments and controls, evaluated on the rows that it was made for."""

from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.plan import Plan
from pyro_cocoiv.moments.pooling import fixed_moments, pooled
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.terms import evaluate
from pyro_cocoiv.training.representation import Representation


@dataclass(frozen=True)
class Instruments:
    """The moments that a plan gives, with and without the learned instruments.

    Attributes
    ----------
    term_by_term
        Every fixed term is an instrument of its own. Tests use these.
    fixed, pooling
        The same with many terms pooled into one cross-fitted index, as estimators get them, and
        the weights (terms, instruments) that pool the terms of new rows.
    with_z
        The learned instruments, followed by those of ``fixed``. None if nothing was learned.
    """

    plan: Plan
    term_by_term: Moments
    fixed: Moments
    pooling: Array
    with_z: Moments | None

    @classmethod
    def of(
        cls, study: Study, plan: Plan, representation: Representation, seed: int
    ) -> "Instruments":
        """Evaluate the plan. ``seed`` fixes the folds of a pooled index."""
        terms = fixed_moments(study, plan.fixed)
        if plan.compliers is not None:
            weighted = plan.compliers(study.d, terms.controls, study.design.demeaned)
            terms = terms.with_instruments(weighted)
        index, pooling = pooled(terms, seed)
        fixed, with_z = terms.with_instruments(index), None
        if plan.z_columns:
            z = representation.instruments[list(plan.z_columns)]
            added = np.hstack([evaluate(plan.z_controls, study.d), representation.controls])
            with_z = fixed.with_controls(added).with_instruments(np.hstack([z, index]))
        return cls(plan, terms, fixed, pooling, with_z)

    @property
    def default(self) -> Moments:
        """``with_z`` where the plan admits Z, and otherwise ``fixed``."""
        return self.fixed if self.with_z is None or self.plan.z_refusal else self.with_z

    @property
    def learned(self) -> Moments | None:
        """The learned instruments alone, however weak they are."""
        if self.with_z is None:
            return None
        return self.with_z.with_instruments(self.with_z.instruments[:, : len(self.plan.z_columns)])

    @property
    def net_of_controls(self) -> Array:
        """The default's instruments (n, any) less their regression on the controls, unweighted."""
        moments = self.default
        return moments.span.partial(moments.instruments) / moments.design.root[:, None]
