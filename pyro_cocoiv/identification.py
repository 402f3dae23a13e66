"""Decide which columns are instruments and whether the response bends. Each needs the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.design import Design
from pyro_cocoiv.estimators.curvature import Curvature, fit_curvature, instruments_confirm
from pyro_cocoiv.roles.blocks import find_dependence
from pyro_cocoiv.roles.posterior import RolePosterior, infer_roles
from pyro_cocoiv.roles.screening import SCREENING_ROWS, evaluate, select_terms
from pyro_cocoiv.roles.terms import Term


@dataclass(frozen=True)
class Identification:
    """The role posterior, the leading split (empty if there is no instrument) and the bend."""

    roles: RolePosterior
    split: frozenset[int]
    curvature: Curvature | None


def identify(study: Study) -> Identification:
    """Take the response as curved if the data show a bend and the instruments confirm it."""
    probe = study.thinned(SCREENING_ROWS)
    dependence = find_dependence(probe)
    terms = select_terms(study, dependence)
    curvature = _bend(probe, terms)
    if curvature is not None and probe is not study:
        curvature = _bend(study, terms)
    if curvature is not None:
        # A bend makes terms look needed that are not, so choose them again without it.
        straight_terms = select_terms(replace(study, y=curvature.straightened), dependence)
        curvature = _bend(study, straight_terms)
    if curvature is not None:
        roles = infer_roles(replace(study, y=curvature.straightened), dependence, straight_terms)
        split = _leading_split(study, roles)
        if split and instruments_confirm(curvature, Design(study, straight_terms, split).problem()):
            return Identification(roles, split, curvature)
    roles = infer_roles(study, dependence, terms)
    return Identification(roles, _leading_split(study, roles), None)


def _bend(study: Study, terms: Sequence[Term]) -> Curvature | None:
    return fit_curvature(study.x, study.y, evaluate(terms, study.d), study.sample)


def _leading_split(study: Study, roles: RolePosterior) -> frozenset[int]:
    if study.instruments:
        return study.instruments
    if roles.no_instrument > 0.5 or not roles.explanations:
        return frozenset()
    return roles.explanations[0].instruments
