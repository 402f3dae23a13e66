"""A fit in words and numbers."""

import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from math import isfinite
from typing import Any

from pyro_cocoiv.data.columns import Column, label
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.effects.findings import TEXTBOOK, Findings
from pyro_cocoiv.estimators.intervals import Interval
from pyro_cocoiv.release import RELEASE

_WIDTH = 88
_PROFILE = ["rank", "first_stage_f", "implied_effect", "predictability"]
_METHODS = {
    "Wald": "",
    "posterior": "  (posterior)",
    "Anderson-Rubin": "  (Anderson-Rubin; trust it over the standard error)",
    "wild bootstrap": "  (Anderson-Rubin, by wild bootstrap; trust it over the standard error)",
}
_ADDED = {
    "control": "Added to the linear model's controls",
    "instrument": "Added to the linear model's instruments",
    "method": "Also unlike the linear model",
}
_MAX_COLUMNS_SHOWN = 25
_MAX_NAMED = 8
_MAX_LEFT_OUT = 50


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
    def estimand(self) -> str:
        """Whose effect the estimate is, and along which columns it differs."""
        effect = self.effect
        if not effect.estimand:
            return ""
        text = f"The estimate is {effect.estimand}."
        if effect.varies_with:
            text += (
                f" The effect differs with {listed(effect.varies_with)}, so other people's may too."
            )
        return text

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
            textwrap.wrap(self.estimand, _WIDTH),
            [_wrapped(line) for line in self.additions()],
            _aligned(self.rivals()),
            [*_aligned(self.shown_roles()), _wrapped(self.key_to_roles())],
            ["Data", *(_wrapped(note, "- ") for note in self.notes())],
            ["The answer assumes that", *(_wrapped(line, "- ") for line in self.assumptions())],
        ]
        return Summary("\n\n".join("\n".join(lines) for lines in sections if lines))

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data, with None for anything infinite or unknown."""
        additions = self.findings.additions
        return _plain(
            {
                "treatment": self.question.schema.treatment.name,
                "outcome": self.question.schema.outcome.name,
                **asdict(self.effect),
                "instrument_probability": self.findings.roles["instrument_probability"].to_dict(),
                "role": self.findings.roles["role"].to_dict(),
                "candidates": self.findings.roles[_PROFILE].to_dict("index"),
                "outcome_model": self.findings.outcome_model,
                "curved": self.findings.curved,
                "comparisons": self.findings.comparisons.to_dict("index"),
                "additions": [] if additions is None else additions.to_dict("records"),
                "learned": self.findings.learned and asdict(self.findings.learned),
                "rows_used": self.findings.rows,
                "rows_dropped": sum(self.findings.dropped.values()),
                "left_out": self.question.left_out,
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
        counts = " by ".join(f"{count:,}" for count in findings.units)
        clusters = f" in {counts} clusters" if grouping.cluster else ""
        yield f"{findings.rows:,} rows{clusters} were used."
        if findings.release != RELEASE:
            yield (
                f"Release {findings.release} reported these findings. Loading the fit with its "
                "rows checks them against today's rules."
            )
        if question.missing_codes:
            yield f"Taken as missing: {'; '.join(question.missing_codes)}."
        for fault, count in findings.dropped.items():
            yield f"{count:,} {'rows were' if count > 1 else 'row was'} dropped: {fault}."
        if question.complete:
            yield (
                f"Filling in {listed(question.complete)} would not do, because the instrument is, "
                "or depends on, what is missing."
            )
        if grouping.weights is not None:
            yield f"Rows are weighted by {grouping.weights}."
        if grouping.absorb:
            yield f"Fixed effects of {listed(grouping.absorb)} are absorbed."
        for column in (schema.treatment, schema.outcome):
            if column.kind == "binary":
                yield _contrast(column, "treated" if column is schema.treatment else "the event")
        yield from findings.notes
        if question.priors.changes:
            yield f"The answer rests on your {question.priors!r}."
        if gappy := [column.name for column in schema.covariates if column.has_gaps]:
            yield (
                f"Missing values in {listed(gappy)} were kept, and flagged by an indicator among "
                "the controls. The linear model drops those rows."
            )
        if question.left_out:
            others = listed(question.left_out, _MAX_LEFT_OUT)
            yield f"Left out, since you named the controls: {others}."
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
        if self.findings.outcome_model:
            yield (
                f"the outcome follows {self.findings.outcome_model}, with one normal hidden cause "
                "that adds to its index and to the treatment's. fit.check() tests part of that."
            )
            return
        yield (
            "the effect is the same for everyone, or else the instruments push everyone's "
            "treatment the same way."
        )

    def numbers(self) -> Iterator[tuple[str, ...]]:
        """The estimate, its diagnostics and the comparisons, as labelled lines."""
        effect = self.effect
        if effect.estimate is not None:
            bent = self.findings.curved and not self.findings.outcome_model
            kind = "average derivative of a curved response; " if bent else ""
            yield (
                "Estimate",
                f"{effect.estimate:.4g}  ({kind}standard error {effect.std_error:.2g})",
            )
            method = _METHODS[effect.method]
            if effect.verdict == "unconfirmed" and not any(map(isfinite, effect.interval)):
                method = "  (unbounded if there is no instrument)"
            yield "95% interval", " or ".join(map(_span, effect.confidence_set)) + method
            if effect.conditional_interval and effect.conditional_interval != effect.interval:
                yield "  given these instruments", _span(effect.conditional_interval)
            yield from self._compared(textbook=True)
            if effect.probability is not None and effect.verdict != "unconfirmed":
                yield "Posterior support", f"{effect.probability:.2f}"
            pooled = "" if effect.pooled_f is None else f"; as one index, {effect.pooled_f:,.1f}"
            weak = "  (weak)" if effect.weak else ""
            yield "First-stage F", f"{effect.first_stage_f:,.1f}{pooled}{weak}"
        if test := effect.overidentification:
            yield (
                "Over-identification",
                f"J({test.dof}) = {test.statistic:.1f}, p = {test.p_value:.2g}",
            )
        if effect.breakdown:
            yield "Direct effect to reach 0", f"{effect.breakdown:.3g} per SD of the instrument"
        yield from self._compared(textbook=False)

    def _compared(self, textbook: bool) -> Iterator[tuple[str, str]]:
        for name, row in self.findings.comparisons.iterrows():
            if (name == TEXTBOOK) == textbook:
                yield str(name), f"{row['estimate']:.4g}  {_span((row['lower'], row['upper']))}"

    def additions(self) -> Iterator[str]:
        """How the default differs from the linear model, and what Z contributed."""
        table, learned = self.findings.additions, self.findings.learned
        if table is None or learned is None:
            return
        if table.empty:
            yield "Nothing was added to the linear model."
        for kind, opening in _ADDED.items():
            if terms := list(table.loc[table["kind"] == kind, "term"]):
                yield f"{opening}: {'; '.join(terms)}."
        if len(
            blamed := table.loc[table["responsible"].astype(bool)].sort_values("shift", key=abs)[
                ::-1
            ]
        ):
            causes = (f"{row['term']} ({row['shift']:+.3g})" for _, row in blamed.iterrows())
            yield (
                "The estimate is over a standard error from the linear model's, mainly because of "
                f"{'; '.join(causes)}."
            )
        if learned.first_stage_f is None:
            yield f"There is no learned Z: {learned.refusal}."
        else:
            ratio = learned.error_ratio or 1.0
            text = f"The learned Z has a first-stage F of {learned.first_stage_f:,.1f}"
            if learned.refusal:
                yield f"{text}, and was left out: {learned.refusal}."
            else:
                yield f"{text}. It cuts the standard error by {1 - ratio:.0%}."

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
    low, high = column.arms or map(label, column.levels)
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
