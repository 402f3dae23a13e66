"""Decide which columns are instruments and whether the response bends. Each needs the other."""

from dataclasses import dataclass

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.design import Design
from pyro_cocoiv.estimators.curvature import Curvature, fit_curvature, instruments_confirm
from pyro_cocoiv.roles.blocks import find_dependence
from pyro_cocoiv.roles.posterior import RolePosterior, infer_roles
from pyro_cocoiv.roles.screening import evaluate, select_terms


@dataclass(frozen=True)
class Identification:
    """The role posterior, the leading split (empty if there is no instrument) and the bend."""

    roles: RolePosterior
    split: frozenset[int]
    curvature: Curvature | None


def identify(study: Study) -> Identification:
    """Take the response as curved if the data show a bend and the instruments confirm it."""
    dependence = find_dependence(study)
    terms = select_terms(study, dependence, study.y)
    curvature = fit_curvature(study.x, study.y, evaluate(terms, study.d), study.sample)
    if curvature is not None:
        # A bend makes terms look needed that are not, so choose them again without it.
        straight_terms = select_terms(study, dependence, curvature.straightened)
        design = evaluate(straight_terms, study.d)
        curvature = fit_curvature(study.x, study.y, design, study.sample)
    if curvature is not None:
        roles = infer_roles(study, dependence, straight_terms, curvature.straightened)
        split = _leading_split(study, roles)
        if split and instruments_confirm(curvature, Design(study, straight_terms, split).problem()):
            return Identification(roles, split, curvature)
    roles = infer_roles(study, dependence, terms, study.y)
    return Identification(roles, _leading_split(study, roles), None)


def _leading_split(study: Study, roles: RolePosterior) -> frozenset[int]:
    if study.instruments:
        return study.instruments
    if roles.no_instrument > 0.5 or not roles.explanations:
        return frozenset()
    return roles.explanations[0].instruments
