"""The default method: some of the columns are instruments, and the rest are controls."""

from dataclasses import replace

from pyro_cocoiv.data.preparation import Preparer
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.additions import additions_table, contribution
from pyro_cocoiv.findings.estimation import Estimation, Method
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.moments.diagnostics import endogeneity
from pyro_cocoiv.moments.instrument_map import InstrumentMap
from pyro_cocoiv.moments.instruments import Instruments
from pyro_cocoiv.moments.plan import Plan, make_plan, plan_for_varying_effects
from pyro_cocoiv.moments.specification import Specification, Specifications, Using
from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.roles.curvature import Curvature
from pyro_cocoiv.roles.identification import Roles, identify_on_safe_rows
from pyro_cocoiv.roles.unmixing.search import Unmixing
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.training.representation import Representation

_NO_Z = (
    "There is no Z: screen() trains no networks, and nor does a fit with very few rows or clusters."
)


class ColumnSplit(Method):
    """Z reads the instrument columns and C the rest. Both are cross-fitted."""

    def identify(self, prepare: Preparer, unmixing: Unmixing | None = None) -> tuple[Study, Roles]:
        return identify_on_safe_rows(prepare)

    def network_spec(self, study: Study, roles: Roles, settings: Settings) -> Spec:
        return Spec.split(study.schema, settings, roles.split)

    def specify(
        self, study: Study, roles: Roles, representation: Representation, seed: int
    ) -> Specifications:
        if not roles.split:
            return Specifications.none(study, roles.posterior.reason)

        def follow(plan: Plan, bend: Curvature | None) -> tuple[Instruments, Specification]:
            instruments = Instruments.of(study, plan, representation, seed)
            return instruments, Specification.planned(study, instruments, bend, seed)

        instruments, default = follow(*make_plan(study, roles, representation, seed))
        # Additions are there to mend instruments. Where they cannot, there is no one effect for
        # them to improve on, and they would only trade the user's average for another.
        if study.instruments and default.contradicted:
            stated = follow(
                instruments.plan.stripped("the instruments contradict each other"), None
            )
            instruments, default = stated if stated[1].contradicted else (instruments, default)

        terms, learned = default.estimated_from(instruments.fixed), instruments.learned
        choices: dict[Using, Specification | str] = {"both": default, "terms": terms}
        if default.confidence.method != "Wald":
            # Such a set is made from the fixed terms, and must go with their estimate.
            choices["z"] = _NO_Z if learned is None else terms
        else:
            choices["z"] = _NO_Z if learned is None else default.estimated_from(learned)
        try:
            choices["linear"] = Specification.textbook(study, roles.split)
        except InputError as refusal:
            choices["linear"] = str(refusal)
        return Specifications(study, choices, instruments, learned)

    def annotate(self, estimation: Estimation, findings: Findings) -> Findings:
        specifications = estimation.specifications
        if specifications.instruments is None:
            return findings
        textbook = specifications.get("linear")
        return replace(
            findings,
            endogeneity=None if textbook is None else endogeneity(textbook.moments),
            additions=additions_table(estimation, specifications.instruments, findings.effect),
            learned=contribution(specifications.instruments, specifications["both"].curvature),
        )

    def instrument_map(self, estimation: Estimation) -> tuple[InstrumentMap | None, Plan | None]:
        if (instruments := estimation.specifications.instruments) is None:
            return None, None
        return InstrumentMap.of(instruments), instruments.plan

    def varying(self, estimation: Estimation) -> Specification:
        study, representation, seed = estimation.study, estimation.representation, estimation.seed
        plan = plan_for_varying_effects(study, estimation.roles, representation, seed)
        instruments = Instruments.of(study, plan, representation, seed)
        return Specification.planned(study, instruments, None, seed)
