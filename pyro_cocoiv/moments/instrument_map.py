"""The default's instruments as a function of any row, for other IV libraries."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.moments.compliers import Compliers
from pyro_cocoiv.moments.instruments import Instruments
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.regressors import Regressors
from pyro_cocoiv.training.representation import Representation


@dataclass(frozen=True)
class InstrumentMap:
    """[learned columns, fixed terms · ``pooling``] − controls · ``slopes`` − ``intercept``.

    Attributes
    ----------
    names
        One for each instrument that it gives.
    regressors
        The fixed terms and the controls.
    compliers
        If given, its weights stand in place of the fixed terms.
    z_columns
        The columns of the representation that are instruments. Its controls go with them.
    """

    names: tuple[str, ...]
    regressors: Regressors
    compliers: Compliers | None
    pooling: Array
    z_columns: tuple[str, ...]
    slopes: Array
    intercept: Array

    @classmethod
    def of(cls, instruments: Instruments) -> "InstrumentMap":
        """The map that extends a study's default instruments to new rows."""
        plan, moments, pooling = instruments.plan, instruments.default, instruments.pooling
        regressors, z = (plan.fixed, ()) if plan.z_refusal else (plan.with_z, plan.z_columns)
        names = (*z, *(f"terms_{k + 1}" for k in range(pooling.shape[1])))
        slopes, intercept = moments.span.regression(moments.instruments)
        return cls(names, regressors, plan.compliers, pooling, z, slopes, intercept)

    def anonymized(self, d: Array) -> "InstrumentMap":
        """Nearly the same map, holding no value of the rows ``d`` that it was fitted to."""
        return replace(self, regressors=self.regressors.changed(lambda term: term.pooled(d)))

    def __call__(
        self, d: Array, representation: Representation, demeaned: Callable[[Array], Array]
    ) -> Array:
        """The instruments (rows, names) of encoded rows. ``demeaned`` removes any fixed effects."""
        controls = self.regressors.control_values(d)
        if self.compliers is None:
            values = self.regressors.instrument_values(d) @ self.pooling
        else:
            values = self.compliers(d, controls, demeaned)
        if self.z_columns:
            values = np.hstack([representation.instruments[list(self.z_columns)], values])
            controls = np.hstack([controls, representation.controls])
        return demeaned(values - controls @ self.slopes - self.intercept)
