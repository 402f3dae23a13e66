"""The published method: both encoders read every column, and Z is taken on trust."""

from pyro_cocoiv.data.preparation import Preparer
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Method
from pyro_cocoiv.findings.verdict import unchecked
from pyro_cocoiv.moments.linear import Estimate
from pyro_cocoiv.moments.score import Test
from pyro_cocoiv.moments.specification import Specification, Specifications
from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.roles.identification import Roles
from pyro_cocoiv.roles.unmixing.search import Unmixing
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.training.representation import Representation

_REASON = "The published method does not check which columns are instruments."
_ONLY_Z = "The paper's method chooses no columns, so it has only Z to use."


class Paper(Method):
    """The instruments are the posterior mean of z, and the controls are the declared ones."""

    outcome_model_refusal = "The paper's method takes no outcome_model; CoCoIV() does."

    def identify(self, prepare: Preparer, unmixing: Unmixing | None = None) -> tuple[Study, Roles]:
        study = prepare()
        if study.instruments or study.candidates or study.priors.changes:
            raise InputError(
                "The paper's method takes no declared instruments, candidates or priors; "
                "CoCoIV() does."
            )
        return study, Roles.unchecked(study, _REASON)

    def network_spec(self, study: Study, roles: Roles, settings: Settings) -> Spec:
        return Spec.shared(study.schema, settings)

    def specify(self, study: Study, roles: Roles, representation: Representation) -> Specifications:
        controls = study.d[:, study.schema.features(study.controls)]
        try:
            z = Specification.on_trust(study, representation.instruments.to_numpy(), controls)
        except InputError:
            return Specifications.none(study, "The learned Z is constant, given the controls.")
        return Specifications.only_z(z, _ONLY_Z)

    def judge(
        self,
        roles: Roles,
        specification: Specification,
        estimate: Estimate,
        score: Test,
        level: float,
    ) -> Effect:
        return unchecked(specification, estimate, score, _REASON, level)
