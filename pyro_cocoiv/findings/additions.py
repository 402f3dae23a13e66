"""From the stated model to the default, one addition at a time, and how far each moves it."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd

from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import Contribution
from pyro_cocoiv.moments.diagnostics import effective_f
from pyro_cocoiv.moments.instruments import Instruments
from pyro_cocoiv.moments.linear import two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.response import straighten
from pyro_cocoiv.regression.linalg import Array, standardized, whitener
from pyro_cocoiv.roles.curvature import Curvature
from pyro_cocoiv.roles.selection import SMOOTH_DEGREE
from pyro_cocoiv.roles.terms import Linear, Polynomial, Powers, Split, Term, Transform, evaluate

Step = tuple[str, str, float]


def additions_table(
    estimation: Estimation, instruments: Instruments, effect: Effect
) -> pd.DataFrame:
    """Each addition's ``shift``, given those before it, on the way to the headline ``effect``.

    Together they make up the whole gap from the textbook model. The largest are ``responsible``
    if that gap is over its standard error.
    """
    study, schema, specifications = (
        estimation.study,
        estimation.study.schema,
        estimation.specifications,
    )
    unit, default, textbook = (
        schema.effect_unit,
        specifications["both"],
        specifications.get("linear"),
    )
    steps = [(*names, slope * unit) for *names, slope in _steps(study, default.split, instruments)]
    if estimation.posterior is not None:
        steps.append(("method", f"the outcome model {estimation.posterior.name}", effect.estimate))
    else:
        if default.curvature is not None:
            derivative = default.response.average_derivative().value
            steps.append(("method", "a curved response", derivative * unit))
        if study.priors.effect is not None:
            steps.append(("method", "your prior on the effect", effect.estimate))
    table = pd.DataFrame(steps, columns=["kind", "term", "estimate"])
    start, allowed = table["estimate"][0], np.inf
    if textbook is not None:
        start, allowed = (
            textbook.response.slope.value * unit,
            textbook.response.slope.std_error * unit,
        )
    table["shift"] = np.diff(table.pop("estimate"), prepend=start)
    if not len(schema.gaps(schema.positions)):
        table = table.drop(index=0).reset_index(drop=True)
    gap = table["shift"].sum()
    # The largest shifts towards the default, until under half a standard error is left.
    towards = (table["shift"] * np.sign(gap)).sort_values(ascending=False)
    left = abs(gap) - towards.cumsum().shift(fill_value=0.0)
    return table.assign(responsible=(left > allowed / 2) & (towards > 0) & (abs(gap) > allowed))


def contribution(instruments: Instruments, curvature: Curvature | None) -> Contribution:
    """What the learned Z adds to the fixed instruments, or would have added."""
    refusal, learned, strength = instruments.plan.z_refusal, instruments.learned, 0.0
    if learned is None or instruments.with_z is None:
        return Contribution(None, None, refusal)
    with suppress(InputError):  # A Z that has collapsed to a constant.
        strength = effective_f(learned)
    both, fixed = (
        two_stage_least_squares(straighten(moments, curvature)).std_error
        for moments in (instruments.with_z, instruments.fixed)
    )
    return Contribution(strength, both / fixed, refusal)


def _steps(study: Study, split: Split, instruments: Instruments) -> Iterator[Step]:
    plan = instruments.plan
    d, schema, fixed = study.d, study.schema, plan.fixed
    linear = d[:, schema.values(split)], d[:, fixed.linear_controls]
    stated = Moments.of(study.y, study.x, *linear, study.design)
    yield "method", "rows with a filled-in covariate", stated.slopes.item()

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

    pooled = instruments.fixed
    if plan.compliers is not None:
        yield "method", "equal weight for all compliers", pooled.slopes.item()
    elif pooled.instruments.shape[1] < instruments.term_by_term.instruments.shape[1]:
        yield "method", "one cross-fitted index of the instruments", pooled.slopes.item()
    if instruments.default is not pooled:
        for count, term in enumerate(plan.z_controls, 1):
            slope = pooled.with_controls(evaluate(plan.z_controls[:count], d)).slopes.item()
            yield "control", describe(term.transform, schema), slope
        yield "instrument", "the learned Z", instruments.default.slopes.item()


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
    return " times ".join(
        describe(factor, schema) for factor in (transform.first, transform.second)
    )


class _Regression:
    """2SLS with any of some terms beside the stated controls, from one pass over the rows."""

    def __init__(self, stated: Moments, terms: list[Term], d: Array) -> None:
        blocks = [stated.span.partial(standardized(term.transform(d))) for term in terms]
        columns = np.column_stack([stated.y, stated.x, *blocks])
        self._gram = columns.T @ columns / len(d)
        edges = np.cumsum([2, *(block.shape[1] for block in blocks)])
        self._places = {id(term): range(*edges[k : k + 2]) for k, term in enumerate(terms)}

    def slope(self, instruments: list[Term], controls: list[Term]) -> float:
        explained = self._explained([*controls, *instruments]) - self._explained(controls)
        return float(explained[0, 1] / explained[1, 1])

    def _explained(self, terms: list[Term]) -> Array:
        places = [place for term in terms for place in self._places[id(term)]]
        fitted = self._gram[:2, places] @ whitener(self._gram[np.ix_(places, places)])
        return fitted @ fitted.T
