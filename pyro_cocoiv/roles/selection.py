"""Choose the terms: every column's linear one, and the nonlinear ones that the data ask for."""

from collections.abc import Sequence

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import side_by_side
from pyro_cocoiv.roles.admission import FEW_COLUMNS, Admission
from pyro_cocoiv.roles.blocks import Dependence
from pyro_cocoiv.roles.terms import Evaluator, Linear, Polynomial, Term

_COMPONENTS = 20
SMOOTH_DEGREE = 6
_PAIR_DEGREE = 3
# Shapes are chosen on at most about this many rows. Their coefficients come from all of them.
SCREENING_ROWS = 100_000


def select_terms(study: Study, dependence: Dependence) -> list[Term]:
    """Linear terms, then smooth terms, then pairs, each tested given those before."""
    d, schema, wide = study.d, study.schema, dependence.wide
    linear = [linear_term(study, j) for j in sorted(schema.positions.difference(*wide))]
    terms = [*linear, *gap_terms(study)]
    terms += [Term(b, Linear.fitted(d, schema.values(b), _COMPONENTS), True) for b in wide]

    smooth = smooth_terms(study, linear)
    # Principal components can hide one invalid column, so each also stands for selection.
    alone = [Term(b, linear_term(study, j).transform, False) for b in wide for j in b]
    probe = study.thinned(SCREENING_ROWS)
    values, targets = Evaluator(probe.d), side_by_side([probe.x, probe.y], probe.rows)
    admission = Admission(probe, values, values.joined(terms), targets)
    curved = admission.promising_columns(smooth)
    shortlist = [term for term in smooth if term.columns <= curved]
    terms += admission.admit([*shortlist, *alone], tests=len(smooth) + len(alone))
    pairs = admission.promising_pairs(pair_factors(linear, smooth))
    return terms + admission.admit(pairs, tests=len(linear) * (len(linear) - 1) // 2)


def linear_term(study: Study, column: int) -> Term:
    """A column's values, as they are."""
    return Term(frozenset([column]), Linear.fitted(study.d, study.schema.values([column])), True)


def gap_terms(study: Study) -> list[Term]:
    """The flag of each column that has missing values."""
    flags = study.schema.gaps(study.schema.positions)[:, None]
    return [Term(frozenset(), Linear.fitted(study.d, flag), True) for flag in flags]


def smooth_terms(study: Study, linear: Sequence[Term]) -> list[Term]:
    """A polynomial of the rank of each continuous column among these."""
    schema = study.schema
    return [
        Term(
            term.columns,
            Polynomial.fitted(study.d, int(schema.values([j])[0]), SMOOTH_DEGREE),
            False,
        )
        for term in linear
        for j in term.columns
        if schema.covariates[j].is_quantity
    ]


def pair_factors(linear: Sequence[Term], smooth: Sequence[Term]) -> list[Term]:
    """What each column brings to a product: a short polynomial if it has one, or else itself."""
    degree = _PAIR_DEGREE if len(linear) <= FEW_COLUMNS else 1
    short = {term.columns: term.of_degree(degree) for term in smooth}
    return [short.get(term.columns, term) for term in linear]
