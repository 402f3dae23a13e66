"""The findings of the textbook model alone, for an author who wants nothing added to it."""

from dataclasses import replace

from pyro_cocoiv.findings.assembly import findings_of
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import TEXTBOOK, Findings
from pyro_cocoiv.findings.tables.leave_one_out import hinge
from pyro_cocoiv.moments.specification import Specifications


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
        study=replace(study, priors=priors, dropped={**whole.dropped, **gaps}),
        specifications=Specifications(stated.study, {"both": stated, "linear": stated}),
        posterior=None,
        surface=None,
        others=tuple(map(as_textbook, estimation.others)),
    )


def textbook_findings(stated: Estimation, usual: Findings, level: float) -> Findings:
    """The findings for the result of :func:`as_textbook`, given the fit's ``usual`` ones."""
    findings = findings_of(replace(stated, others=()), level)
    others = zip(stated.others, usual.others, strict=True)
    return replace(
        findings,
        comparisons=findings.comparisons.drop(TEXTBOOK),
        endogeneity=usual.endogeneity,
        hangs_on=hinge(stated.study, stated.specifications["both"]),
        others=tuple(textbook_findings(*each, level) for each in others),
        textbook=True,
    )
