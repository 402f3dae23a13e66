"""Several fits or estimators side by side, as a journal prints them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pyro_cocoiv.api.answer import Answer
from pyro_cocoiv.api.results_column import ResultsColumn, instrument_coefficients
from pyro_cocoiv.data.arguments import Names, as_names
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.findings import TEXTBOOK
from pyro_cocoiv.regression.intervals import LEVEL, require_level
from pyro_cocoiv.reporting.formats import Printable, RowStyle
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
_GIVEN = ", given the instruments"

# Its label in the frame, how it is printed, and its value in each column.
_Row = tuple[str, RowStyle, list[Any]]


def side_by_side(
    fits: Answer | Sequence[Answer] | Mapping[Hashable, Answer],
    estimators: Iterable[str] | None = None,
    *,
    coefficients: bool | Names = False,
    level: float = LEVEL,
) -> Printable:
    """A table with a column for each fit, treatment and estimator, for LaTeX, Markdown or CSV.

    It has the effect, the first stage, and the controls and fixed effects of each column.
    Standard errors are in brackets beneath their estimates.

    Parameters
    ----------
    fits
        A fit or a screening, a list of them, or a mapping from column titles to them.
    estimators
        Any of ``"ols"``, ``"linear"``, ``"default"`` and the estimators' names. One fit gets
        the first three, and several get the default alone.
    coefficients
        True for every control's coefficient, or some controls' names. Only ``"ols"`` and
        ``"linear"`` have them, since the others let the controls curve.

    Examples
    --------
    >>> print(side_by_side({"All": fit, "Women": other}, ["ols", "linear"]).to_latex())
    """
    level, named = require_level(level), _named(fits)
    shown = _controls(coefficients, [fit for _, fit in named])
    wanted = _usual(fits, bool(shown)) if estimators is None else [*map(str, as_names(estimators))]
    if not wanted or not set(wanted) <= _TITLES.keys():
        raise InputError(f"estimators must be among {', '.join(_TITLES)}, not {wanted!r}.")
    if shown and {"ols", "linear"}.isdisjoint(wanted):
        raise InputError('Only the estimators "ols" and "linear" have coefficients for controls.')
    columns, titles = [], []
    for name, fit in named:
        for findings in fit.findings.by_treatment:
            treatment = findings.question.schema.treatment.name
            first_stage = instrument_coefficients(about := fit._about(treatment))
            for estimator in wanted:
                columns.append(ResultsColumn(about, estimator, level, first_stage))
                title = _TITLES[estimator] if len(wanted) > 1 or not name else ""
                parts = name, str(treatment) if fit.findings.others else "", title
                titles.append(": ".join(filter(None, parts)))
    panels = (
        _effects(columns, level),
        _coefficients("Controls", "Control", [own.coefficients(shown) for own in columns]),
        _first_stage(columns),
        _specification(columns),
    )
    rows = [row for panel in panels for row in _filled(panel)]
    labels, lines, values = zip(*rows, strict=True)
    return Printable(pd.DataFrame(values, labels, titles, dtype=object), lines)


def _effects(columns: Sequence[ResultsColumn], level: float) -> Iterator[_Row]:
    """A figure that takes doubted instruments as given has a row that says so."""
    effects = [column.effect for column in columns]

    def row(label: str, field: str, doubted: bool | None = None, **style: Any) -> _Row:
        values = [getattr(e, field) if doubted in (None, e.doubted) else None for e in effects]
        return label, RowStyle(style.pop("title", label), **style), values

    yield _plain("Outcome", [str(own.question.schema.outcome.name) for own in columns])
    yield _plain("Treatment", [str(own.question.schema.treatment.name) for own in columns])
    yield _plain("Verdict", [own.verdict for own in columns])
    yield row("Estimate", "estimate", group="effect")
    yield row("Standard error", "std_error", False, title="", kind="error", group="effect")
    yield row(f"{percent(level)} interval", "confidence_set", group="effect")
    yield row("p-value", "p_value", kind="chance")
    yield row(f"Standard error{_GIVEN}", "std_error", True, kind="error", group="effect")
    given = [(own.conditional_interval,) if own.doubted else None for own in effects]
    yield f"Interval{_GIVEN}", RowStyle(f"Interval{_GIVEN}", group="effect"), given
    yield row(f"p-value{_GIVEN}", "conditional_p_value", True, kind="chance")


def _coefficients(panel: str, role: str, tables: Sequence[pd.DataFrame]) -> Iterator[_Row]:
    """Each regressor of any column, with its standard error beneath it."""
    for name in dict.fromkeys(name for table in tables for name in table.index):
        label = f"{role}: {name}"
        values, errors = (
            [table[field].get(name) for table in tables] for field in ("estimate", "std_error")
        )
        yield label, RowStyle(str(name), group=label, panel=panel), values
        yield f"{label}, standard error", RowStyle("", "error", label, panel), errors


def _first_stage(columns: Sequence[ResultsColumn]) -> Iterator[_Row]:
    panel, effects = "First stage", [column.effect for column in columns]
    names = [listed(effect.instruments) or None for effect in effects]
    yield "Instruments", RowStyle("Instruments", panel=panel), names
    yield from _coefficients(panel, "Instrument", [column.first_stage for column in columns])
    several = [len(column.question.schema.treatments) > 1 for column in columns]
    for label, wanted in (("First-stage F", False), ("Conditional F", True)):
        each = zip(effects, several, strict=True)
        values = [effect.first_stage_f if own == wanted else None for effect, own in each]
        yield label, RowStyle(label, "statistic", panel=panel), values
    yield (
        "Combined F",
        RowStyle("Combined F", "statistic", panel=panel),
        [e.pooled_f for e in effects],
    )
    for label, tests in {
        "p-value, instruments agree": [effect.overidentification for effect in effects],
        "p-value, OLS and 2SLS agree": [column.endogeneity for column in columns],
    }.items():
        yield (
            label,
            RowStyle(label, "chance", panel=panel),
            [test and test.p_value for test in tests],
        )


def _specification(columns: Sequence[ResultsColumn]) -> Iterator[_Row]:
    """Controls that are in the same columns share a row."""
    groupings = [column.question.grouping for column in columns]
    sets: dict[tuple[bool, ...], list[Hashable]] = {}
    for name in dict.fromkeys(name for column in columns for name in column.controls):
        sets.setdefault(tuple(name in column.controls for column in columns), []).append(name)
    marks = {f"Controls: {listed(names)}": present for present, names in sets.items()}
    for name in dict.fromkeys(name for grouping in groupings for name in grouping.absorb):
        marks[f"Fixed effects: {name}"] = tuple(name in own.absorb for own in groupings)
    rows: dict[str, list[Any]] = {
        **{label: ["Yes" if own else "No" for own in each] for label, each in marks.items()},
        "Outcome model": [column.outcome_model for column in columns],
        "Weights": [None if own.weights is None else str(own.weights) for own in groupings],
        "Clustered by": [listed(own.clustered_by) or None for own in groupings],
        "Clusters": [column.clusters for column in columns],
        "Mean of the outcome": [column.outcome_mean for column in columns],
        "Rows": [column.rows for column in columns],
    }
    for label, values in rows.items():
        yield label, RowStyle(label, group=label, panel="Specification"), values


def _plain(label: str, values: list[Any]) -> _Row:
    return label, RowStyle(label), values


def _filled(rows: Iterable[_Row]) -> list[_Row]:
    return [row for row in rows if any(value is not None for value in row[2])]


def _controls(coefficients: bool | Names, fits: Sequence[Answer]) -> list[Hashable]:
    """The covariates whose coefficients are wanted."""
    known = list(dict.fromkeys(name for fit in fits for name in fit.findings.question.covariates))
    if isinstance(coefficients, bool):
        return known if coefficients else []
    names = list(as_names(coefficients))
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"No fit has the control {listed(unknown)}. They have {listed(known)}.")
    return names


def _usual(fits: Any, coefficients: bool) -> list[str]:
    if not isinstance(fits, Answer):
        return ["linear" if coefficients else "default"]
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
