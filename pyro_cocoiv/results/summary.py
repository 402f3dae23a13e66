"""A fit in words and numbers."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any

import pandas as pd

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.estimators.intervals import Interval
from pyro_cocoiv.results.effect import Effect

_WIDTH = 88
_MAX_COLUMNS_SHOWN = 25


class Summary(str):
    """The summary's text. It prints as it is, in a notebook too."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Findings:
    """Everything that a summary reports."""

    study: Study
    effect: Effect
    roles: pd.DataFrame
    ols: pd.DataFrame
    curved: bool

    def text(self) -> Summary:
        """The findings for a person to read."""
        schema, effect = self.study.schema, self.effect
        title = f"Effect of {schema.treatment.name} on {schema.outcome.name}"
        verdict = f"Verdict: {effect.verdict.replace('_', ' ')}. {effect.reason} {self._advice()}"
        sections = [
            [title, "=" * len(title), _wrapped(verdict)],
            _aligned(list(self._numbers())),
            self._rivals(),
            self._roles(),
            ["Data", *(_wrapped(note, "- ") for note in self.notes())],
            ["The answer assumes that", *(_wrapped(line, "- ") for line in self.assumptions())],
        ]
        return Summary("\n\n".join("\n".join(lines) for lines in sections if lines))

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data, with None for anything infinite or unknown."""
        return _plain(
            {
                "treatment": self.study.schema.treatment.name,
                "outcome": self.study.schema.outcome.name,
                **asdict(self.effect),
                "instrument_probability": self.roles["instrument_probability"].to_dict(),
                "role": self.roles["role"].to_dict(),
                "curved": self.curved,
                "ols": self.ols.to_dict("index"),
                "rows_used": self.study.rows,
                "rows_dropped": self.study.rows_dropped,
                "notes": list(self.notes()),
                "assumptions": list(self.assumptions()),
            }
        )

    def notes(self) -> Iterator[str]:
        """What was done to the table."""
        study, schema = self.study, self.study.schema
        clusters = "" if study.clusters is None else f" in {study.clusters.max() + 1:,} clusters"
        dropped = f"; {study.rows_dropped:,} without the treatment or outcome were dropped"
        yield f"{study.rows:,} rows{clusters} were used{dropped if study.rows_dropped else ''}."
        for column in (schema.treatment, schema.outcome):
            if column.kind == "binary":
                yield _contrast(column, "treated" if column is schema.treatment else "the event")
        if gappy := [column.name for column in schema.covariates if column.has_gaps]:
            yield f"Missing values in {listed(gappy)} were kept, and flagged by an indicator."
        for reason in dict.fromkeys(study.unused.values()):
            names = [name for name, own in study.unused.items() if own == reason]
            yield f"Not used, being {reason}: {listed(names)}."

    def assumptions(self) -> Iterator[str]:
        """What the data cannot check."""
        if self.effect.verdict == "unchecked":
            yield "the learned Z is a valid instrument. Nothing in the published objective ensures it."
        elif self.study.instruments:
            yield (
                "the declared instruments reach the outcome only through the treatment, and are "
                "unrelated to hidden causes once the other columns are held fixed."
            )
        else:
            yield "some column probably is a valid instrument."
            yield "independent columns that agree on an effect do not do so by coincidence."
        yield "every covariate was fixed before the treatment."
        yield (
            "hidden causes add to the outcome, and the effect is the same for everyone; otherwise "
            "it is an average over those whose treatment the instruments move."
        )

    def _advice(self) -> str:
        if self.effect.verdict in ("ambiguous", "no_instrument") and not self.study.instruments:
            return "If you know the role of some columns, declare them as instruments or controls."
        return ""

    def _numbers(self) -> Iterator[tuple[str, ...]]:
        effect = self.effect
        if effect.estimate is not None:
            kind = "average derivative of a curved response; " if self.curved else ""
            yield (
                "Estimate",
                f"{effect.estimate:.4g}  ({kind}standard error {effect.std_error:.2g})",
            )
            method = "  (Anderson-Rubin)" if effect.weak else ""
            yield "95% interval", " or ".join(map(_span, effect.confidence_set)) + method
            if effect.conditional_interval and effect.conditional_interval != effect.interval:
                yield "  given these instruments", _span(effect.conditional_interval)
            yield "First-stage F", f"{effect.first_stage_f:,.1f}{'  (weak)' if effect.weak else ''}"
        if test := effect.overidentification:
            yield (
                "Over-identification",
                f"J({test.dof}) = {test.statistic:.1f}, p = {test.p_value:.2g}",
            )
        if effect.breakdown:
            yield "Direct effect to reach 0", f"{effect.breakdown:.3g} per SD of the instrument"
        for name, row in self.ols.iterrows():
            yield f"OLS, {name}", f"{row['estimate']:.4g}  {_span((row['lower'], row['upper']))}"

    def _rivals(self) -> list[str]:
        rows = [
            (
                listed(rival.columns),
                "" if rival.probability is None else f"{rival.probability:.2f}",
                f"{rival.estimate:.4g}  {_span(rival.interval)}",
            )
            for rival in self.effect.rivals
        ]
        return _aligned([("Rival instruments", "Probability", "Effect"), *rows]) if rows else []

    def _roles(self) -> list[str]:
        if self.effect.verdict == "unchecked":
            return []
        table = self.roles.sort_values("instrument_probability", ascending=False, kind="stable")
        rows = [
            (str(name), f"{probability:.2f}", role + (" (declared)" if declared else ""))
            for name, probability, role, declared in table.head(_MAX_COLUMNS_SHOWN).itertuples()
        ]
        hidden = len(table) - len(rows)
        more = [f"{hidden} more are in fit.roles and in the JSON output."] if hidden else []
        return [*_aligned([("Column", "P(instrument)", "Used as"), *rows]), *more]


def _contrast(column: Column, meaning: str) -> str:
    low, high = (
        f"{level:g}" if isinstance(level, float) else repr(level) for level in column.levels
    )
    return f"{column.name} = {high} counts as {meaning}, against {low}."


def _span(interval: Interval) -> str:
    low, high = interval
    return f"{'[' if isfinite(low) else '('}{low:.4g}, {high:.4g}{']' if isfinite(high) else ')'}"


def _wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=bullet, subsequent_indent=" " * len(bullet))


def _aligned(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
