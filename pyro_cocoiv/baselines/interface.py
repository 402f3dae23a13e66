"""What the rival methods share: a table goes in, and instruments and controls come out."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import pandas as pd

from pyro_cocoiv.data.arguments import Names
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.data.schema import require_columns
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.registry import CURVES, solve
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.verdict import unchecked
from pyro_cocoiv.moments.specification import Specification
from pyro_cocoiv.regression.intervals import LEVEL
from pyro_cocoiv.regression.linalg import Array, independent_columns, standardized
from pyro_cocoiv.settings import require_seed, require_valid


class Encoder(Protocol):
    """What a method learns."""

    def __call__(self, d: Array, x: Array | None) -> tuple[Array, Array]:
        """Instruments and controls (rows, any). ``x`` is given only to a method that reads it."""


@dataclass(frozen=True, kw_only=True)
class Baseline(ABC):
    """A rival method with its settings. The defaults are those of its authors.

    Attributes
    ----------
    seed
        Fixes every draw, in the method and in the estimators.
    standardize
        Whether the method sees standardised columns, or the user's own units.
    """

    name: ClassVar[str]
    binary_only: ClassVar[bool] = False
    reads_treatment: ClassVar[bool] = False

    seed: int = 0
    standardize: bool = True

    def __post_init__(self) -> None:
        require_seed(self.seed)
        require_valid(self)

    def fit(
        self, frame: Table, treatment: Hashable, outcome: Hashable, *, covariates: Names = None
    ) -> "BaselineFit":
        """Learn instruments from a table. The arguments are those of :meth:`CoCoIV.fit`."""
        study = prepare(frame, treatment, outcome, covariates, standardize=self.standardize)
        if self.binary_only and study.schema.treatment.kind != "binary":
            raise InputError(
                f"{self.name} needs a binary treatment, and {treatment!r} is continuous."
            )
        return BaselineFit(self, study, self.learn(study))

    @abstractmethod
    def learn(self, study: Study) -> Encoder:
        """The method itself."""


class BaselineFit:
    """The result of :meth:`Baseline.fit`."""

    def __init__(self, method: Baseline, study: Study, representation: Encoder) -> None:
        self.method, self.study, self.representation = method, study, representation
        z, controls = representation(study.d, study.x if method.reads_treatment else None)
        self._columns = z, controls
        self._slopes = np.linalg.lstsq(controls - controls.mean(axis=0), z, rcond=None)[0]
        # Other libraries refuse columns that the earlier ones span.
        self._kept = independent_columns(standardized(z - controls @ self._slopes))

    def instruments(self, frame: Table) -> pd.DataFrame:
        """Instruments on the frame's index. What the controls explain of them is taken out."""
        frame = self.study.schema.cleaned(frame)
        z, controls = self._represent(frame)
        partialled = pd.DataFrame(z - controls @ self._slopes, frame.index)
        return partialled[self._kept].add_prefix("z")

    def controls(self, frame: Table) -> pd.DataFrame:
        """The controls that go with the instruments. A method without any gives no columns."""
        frame = self.study.schema.cleaned(frame)
        return pd.DataFrame(self._represent(frame)[1], frame.index).add_prefix("control")

    def effect(self, estimator: str = "2sls") -> Effect:
        """The effect on the fit's rows, with an intercept. It is right only if the method is."""
        specification = Specification.on_trust(self.study, *self._columns)
        estimate, _ = solve(
            estimator, specification.response, specification.stage, self.method.seed
        )
        reason = f"{self.method.name} does not check which columns are instruments."
        return unchecked(
            specification, *specification.tested(estimate, estimator in CURVES), reason, LEVEL
        )

    def __repr__(self) -> str:
        schema, name = self.study.schema, self.method.name
        return f"<{name} fit of {schema.outcome.name!r} on {schema.treatment.name!r}>"

    def _represent(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        schema, x = self.study.schema, None
        if self.method.reads_treatment:
            require_columns(frame, [schema.treatment.name])
            x = schema.treatment.encode(frame[schema.treatment.name])[:, 0]
        return self.representation(schema.encode(frame), x)
