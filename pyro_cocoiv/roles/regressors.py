"""The fixed instruments and the controls that go with one split of the columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side
from pyro_cocoiv.roles.terms import Split, Term, evaluate


@dataclass(frozen=True)
class Regressors:
    """The instruments' terms, and the controls: some features as they are, and added terms."""

    instruments: tuple[Term, ...]
    controls: tuple[Term, ...]
    linear_controls: Indices

    @classmethod
    def of(cls, study: Study, terms: Sequence[Term], split: Split) -> "Regressors":
        """Sort the terms by role: one that reads any instrument is an instrument."""
        instruments = tuple(term for term in terms if term.columns & split)
        controls = tuple(term for term in terms if not (term.columns & split or term.linear))
        features = np.delete(np.arange(study.schema.width), study.schema.values(split))
        return cls(instruments, controls, features)

    def changed(self, change: Callable[[Term], Term]) -> "Regressors":
        """The same regressors with each term changed."""
        instruments, controls = (
            tuple(map(change, own)) for own in (self.instruments, self.controls)
        )
        return replace(self, instruments=instruments, controls=controls)

    def instrument_values(self, d: Array) -> Array:
        """The fixed instruments for these rows."""
        return evaluate(self.instruments, d)

    def control_values(self, d: Array) -> Array:
        """The controls for these rows."""
        return side_by_side([d[:, self.linear_controls], evaluate(self.controls, d)], len(d))

    def values(self, study: Study) -> tuple[Array, Array]:
        """The instruments and the controls of a study's rows, each (n, any)."""
        return _by_chunks(self.instrument_values, study), _by_chunks(self.control_values, study)


def _by_chunks(function: Callable[[Array], Array], study: Study) -> Array:
    """``function(d)``, for a function of each row, with no temporary of its full size."""
    result = np.empty((study.rows, function(study.d[:1]).shape[1]), order="F")
    for rows in study.design.chunks():
        result[rows] = function(study.d[rows])
    return result
