"""The fixed instruments and the controls that go with one split of the columns."""

from collections.abc import Sequence
from dataclasses import dataclass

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

    def values(self, study: Study) -> tuple[Array, Array]:
        """The instruments and the controls of a study's rows, each (n, any)."""
        added = evaluate(self.controls, study.d)
        controls = side_by_side([study.d[:, self.linear_controls], added], study.rows)
        return evaluate(self.instruments, study.d), controls
