"""A fit in words and numbers."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from math import isfinite
from typing import Any

from pyro_cocoiv.data.columns import Column, label
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.estimators.intervals import Interval
from pyro_cocoiv.release import RELEASE

_WIDTH = 88
_PROFILE = ["rank", "first_stage_f", "implied_effect", "predictability"]
_MAX_COLUMNS_SHOWN = 25
_MAX_NAMED = 8


class Summary(str):
    """The summary's text. It prints as it is, in a notebook too."""

    def __repr__(self) -> str:
        return str(self)


class Account:
    """Findings put into words, part by part."""

    def __init__(self, findings: Findings) -> None:
        self.findings, self.question, self.effect = findings, findings.question, findings.effect

    @property
    def title(self) -> str:
        """The question."""
        schema = self.question.schema
        return f"Effect of {schema.treatment.name} on {schema.outcome.name}"

    @property
    def verdict(self) -> str:
        """The verdict, its reason and what to do about it."""
        effect, schema = self.effect, self.question.schema
        text = f"Verdict: {effect.verdict.replace('_', ' ')}. {effect.reason}"
        if self.question.instruments or effect.verdict in ("identified", "unchecked"):
            return text
        if effect.verdict != "unconfirmed":
            return (
                f"{text} If you know some columns' roles, declare them as instruments or controls."
            )
        names, one = effect.instruments, len(effect.instruments) == 1
        call = f"instruments={list(names)!r}" if len(names) <= _MAX_NAMED else "instruments="
        return (
            f"{text} To use the estimate, you must believe that {listed(names)} "
            f"{'affects' if one else 'affect'} {schema.outcome.name} only through "
            f"{schema.treatment.name}, and {'is' if one else 'are'} as good as random given the "
            f"other columns. If you do, declare {'it' if one else 'them'} with {call}, or with "
            "--instruments on the command line."
        )

    @property
    def revision(self) -> str:
        """What today's rules make of a loaded fit, if that is something else."""
        today = self.findings.today
        if today is None:
            return ""
        text = f"These are the findings as release {self.findings.release} reported them. "
        text += f"Today's rules give other findings: {today.verdict.replace('_', ' ')}"
        if today.estimate is not None:
            text += f", {today.estimate:.4g} {_span(today.interval)}"
        return f"{text}. {today.reason} Fit again to replace them."

    def text(self) -> Summary:
        """The findings for a person to read."""
        sections = [
            [self.title, "=" * len(self.title), _wrapped(self.verdict)],
            textwrap.wrap(self.revision, _WIDTH),
            _aligned(list(self.numbers())),
            _aligned(self.rivals()),
            [*_aligned(self.shown_roles()), _wrapped(self.key_to_roles())],
            ["Data", *(_wrapped(note, "- ") for note in self.notes())],
            ["The answer assumes that", *(_wrapped(line, "- ") for line in self.assumptions())],
        ]
        return Summary("\n\n".join("\n".join(lines) for lines in sections if lines))

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data, with None for anything infinite or unknown."""
        return _plain(
            {
                "treatment": self.question.schema.treatment.name,
                "outcome": self.question.schema.outcome.name,
                **asdict(self.effect),
                "instrument_probability": self.findings.roles["instrument_probability"].to_dict(),
                "role": self.findings.roles["role"].to_dict(),
                "candidates": self.findings.roles[_PROFILE].to_dict("index"),
                "curved": self.findings.curved,
                "comparisons": self.findings.comparisons.to_dict("index"),
                "rows_used": self.findings.rows,
                "rows_dropped": self.findings.rows_dropped,
                "release": self.findings.release,
                "today": self.findings.today and asdict(self.findings.today),
                "notes": list(self.notes()),
                "assumptions": list(self.assumptions()),
            }
        )

    def notes(self) -> Iterator[str]:
        """What was done to the table."""
        findings, question = self.findings, self.question
        schema, grouping = question.schema, question.grouping
        clusters = "" if grouping.cluster is None else f" in {findings.units:,} clusters"
        yield f"{findings.rows:,} rows{clusters} were used."
        if findings.release != RELEASE:
            yield (
                f"Release {findings.release} reported these findings. Loading the fit with its "
                "rows checks them against today's rules."
            )
        if findings.rows_dropped:
            zero = "" if grouping.weights is None else ", or weight zero"
            yield f"{findings.rows_dropped:,} rows were dropped: no treatment or outcome{zero}."
        if grouping.weights is not None:
            yield f"Rows are weighted by {grouping.weights}."
        if grouping.absorb:
            yield f"Fixed effects of {listed(grouping.absorb)} are absorbed."
        for column in (schema.treatment, schema.outcome):
            if column.kind == "binary":
                yield _contrast(column, "treated" if column is schema.treatment else "the event")
        if question.priors.changes:
            yield f"The roles rest on your {question.priors!r}."
        if gappy := [column.name for column in schema.covariates if column.has_gaps]:
            yield f"Missing values in {listed(gappy)} were kept, and flagged by an indicator."
        for reason in dict.fromkeys(question.unused.values()):
            names = [name for name, own in question.unused.items() if own == reason]
            yield f"Not used, being {reason}: {listed(names)}."

    def assumptions(self) -> Iterator[str]:
        """What the data cannot check."""
        if self.effect.verdict == "unchecked":
            yield "the learned Z is a valid instrument, which nothing in this method ensures."
        elif self.question.instruments:
            yield (
                "the declared instruments reach the outcome only through the treatment, and are "
                "unrelated to hidden causes once the other columns are held fixed."
            )
        elif self.question.candidates:
            yield "the largest group of candidates that agrees on an effect is valid."
        elif self.effect.verdict == "identified":
            yield "independent columns that agree so closely do not share one hidden pathway."
        elif self.effect.instruments:
            yield "the estimate's columns are instruments, which this table cannot show."
        yield "every covariate was fixed before the treatment."
        yield (
            "hidden causes add to the outcome, and the effect is the same for everyone; otherwise "
            "it is an average over those whose treatment the instruments move."
        )

    def numbers(self) -> Iterator[tuple[str, ...]]:
        """The estimate, its diagnostics and the comparisons, as labelled lines."""
        effect = self.effect
        if effect.estimate is not None:
            kind = "average derivative of a curved response; " if self.findings.curved else ""
            yield (
                "Estimate",
                f"{effect.estimate:.4g}  ({kind}standard error {effect.std_error:.2g})",
            )
            method = "  (Anderson-Rubin)" if effect.weak else ""
            if effect.verdict == "unconfirmed" and not any(map(isfinite, effect.interval)):
                method = "  (unbounded if there is no instrument)"
            yield "95% interval", " or ".join(map(_span, effect.confidence_set)) + method
            if effect.conditional_interval and effect.conditional_interval != effect.interval:
                yield "  given these instruments", _span(effect.conditional_interval)
            if effect.probability is not None and effect.verdict != "unconfirmed":
                yield "Posterior support", f"{effect.probability:.2f}"
            yield "First-stage F", f"{effect.first_stage_f:,.1f}{'  (weak)' if effect.weak else ''}"
        if test := effect.overidentification:
            yield (
                "Over-identification",
                f"J({test.dof}) = {test.statistic:.1f}, p = {test.p_value:.2g}",
            )
        if effect.breakdown:
            yield "Direct effect to reach 0", f"{effect.breakdown:.3g} per SD of the instrument"
        for name, row in self.findings.comparisons.iterrows():
            yield str(name), f"{row['estimate']:.4g}  {_span((row['lower'], row['upper']))}"

    def rivals(self) -> list[tuple[str, ...]]:
        """The rival explanations under a header, or nothing."""
        rows = [
            (
                listed(rival.columns),
                "" if rival.probability is None else f"{rival.probability:.2f}",
                f"{rival.estimate:.4g}  {_span(rival.interval)}",
            )
            for rival in self.effect.rivals
        ]
        return [("Rival instruments", "Probability", "Effect"), *rows] if rows else []

    def shown_roles(self) -> list[tuple[str, ...]]:
        """The likeliest instruments under a header."""
        table = self.findings.roles.sort_values("rank").head(_MAX_COLUMNS_SHOWN)
        rows = [
            (
                str(name),
                _cell(row["instrument_probability"], ".2f"),
                _cell(row["first_stage_f"], ",.1f"),
                _cell(row["implied_effect"], ".4g"),
                _cell(row["predictability"], ".0%"),
                row["role"] + (" (declared)" if row["declared"] else ""),
            )
            for name, row in table.iterrows()
        ]
        header = "Column", "P(instrument)", "F", "Implied effect", "Predictable", "Used as"
        return [header, *rows]

    def key_to_roles(self) -> str:
        """What :meth:`shown_roles` means, and where to find the columns that it has no room for."""
        hidden = len(self.findings.roles) - _MAX_COLUMNS_SHOWN
        more = f" {hidden} more are in fit.roles and in the JSON output." if hidden > 0 else ""
        return (
            "Likeliest first. F and the implied effect take the column as the only instrument. "
            f"Predictable is the share of its variance that the other columns explain.{more}"
        )


def _cell(value: float, style: str) -> str:
    return format(value, style) if isfinite(value) else ""


def _contrast(column: Column, meaning: str) -> str:
    low, high = map(label, column.levels)
    return f"{column.name} = {high} counts as {meaning}, against {low}."


def _span(interval: Interval) -> str:
    low, high = interval
    return f"{'[' if isfinite(low) else '('}{low:.4g}, {high:.4g}{']' if isfinite(high) else ')'}"


def _wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
    )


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
