"""Several fits or estimators side by side."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from pyro_cocoiv.api.answer import Answer
from pyro_cocoiv.data.arguments import as_names
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.comparisons import adjusted_ols
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.findings import TEXTBOOK
from pyro_cocoiv.regression.intervals import LEVEL, require_level, scaled
from pyro_cocoiv.reporting.formats import Printable
from pyro_cocoiv.support.numerals import percent

_TITLES = {
    "default": "CoCoIV",
    "ols": "OLS",
    "linear": "Textbook 2SLS",
    "2sls": "2SLS",
    "gmm": "GMM",
    "dml": "DML",
    "ortho": "OrthoIV",
    "poly2sls": "Poly2SLS",
    "kernel_iv": "Kernel IV",
    "liml": "LIML",
    "ujive": "UJIVE",
}


def side_by_side(
    fits: Answer | Sequence[Answer] | Mapping[Hashable, Answer],
    estimators: Iterable[str] | None = None,
    *,
    level: float = LEVEL,
) -> Printable:
    """A table with a column for each fit, treatment and estimator, for LaTeX, Markdown or CSV.

    Parameters
    ----------
    fits
        A fit or a screening, a list of them, or a mapping from column titles to them.
    estimators
        Any of ``"ols"``, ``"linear"``, ``"default"`` and the estimators' names. One fit gets
        the first three, and several get the default alone.

    Examples
    --------
    >>> print(side_by_side({"All": fit, "Women": other}, ["ols", "default"]).to_latex())
    """
    level, named = require_level(level), _named(fits)
    wanted = _usual(fits) if estimators is None else list(map(str, as_names(estimators)))
    if not wanted or not set(wanted) <= _TITLES.keys():
        raise InputError(f"estimators must be among {', '.join(_TITLES)}, not {wanted!r}.")
    columns, titles = [], []
    for name, fit in named:
        for findings, estimator in product(fit.findings.by_treatment, wanted):
            treatment = findings.question.schema.treatment.name
            columns.append(_column(fit._about(treatment), estimator, level))
            title = _TITLES[estimator] if len(wanted) > 1 or not name else ""
            parts = name, str(treatment) if fit.findings.others else "", title
            titles.append(": ".join(filter(None, parts)))
    table = pd.DataFrame(columns, titles, dtype=object).T
    return Printable(table.dropna(how="all"))


def _usual(fits: Any) -> list[str]:
    if not isinstance(fits, Answer):
        return ["default"]
    return ["ols", *["linear"] * (TEXTBOOK in fits.comparisons.index), "default"]


def _named(fits: Any) -> list[tuple[str, Answer]]:
    if isinstance(fits, Answer):
        return [("", fits)]
    if not isinstance(fits, Mapping):
        fits = {
            f"({k})": fit for k, fit in enumerate(fits if isinstance(fits, Iterable) else (), 1)
        }
    if not fits or not all(isinstance(fit, Answer) for fit in fits.values()):
        raise InputError("fits must be a fit, a list of fits, or a mapping from titles to fits.")
    return [(str(name), fit) for name, fit in fits.items()]


def _column(fit: Answer, estimator: str, level: float) -> dict[str, Any]:
    findings = fit.findings
    schema, grouping = findings.question.schema, findings.question.grouping
    rows, units, several = findings.rows, min(findings.units), len(schema.treatments) > 1
    if estimator == "linear":
        design = fit.estimation.study.complete_rows().design
        rows, units = design.rows, design.units
    effect = _effect(fit, estimator, level)
    given, hausman = effect.conditional_interval, findings.endogeneity
    tests = effect.overidentification, hausman if estimator == "linear" else None
    doubted = effect.doubted
    return {
        "Outcome": str(schema.outcome.name),
        "Treatment": str(schema.treatment.name),
        "Verdict": None if estimator == "ols" else effect.verdict.replace("_", " "),
        "Estimate": effect.estimate,
        "Standard error": None if doubted else effect.std_error,
        f"{percent(level)} interval": effect.confidence_set,
        "p-value": effect.p_value,
        "Standard error, given the instruments": effect.std_error if doubted else None,
        "Interval, given the instruments": (given,) if doubted else None,
        "p-value, given the instruments": effect.conditional_p_value if doubted else None,
        "Instruments": listed(effect.instruments) or None,
        "First-stage F": None if several else effect.first_stage_f,
        "Conditional F": effect.first_stage_f if several else None,
        "Combined F": effect.pooled_f,
        "p-value, instruments agree": tests[0] and tests[0].p_value,
        "p-value, OLS and 2SLS agree": tests[1] and tests[1].p_value,
        "Outcome model": findings.outcome_model if estimator == "default" else None,
        "Fixed effects": listed(grouping.absorb) or None,
        "Weights": None if grouping.weights is None else str(grouping.weights),
        "Clustered by": listed(grouping.clustered_by) or None,
        "Clusters": units if grouping.clustered_by else None,
        "Rows": rows,
    }


def _effect(fit: Answer, estimator: str, level: float) -> Effect:
    if estimator == "linear":
        return fit.effect(using="linear", level=level)
    if estimator != "ols":
        return fit.effect(None if estimator == "default" else estimator, level=level)
    study = fit.estimation.specifications.study
    ols, unit = adjusted_ols(study, fit.effect()), study.schema.effect_unit
    value, interval = ols.value * unit, scaled(ols.interval(level), unit)
    effect = Effect("unchecked", "", value, interval, (interval,))
    return replace(effect, std_error=ols.std_error * unit, p_value=ols.p_value)
