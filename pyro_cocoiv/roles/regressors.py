"""The fixed instruments and the controls that go with one split of the columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side
from pyro_cocoiv.roles.terms import Split, Term, evaluate

FEW_TERMS = 3
_INDEX_FOLDS = 20


@dataclass(frozen=True)
class Regressors:
    """The instruments' terms, and the controls: some features as they are, and added terms."""

    instruments: tuple[Term, ...]
    controls: tuple[Term, ...]
    linear_controls: Indices

    @classmethod
    def of(cls, study: Study, terms: Sequence[Term], split: Split) -> "Regressors":
        """Sort the terms by role: one that reads any instrument is an instrument."""
        instruments = tuple(term for term in terms if term.columns & split)
        controls = tuple(term for term in terms if not (term.columns & split or term.linear))
        features = np.delete(np.arange(study.schema.width), study.schema.values(split))
        return cls(instruments, controls, features)

    def changed(self, change: Callable[[Term], Term]) -> "Regressors":
        """The same regressors with each term changed."""
        instruments, controls = (
            tuple(map(change, own)) for own in (self.instruments, self.controls)
        )
        return replace(self, instruments=instruments, controls=controls)

    def instrument_values(self, d: Array) -> Array:
        """The fixed instruments for these rows."""
        return evaluate(self.instruments, d)

    def control_values(self, d: Array) -> Array:
        """The controls for these rows."""
        return side_by_side([d[:, self.linear_controls], evaluate(self.controls, d)], len(d))

    def problem(self, study: Study) -> Problem:
        """The estimation problem with the fixed terms alone."""
        instruments, controls = (
            by_chunks(values, study) for values in (self.instrument_values, self.control_values)
        )
        return Problem(study.y, study.x, instruments, controls, study.design)


def by_chunks(function: Callable[[Array], Array], study: Study) -> Array:
    """``function(d)``, for a function of each row, with no temporary of its full size."""
    result = np.empty((study.rows, function(study.d[:1]).shape[1]), order="F")
    for rows in study.design.chunks():
        result[rows] = function(study.d[rows])
    return result


def pooled(problem: Problem, seed: int, few: int = FEW_TERMS) -> tuple[Array, Array]:
    """The fixed instruments as a few columns, and the weights that do this for new rows.

    2SLS on many terms leans towards OLS, because each row helps to predict its own treatment. So
    more than ``few`` are pooled into one index, fitted without the row's fold.
    """
    terms, design, x = problem.instruments, problem.design, problem.x
    if design.drift is not None and terms.shape[1] > 1:
        weights = _by_precision(problem)[:, None]
        return terms @ weights, weights
    if terms.shape[1] <= few:
        return terms, np.eye(terms.shape[1])
    z, fold = problem.z, design.folds(_INDEX_FOLDS, seed)
    # The slight ridge covers a rare category that lies wholly in one fold.
    gram, moment = np.eye(z.shape[1]) * (design.rows + 1), z.T @ x
    index = np.empty(design.rows)
    for own in (fold == number for number in range(_INDEX_FOLDS)):
        part = z[own]
        index[own] = part @ np.linalg.solve(gram - part.T @ part, moment - part.T @ x[own])
    weights = problem.z_weights @ moment / design.rows
    # Put back what the controls explain, so that old and new rows are on the same footing.
    index = terms @ weights + (index - problem.moved) / design.root
    return index[:, None], weights[:, None]


def _by_precision(problem: Problem) -> Array:
    """GMM's weights on estimated latents, some of whose directions are far surer than others."""
    z, slope = problem.z, problem.slope
    untreated = (problem.outcome - slope * problem.treatment)[:, None]
    covariance = problem.design.drifted(z, untreated) / len(z)
    covariance += problem.errors.var() * np.eye(len(covariance))
    weights = np.linalg.solve(covariance, z.T @ problem.x)
    return problem.z_weights @ weights / np.linalg.norm(weights)
