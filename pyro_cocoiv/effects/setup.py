"""The two ways to put one split to the estimators: the default's, and the stated model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyro_cocoiv.data.limits import MIN_CLUSTERS, MIN_ROWS
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects.compliers import binary_feature
from pyro_cocoiv.effects.controls import depends_on_controls
from pyro_cocoiv.effects.instruments import Instruments
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.confidence import Confidence
from pyro_cocoiv.estimators.curvature import Curvature
from pyro_cocoiv.estimators.diagnostics import ChiSquaredTest, Moments
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.estimators.response import straighten
from pyro_cocoiv.regression.absorbing import singletons
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.roles.identification import Identification
from pyro_cocoiv.roles.regressors import pooled
from pyro_cocoiv.roles.terms import Split, evaluate


@dataclass(frozen=True)
class Setup:
    """The fixed instruments of a split, ready for every test.

    Attributes
    ----------
    study
        The rows in use.
    columns
        Each instrument column's own instruments, for comparing the columns with each other.
    """

    study: Study
    confidence: Confidence
    curvature: Curvature | None
    columns: list[tuple[Split, Array]]
    estimand: str

    @cached_property
    def overidentification(self) -> ChiSquaredTest | None:
        """Hansen's J between the instrument columns or, if there is only one, its levels."""
        first, *others = frozenset().union(*(columns for columns, _ in self.columns))
        if not others and self.study.schema.covariates[first].kind != "categorical":
            return None
        values = np.hstack([own for _, own in self.columns])
        return Moments(self.confidence.terms.with_instruments(values)).overidentification()

    @classmethod
    def default(cls, found: Identification, instruments: Instruments, seed: int) -> "Setup":
        """With all that the plan adds."""
        study, plan = instruments.study, instruments.plan
        bend = found.curvature if plan.bends else None
        terms = straighten(instruments.term_by_term, bend)
        confidence = Confidence(
            terms, terms.with_instruments(instruments.problem("terms").instruments)
        )
        owners = [term.columns for term in plan.fixed.instruments if term.linear]
        columns = []
        for owner in owners:
            values = evaluate([t for t in plan.fixed.instruments if t.columns == owner], study.d)
            if len(owners) > 1 and len(owner) == 1 and values.shape[1] > 1:
                # Levels and curves of one column may well move people with different effects.
                values = pooled(terms.with_instruments(values), seed, few=1)[0]
            columns.append((owner, values))
        estimand = _estimand(study, found.split, terms, plan.compliers is not None)
        return cls(study, confidence, bend, columns, estimand)

    @classmethod
    def textbook(cls, study: Study, split: Split) -> "Setup":
        """The split's columns and linear controls, on the rows that have them all."""
        study, schema = complete_rows(study), study.schema
        instruments, controls = (
            study.d[:, schema.values(s)] for s in (split, schema.positions - split)
        )
        problem = Problem(study.y, study.x, instruments, controls, study.design)
        columns = [(frozenset([j]), study.d[:, schema.values([j])]) for j in sorted(split)]
        estimand = _estimand(study, split, problem, False)
        return cls(study, Confidence(problem, problem), None, columns, estimand)


def complete_positions(study: Study) -> Indices:
    """Where the rows with no gap are, but for any that are then alone in an absorbed group."""
    schema, absorbed = study.schema, study.design.absorbed
    rows = np.flatnonzero(~study.d[:, schema.gaps(schema.positions)].any(axis=1))
    if absorbed is None or len(rows) == study.rows:
        return rows
    return rows[~singletons(absorbed[rows])]


def complete_rows(study: Study) -> Study:
    """The study of those rows, if there are enough."""
    schema, rows = study.schema, complete_positions(study)
    if len(rows) == study.rows:
        return study
    if (
        len(rows) < max(MIN_ROWS, 2 * schema.width)
        or study.design.subset(rows).units < MIN_CLUSTERS
    ):
        gappy = [column.name for column in schema.covariates if column.has_gaps]
        raise InputError(
            f"The linear model needs complete rows, and gaps in {listed(gappy)} leave {len(rows)}."
        )
    return study.subset(rows)


def _estimand(study: Study, split: Split, problem: Problem, weighted: bool) -> str:
    x = study.schema.treatment
    if binary_feature(study, split) is None:
        return f"a weighted average of the effects on those whose {x.name} the instruments move"
    compliers = f"compliers, whose {x.name} is moved by {study.names(split)[0]}"
    weights = ["how far it moves them"] * (x.kind != "binary")
    if not weighted and depends_on_controls(problem):
        weights.append("how uncertain their controls leave the instrument")
    text = f"the average effect on {compliers}"
    return f"{text}, weighted by {' and '.join(weights)}" if weights else text
