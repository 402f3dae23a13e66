"""Decide which columns are instruments and how the response curves. Each needs the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from pyro_cocoiv.data.limits import MIN_ROWS
from pyro_cocoiv.data.preparation import Preparer
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.roles.blocks import Dependence, find_dependence
from pyro_cocoiv.roles.gaps import unfillable
from pyro_cocoiv.roles.model import RoleModel
from pyro_cocoiv.roles.nonlinearity import Nonlinearity, nonlinearity
from pyro_cocoiv.roles.reading import Reading, read
from pyro_cocoiv.roles.reduced_form import reduced_form
from pyro_cocoiv.roles.regressors import Regressors
from pyro_cocoiv.roles.selection import SCREENING_ROWS, linear_term, select_terms
from pyro_cocoiv.roles.terms import Split, Term, evaluate
from pyro_cocoiv.roles.unmixing.search import Unmixing


@dataclass(frozen=True)
class Roles:
    """Which columns are instruments, and how sure that is.

    Attributes
    ----------
    terms
        The functions of the covariates that the posterior weighed.
    posterior
        Its verdict and its rival explanations.
    split
        The positions of the instruments: the declared ones, or else the likeliest. It is empty
        if there are none.
    nonlinearity
        The treatment's curve, if the evidence gives it a scale.
    unmixing
        Under ``split="latent"``, the map to the latents. Everything above is then about those,
        and not about the table's columns.
    """

    terms: tuple[Term, ...]
    posterior: Reading
    split: Split
    nonlinearity: Nonlinearity | None = None
    unmixing: Unmixing | None = None

    @classmethod
    def unchecked(cls, study: Study, reason: str) -> "Roles":
        """The roles under a method that weighs none."""
        unknown = np.full(len(study.schema.covariates), np.nan)
        posterior = Reading(unknown, "unchecked", reason, (), np.nan, (-np.inf, np.inf), None)
        return cls((), posterior, frozenset())

    @classmethod
    def declared(cls, study: Study) -> "Roles":
        """The roles as the user gave them, with no posterior over those of the other columns."""
        probability = np.full(len(study.schema.covariates), np.nan)
        probability[list(study.instruments)], probability[list(study.controls)] = 1.0, 0.0
        posterior = Reading(probability, "unconfirmed", "", (), np.nan, (-np.inf, np.inf), None)
        terms = (
            linear_term(study, j) for j in sorted(study.instruments) if j != study.schema.coded
        )
        return cls(tuple(terms), posterior, study.instruments)


def identify_on_safe_rows(prepare: Preparer) -> tuple[Study, Roles]:
    """Infer the roles, on the rows in which no filled-in gap can undo the instruments.

    Dropping rows can change the instruments, so the two steps alternate until neither moves.
    """
    study = prepare()
    roles, split = None, study.instruments or study.candidates
    while True:
        if names := unfillable(study, split):
            study, roles = prepare(complete=[*study.complete, *names]), None
            split = study.instruments
        elif roles is None:
            roles = identify(study)
            split = roles.split
        else:
            return study, roles


def identify(study: Study) -> Roles:
    """Infer the roles, for what the treatment's curve leaves of the outcome."""
    schema = study.schema
    small = study.rows < max(MIN_ROWS, 2 * schema.width)
    if study.instruments and (small or len(schema.treatments) > 1 or schema.coded is not None):
        # The posterior is about one treatment, and needs a row or two for each coefficient.
        return Roles.declared(study)
    probe = study.thinned(SCREENING_ROWS)
    dependence = find_dependence(probe)
    terms = select_terms(study, dependence)
    curve = _curve(probe, terms)
    if curve is not None and probe is not study:
        curve = _curve(study, terms)
    if curve is None:
        return infer_roles(study, dependence, terms)
    # A curve makes terms look needed that are not, so choose them again without it.
    fewer = select_terms(_straightened(study, curve), dependence)
    if (curve := _curve(study, fewer)) is None:
        return infer_roles(study, dependence, terms)
    # Declared instruments weigh the curve with no posterior, which may then be needed only once.
    under_curve = cache(partial(infer_roles, _straightened(study, curve), dependence, fewer))
    if not (split := study.instruments or under_curve().split):
        return infer_roles(study, dependence, terms)
    regressors = Regressors.of(study, fewer, split).values(study)
    curve = curve.weighed(study.x, study.y, *regressors, study.design)
    partly = curve.weight < 1
    roles = infer_roles(_straightened(study, curve), dependence, terms) if partly else under_curve()
    return replace(roles, nonlinearity=curve)


def infer_roles(study: Study, dependence: Dependence, terms: Sequence[Term]) -> Roles:
    """The roles, for an outcome that is linear in the treatment."""
    posterior = read(RoleModel(reduced_form(study, terms), dependence, study))
    likeliest = posterior.explanations[0].instruments if posterior.explanations else frozenset()
    return Roles(tuple(terms), posterior, study.instruments or likeliest)


def _curve(study: Study, terms: Sequence[Term]) -> Nonlinearity | None:
    return nonlinearity(study.x, study.y, evaluate(terms, study.d), study.design)


def _straightened(study: Study, curve: Nonlinearity) -> Study:
    return replace(study, y=study.y - curve(study.x))
