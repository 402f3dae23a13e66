"""The stages that a method supplies, and the values that they have returned."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

from pyro_cocoiv.data.preparation import Preparer
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.findings import Findings, Slopes
from pyro_cocoiv.findings.verdict import judge
from pyro_cocoiv.moments.instrument_map import InstrumentMap
from pyro_cocoiv.moments.linear import Estimate
from pyro_cocoiv.moments.score import Test
from pyro_cocoiv.moments.specification import Specification, Specifications
from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.roles.identification import Roles
from pyro_cocoiv.roles.unmixing.search import Unmixing
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.training.representation import Representation


class Method(ABC):
    """A way from a table to an effect. Its stages stand here in the order in which they run.

    Attributes
    ----------
    outcome_model_refusal
        Why it takes no outcome model. Empty if it takes one.
    """

    outcome_model_refusal: ClassVar[str] = ""

    @abstractmethod
    def identify(self, prepare: Preparer, unmixing: Unmixing | None = None) -> tuple[Study, Roles]:
        """The usable rows, and the roles before training.

        ``unmixing`` is the map to the latents, where an earlier run has already found one.

        Raises
        ------
        InputError
            If the question is one that this method cannot take.
        """

    @abstractmethod
    def network_spec(self, study: Study, roles: Roles, settings: Settings) -> Spec:
        """The shapes of the networks, and the columns that those of Z and of C may read."""

    def revise(self, study: Study, roles: Roles, representation: Representation) -> Roles:
        """The roles, given what the networks have learned."""
        return roles

    @abstractmethod
    def specify(self, study: Study, roles: Roles, representation: Representation) -> Specifications:
        """The moment conditions, for each choice of instruments."""

    def judge(
        self,
        roles: Roles,
        specification: Specification,
        estimate: Estimate,
        score: Test,
        level: float,
    ) -> Effect:
        """The verdict on an estimate and its score, with intervals at ``level``."""
        return judge(roles, specification, estimate, score, level)

    def annotate(self, estimation: "Estimation", findings: Findings) -> Findings:
        """The findings, with the parts that only this method has."""
        return findings

    def instrument_map(self, estimation: "Estimation") -> InstrumentMap | None:
        """What gives new rows their instruments. None if Z is the instrument as it is."""
        return None

    def varying(self, estimation: "Estimation") -> Specification:
        """The specification for a model in which the effect varies with the controls."""
        return estimation.specifications["both"]


@dataclass(frozen=True)
class MomentCheck:
    """How well an outcome model meets the moment condition.

    Attributes
    ----------
    doubt, cause
        The probability that the evidence adds to its being wrong, and what that evidence is.
    estimate, std_error
        The effect, as the model defines it, at which the moment condition holds.
    unit
        The model's effect for each unit of the slope that 2SLS sees. Censoring puts it over one.
    restated
        Whether the model has replaced some of the columns, so that its condition is not 2SLS's.
    """

    doubt: float
    cause: str
    estimate: float
    std_error: float
    unit: float
    restated: bool


class Posterior(Protocol):
    """What the findings read of an outcome model's posterior, in the user's units."""

    @property
    def name(self) -> str:
        """The model, as the user would write it."""

    @property
    def estimand(self) -> str:
        """What its effect is, in words."""

    @property
    def converged(self) -> bool:
        """Whether its chains agree."""

    @property
    def failure(self) -> str:
        """Why its draws may not be the posterior's. Empty if nothing says so."""

    @property
    def moment_check(self) -> MomentCheck:
        """How well it meets the moment condition."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What a summary should say of the inference."""

    def effect(self, count: int | None = None) -> Array:
        """Draws (draws,) of the effect: all of them, or about ``count``."""

    def response(self, grid: Array, count: int) -> Array:
        """About ``count`` draws (draws, grid) of the mean outcome at each treatment."""


class ResponseModel(Protocol):
    """What the findings read of the fitted h(x, w), in the user's units.

    Its bands are at the level of the ``effect``, and hold every slope that it leaves open.
    """

    def means(self, grid: Array, groups: Indices, effect: Effect) -> Array:
        """The band (groups, grid, 3) of h at each treatment, averaged over each group's rows."""

    def shape(self, effect: Effect) -> Slopes:
        """Its slope, and what that varies with."""


@dataclass(frozen=True)
class Estimation:
    """The value of every stage before the findings. Each table is a pure function of it.

    ``posterior`` is that of the user's outcome model, if there is one, and ``surface`` is the
    fitted response. With several treatments it is about the first, and ``others`` has the same
    with each of the rest put first.
    """

    method: Method
    study: Study
    roles: Roles
    representation: Representation
    specifications: Specifications
    seed: int
    posterior: Posterior | None = None
    surface: ResponseModel | None = None
    others: tuple["Estimation", ...] = ()

    @classmethod
    def of(
        cls, method: Method, study: Study, roles: Roles, representation: Representation, seed: int
    ) -> "Estimation":
        """Run the moments stage on the values before it."""
        first, *others = (
            cls(
                method,
                rows,
                roles,
                representation,
                method.specify(rows, roles, representation),
                seed,
            )
            for rows in (study, *map(study.focused, range(1, len(study.schema.treatments))))
        )
        return replace(first, others=tuple(others))
