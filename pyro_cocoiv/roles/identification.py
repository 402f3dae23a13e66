"""Decide which columns are instruments and whether the response bends. Each needs the other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.estimators.curvature import Curvature, fit_curvature, instruments_confirm
from pyro_cocoiv.roles.blocks import Dependence, find_dependence
from pyro_cocoiv.roles.gaps import unfillable
from pyro_cocoiv.roles.posterior import Draws, RoleModel
from pyro_cocoiv.roles.reading import Reading, read, sample_roles
from pyro_cocoiv.roles.reduced_form import reduced_form
from pyro_cocoiv.roles.regressors import Regressors
from pyro_cocoiv.roles.selection import SCREENING_ROWS, select_terms
from pyro_cocoiv.roles.terms import Term, evaluate
from pyro_cocoiv.unmixing.search import Unmixing


@dataclass(frozen=True)
class Identification:
    """The terms, the role posterior, the leading split (empty if there is none) and the bend.

    With an ``unmixing`` they are all about its latents, and not about the table's columns.
    """

    terms: tuple[Term, ...]
    roles: Reading
    split: frozenset[int]
    curvature: Curvature | None
    unmixing: Unmixing | None = None


def identify_on_safe_rows(prepare: Callable[..., Study]) -> tuple[Study, Identification]:
    """Prepare and identify, again and again until no filled-in gap can undo the instruments."""
    study = prepare()
    found, split = None, study.instruments or study.candidates
    while True:
        if names := unfillable(study, split):
            study, found = prepare(complete=[*study.complete, *names]), None
            split = study.instruments
        elif found is None:
            found = identify(study)
            split = found.split
        else:
            return study, found


def identify(study: Study) -> Identification:
    """Take the response as curved if the data show a bend and the instruments confirm it."""
    probe = study.thinned(SCREENING_ROWS)
    dependence = find_dependence(probe)
    terms = select_terms(study, dependence)
    curvature = fit_bend(probe, terms)
    if curvature is not None and probe is not study:
        curvature = fit_bend(study, terms)
    if curvature is not None:
        # A bend makes terms look needed that are not, so choose them again without it.
        straight_terms = select_terms(replace(study, y=curvature.straightened), dependence)
        curvature = fit_bend(study, straight_terms)
    if curvature is not None:
        roles = infer_roles(replace(study, y=curvature.straightened), dependence, straight_terms)
        split = leading_split(study, roles)
        regressors = Regressors.of(study, straight_terms, split)
        if split and instruments_confirm(curvature, regressors.problem(study)):
            return Identification(tuple(straight_terms), roles, split, curvature)
    roles = infer_roles(study, dependence, terms)
    return Identification(tuple(terms), roles, leading_split(study, roles), None)


def infer_roles(study: Study, dependence: Dependence, terms: Sequence[Term]) -> Reading:
    """The posterior's verdict, for an outcome that is linear in the treatment."""
    return read(RoleModel(reduced_form(study, terms), dependence, study))


def draw_roles(study: Study, found: Identification) -> Draws:
    """Draws from the posterior that ``found`` was read from."""
    straight = study if found.curvature is None else replace(study, y=found.curvature.straightened)
    if found.unmixing is None:
        dependence = find_dependence(study.thinned(SCREENING_ROWS))
    else:
        dependence = Dependence.independent(found.unmixing.candidates)
    return sample_roles(RoleModel(reduced_form(straight, found.terms), dependence, study))


def fit_bend(study: Study, terms: Sequence[Term]) -> Curvature | None:
    """The response's bend given these terms, or None if a line does as well."""
    return fit_curvature(study.x, study.y, evaluate(terms, study.d), study.design)


def leading_split(study: Study, roles: Reading) -> frozenset[int]:
    """The declared instruments, or else those of the likeliest explanation."""
    if study.instruments:
        return study.instruments
    if not roles.explanations:
        return frozenset()
    return roles.explanations[0].instruments
