"""From the textbook model to the default, one addition at a time, and how far each moves it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import Contribution
from pyro_cocoiv.moments.flexible import Addition, Flexible
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.specification import Specification
from pyro_cocoiv.support.numerals import number


def additions_table(estimation: Estimation, model: Flexible, effect: Effect) -> pd.DataFrame:
    """Each addition's ``shift``, given those before it, on the way to the headline ``effect``.

    Together they make up the whole gap from the textbook model. The largest are ``responsible``
    if that gap is over its standard error.
    """
    study, specifications = estimation.study, estimation.specifications
    last: list[Addition] = []
    if estimation.posterior is not None or study.priors.effect is not None:
        assert effect.estimate is not None
        posterior = estimation.posterior
        name = f"the outcome model {posterior.name}" if posterior else "your prior on the effect"
        last = [("method", name, effect.estimate / study.schema.effect_unit)]
    return _shifts(study, model, specifications["both"], specifications.get("linear"), last)


def departure(
    study: Study, model: Flexible, default: Specification, textbook: Specification | str
) -> str:
    """A sentence that names the cause, if the two estimates are over a standard error apart."""
    if isinstance(textbook, str):
        return ""
    if abs(default.slope.value + default.shift - textbook.slope.value) <= textbook.slope.std_error:
        return ""
    table = _shifts(study, model, default, textbook, ())
    blamed = table[table["responsible"]].sort_values("shift", key=abs, ascending=False)
    if blamed.empty:
        return ""
    causes = (
        f"{term} ({'+' * (shift > 0)}{number(shift, 3)})"
        for term, shift in blamed[["term", "shift"]].values
    )
    stated = number(textbook.slope.value * study.schema.effect_unit)
    return (
        f"The estimate is over a standard error from textbook 2SLS's {stated}, mainly because of "
        f"{'; '.join(causes)}."
    )


def contribution(estimation: Estimation, model: Flexible) -> Contribution:
    """What the networks add to the fixed blocks."""
    specifications = estimation.specifications
    if estimation.representation.instruments.empty:
        return Contribution(None, None, "no networks were trained")
    both, fixed, alone = specifications["both"], specifications["terms"], specifications.get("z")
    used = set(model.learned).intersection(estimation.representation.instruments)
    refusal = (
        "" if used else model.shapeless or "the evidence gives it no weight beside the columns"
    )
    ratio = both.slope.std_error / max(fixed.slope.std_error, 1e-300)
    # The indices are left-out fits, so noise that a block fits earns it nothing.
    moved, before = (np.sum(side.moments.fitted[:, 0] ** 2) for side in (both, fixed))
    return Contribution(
        first_stage_f=0.0 if alone is None else alone.first_stage_f,
        error_ratio=ratio,
        refusal=refusal,
        first_stage_share=max(0.0, float(1 - before / moved)) if used else 0.0,
        precision_share=max(0.0, 1 - ratio**2) if model.learned else 0.0,
    )


def _shifts(
    study: Study,
    model: Flexible,
    default: Specification,
    textbook: Specification | None,
    last: Sequence[Addition],
) -> pd.DataFrame:
    steps, first_stage = list[Addition](), model.stated
    moments, (mean, _) = first_stage.moments, study.direct_effects

    def slope(outcome: np.ndarray) -> float:
        return float(Moments.solve(first_stage.fitted.T @ moments.with_outcome(outcome).targets)[0])

    start = slope(study.y) if textbook is None else textbook.slope.value
    if len(study.schema.gaps(study.schema.positions)):
        steps.append(("method", "rows with a filled-in covariate", slope(study.y)))
    if mean.any():
        steps.append(("method", "your prior on the direct effect", slope(study.y - mean)))
    if default.shift:
        steps.append(("method", "a curved response", slope(moments.outcome) + default.shift))
    steps += [(kind, term, value + default.shift) for kind, term, value in model.additions]
    if steps:
        # A weak index is drawn towards the fit to all the rows, after every step.
        steps[-1] = *steps[-1][:2], default.slope.value + default.shift
    table = pd.DataFrame([*steps, *last], columns=["kind", "term", "shift"])
    unit = study.schema.effect_unit
    table["shift"] = np.diff(table["shift"].to_numpy(float), prepend=start) * unit
    gap, allowed = (
        table["shift"].sum(),
        np.inf if textbook is None else textbook.slope.std_error * unit,
    )
    # The largest shifts towards the default, until under half a standard error is left.
    towards = (table["shift"] * np.sign(gap)).sort_values(ascending=False)
    left = abs(gap) - towards.cumsum().shift(fill_value=0.0)
    return table.assign(responsible=(left > allowed / 2) & (towards > 0) & (abs(gap) > allowed))
