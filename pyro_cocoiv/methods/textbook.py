"""The textbook model alone, for an author who wants nothing added to it."""

from dataclasses import replace

from pyro_cocoiv.data.preparation import Preparer
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import TEXTBOOK, Findings
from pyro_cocoiv.findings.tables.leave_one_out import hinge
from pyro_cocoiv.methods.columns import ColumnSplit, stated_model
from pyro_cocoiv.moments.diagnostics import endogeneity
from pyro_cocoiv.moments.specification import Specification, Specifications, Using, require_using
from pyro_cocoiv.moments.stated import Columns
from pyro_cocoiv.roles.identification import Roles
from pyro_cocoiv.roles.unmixing.search import Unmixing
from pyro_cocoiv.training.representation import Representation

_ALONE = 'This result has the textbook model alone. For the others, leave out using="linear".'


class Textbook(ColumnSplit):
    """2SLS with the declared instruments and linear controls, on the rows that have them all."""

    def identify(self, prepare: Preparer, unmixing: Unmixing | None = None) -> tuple[Study, Roles]:
        study = prepare()
        if not study.instruments:
            raise InputError(
                'using="linear" needs instruments=. For textbook 2SLS on the instruments that the '
                'table suggests, use screen(...).summary(using="linear").'
            )
        if study.priors.effect is not None or study.priors.exclusion:
            raise InputError(
                "The textbook model takes no prior on an effect. Leave out either the prior or "
                'using="linear".'
            )
        if gappy := [column.name for column in study.schema.covariates if column.has_gaps]:
            study = prepare(complete=[*study.complete, *gappy])
        return study, Roles.declared(study)

    def specify(self, study: Study, roles: Roles, representation: Representation) -> Specifications:
        columns = Columns.of(study, roles.split)
        return _alone(stated_model(study, columns, columns.first_stage(study)))

    def annotate(self, estimation: Estimation, findings: Findings) -> Findings:
        stated = estimation.specifications["linear"]
        return replace(
            findings,
            comparisons=findings.comparisons.drop(TEXTBOOK),
            endogeneity=endogeneity(stated.moments),
            hangs_on=hinge(estimation.study, stated),
            textbook=True,
        )


def is_textbook(using: Using) -> bool:
    """Whether ``using`` asks for this model, where the only other choice is the default."""
    if require_using(using) not in ("both", "linear"):
        raise InputError(f'using must be "both" or "linear" here, not {using!r}.')
    return using == "linear"


def as_textbook(estimation: Estimation) -> Estimation:
    """The stages with 2SLS on the complete rows in the default's place, and no prior on it.

    Raises
    ------
    InputError
        If the fit has no such model.
    """
    whole, stated = estimation.study, estimation.specifications["linear"]
    study, priors = whole.complete_rows(), replace(whole.priors, effect=None, exclusion={})
    gaps = {"a covariate is missing": whole.rows - study.rows} if study is not whole else {}
    return replace(
        estimation,
        method=Textbook(),
        study=replace(study, priors=priors, dropped={**whole.dropped, **gaps}),
        specifications=_alone(stated),
        posterior=None,
        surface=None,
        others=tuple(map(as_textbook, estimation.others)),
    )


def _alone(stated: Specification) -> Specifications:
    return Specifications(
        stated.study, {"both": stated, "linear": stated, "terms": _ALONE, "z": _ALONE}
    )
