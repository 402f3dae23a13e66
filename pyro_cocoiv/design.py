"""The fixed instruments and the controls that go with one split of the columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.linalg import Array
from pyro_cocoiv.roles.screening import evaluate
from pyro_cocoiv.roles.terms import Term
from pyro_cocoiv.sample import Sample

_FEW_TERMS = 3
_INDEX_FOLDS = 20
_ROWS_PER_CONTROL = 5


@dataclass(frozen=True)
class Design:
    """A term that reads any instrument is an instrument. Everything else is a control."""

    study: Study
    terms: Sequence[Term]
    split: frozenset[int]

    def instrument_terms(self, d: Array) -> Array:
        """The fixed instruments for these rows."""
        return evaluate([term for term in self.terms if term.columns & self.split], d)

    def control_terms(self, d: Array) -> Array:
        """The controls for these rows. A wide block enters whole, if the rows allow."""
        terms = [term for term in self.terms if not term.columns & self.split]
        others = set(range(len(self.study.schema.covariates))) - self.split
        features = self.study.schema.features(others)
        if len(features) * _ROWS_PER_CONTROL > self.study.rows:
            return evaluate(terms, d)
        return np.hstack([d[:, features], evaluate([t for t in terms if not t.linear], d)])

    def problem(self) -> Problem:
        """The estimation problem with the fixed terms alone."""
        study = self.study
        instruments, controls = (
            by_chunks(terms, study.d) for terms in (self.instrument_terms, self.control_terms)
        )
        return Problem(study.y, study.x, instruments, controls, study.sample)


def by_chunks(function: Callable[[Array], Array], d: Array) -> Array:
    """``function(d)``, for a function of each row, with no temporary of its full size."""
    result = np.empty((len(d), function(d[:1]).shape[1]))
    for rows in Sample(len(d)).chunks():
        result[rows] = function(d[rows])
    return result


def pooled(problem: Problem, seed: int) -> tuple[Array, Array]:
    """The fixed instruments as a few columns, and the weights that do this for new rows.

    2SLS on many terms leans towards OLS, because each row helps to predict its own treatment. So
    more than a few are pooled into one index, fitted without the row's fold.
    """
    terms, sample, x = problem.instruments, problem.sample, problem.x
    if terms.shape[1] <= _FEW_TERMS:
        return terms, np.eye(terms.shape[1])
    z, fold = problem.z, sample.folds(_INDEX_FOLDS, seed)
    # The slight ridge covers a rare category that lies wholly in one fold.
    gram, moment = np.eye(z.shape[1]) * (sample.rows + 1), z.T @ x
    index = np.empty(sample.rows)
    for own in (fold == number for number in range(_INDEX_FOLDS)):
        part = z[own]
        index[own] = part @ np.linalg.solve(gram - part.T @ part, moment - part.T @ x[own])
    weights = problem.z_weights @ moment / sample.rows
    # Put back what the controls explain, so that old and new rows are on the same footing.
    index = terms @ weights + (index - problem.moved) / sample.root
    return index[:, None], weights[:, None]
