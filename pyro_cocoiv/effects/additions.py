"""From the stated model to the default, one addition at a time, and how far each moves it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.effects.instruments import Instruments
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.regression.linalg import Array, standardized, whitener
from pyro_cocoiv.roles.identification import Identification
from pyro_cocoiv.roles.selection import SMOOTH_DEGREE
from pyro_cocoiv.roles.terms import Linear, Polynomial, Powers, Term, Transform, evaluate

Step = tuple[str, str, float]


def additions_table(
    found: Identification,
    instruments: Instruments,
    textbook: Estimate | None,
    last: Mapping[str, float],
) -> pd.DataFrame:
    """Each addition's shift, given those before it. Together they make up the whole gap.

    ``last`` has the estimate after each step that follows 2SLS.
    """
    schema = instruments.study.schema
    steps = [(*names, slope * schema.effect_unit) for *names, slope in _steps(found, instruments)]
    steps += [("method", *step) for step in last.items()]
    table = pd.DataFrame(steps, columns=["kind", "term", "estimate"])
    start = table["estimate"][0] if textbook is None else textbook.value
    table["shift"] = np.diff(table.pop("estimate"), prepend=start)
    if not len(schema.gaps(schema.positions)):
        table = table.drop(index=0).reset_index(drop=True)
    gap, allowed = table["shift"].sum(), np.inf if textbook is None else textbook.std_error
    # The largest shifts towards the default, until under half a standard error is left.
    towards = (table["shift"] * np.sign(gap)).sort_values(ascending=False)
    left = abs(gap) - towards.cumsum().shift(fill_value=0.0)
    return table.assign(responsible=(left > allowed / 2) & (towards > 0) & (abs(gap) > allowed))


def _steps(found: Identification, instruments: Instruments) -> Iterator[Step]:
    study, plan = instruments.study, instruments.plan
    d, schema, fixed = study.d, study.schema, plan.fixed
    linear = d[:, schema.values(found.split)], d[:, fixed.linear_controls]
    stated = Problem(study.y, study.x, *linear, study.design)
    yield "method", "rows with a filled-in covariate", stated.slope

    plain = [term for term in fixed.instruments if term.plain]
    curved = [term for term in fixed.instruments if not term.plain]
    regression = _Regression(stated, [*fixed.controls, *plain, *curved], d)
    if any(len(term.columns) > 1 for term in plain):
        yield "method", "principal components of the instruments", regression.slope(plain, [])
    for count, term in enumerate(fixed.controls, 1):
        slope = regression.slope(plain, list(fixed.controls[:count]))
        yield "control", describe(term.transform, schema), slope
    for count, term in enumerate(curved, 1):
        slope = regression.slope([*plain, *curved[:count]], list(fixed.controls))
        yield "instrument", describe(term.transform, schema), slope

    pooled = instruments.problem("terms")
    if plan.compliers is not None:
        yield "method", "equal weight for all compliers", pooled.slope
    elif pooled.instruments.shape[1] < instruments.term_by_term.instruments.shape[1]:
        yield "method", "one cross-fitted index of the instruments", pooled.slope
    if not plan.z_refusal:
        for count, term in enumerate(plan.z_controls, 1):
            controls = np.hstack([pooled.controls, evaluate(plan.z_controls[:count], d)])
            slope = replace(pooled, controls=controls).slope
            yield "control", describe(term.transform, schema), slope
        yield "instrument", "the learned Z", instruments.with_z.slope


def describe(transform: Transform, schema: Schema) -> str:
    """A term in words."""
    if isinstance(transform, Polynomial):
        name = schema.names[schema.owner(transform.feature)]
        if transform.degree > SMOOTH_DEGREE:
            return f"a curve of degree {transform.degree} in {name}"
        return f"a curve in {name}" if transform.degree > 1 else f"the rank of {name}"
    if isinstance(transform, Powers):
        base = describe(transform.base, schema)
        return f"the square of {base}" if transform.degree == 2 else f"a quartic in {base}"
    if isinstance(transform, Linear):
        owners = sorted(set(map(schema.owner, transform.features)))
        if len(owners) > 1:
            return "the controls' prediction of the instrument"
        flag = transform.features[0] in schema.gaps(owners)
        return f"{'missing ' if flag else ''}{listed(schema.names[j] for j in owners)}"
    return " times ".join(describe(own, schema) for own in (transform.first, transform.second))


class _Regression:
    """2SLS with any of some terms beside the stated controls, from one pass over the rows."""

    def __init__(self, stated: Problem, terms: list[Term], d: Array) -> None:
        blocks = [stated.partial(standardized(term.transform(d))) for term in terms]
        columns = np.column_stack([stated.y, stated.x, *blocks])
        self._gram = columns.T @ columns / len(d)
        edges = np.cumsum([2, *(block.shape[1] for block in blocks)])
        self._places = {id(term): range(*edges[k : k + 2]) for k, term in enumerate(terms)}

    def slope(self, instruments: list[Term], controls: list[Term]) -> float:
        explained = self._explained([*controls, *instruments]) - self._explained(controls)
        return float(explained[0, 1] / explained[1, 1])

    def _explained(self, terms: list[Term]) -> Array:
        own = [place for term in terms for place in self._places[id(term)]]
        fitted = self._gram[:2, own] @ whitener(self._gram[np.ix_(own, own)])
        return fitted @ fitted.T
