"""A fit in words and numbers."""

from collections.abc import Iterator
from dataclasses import asdict
from math import isfinite
from typing import Any

from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.findings.findings import TEXTBOOK, Findings
from pyro_cocoiv.moments.diagnostics import WEAK_F
from pyro_cocoiv.regression.intervals import LEVEL, normal_point
from pyro_cocoiv.release import RELEASE
from pyro_cocoiv.reporting.exhibits import Exhibit, about_the_columns, about_the_effect
from pyro_cocoiv.reporting.layout import aligned, wrapped
from pyro_cocoiv.reporting.notes import about_the_data, assumptions
from pyro_cocoiv.support.numerals import Writer, alike, chance, number, p_is, percent, span

_PROFILE = ["rank", "first_stage_f", "implied_effect", "predictability"]
_METHODS = {
    "Wald": "",
    "posterior": "  (posterior)",
    "Anderson-Rubin": "  (Anderson-Rubin)",
    "wild bootstrap": "  (wild bootstrap: trust it over the error)",
}
_ADDED = {
    "control": "Added to textbook 2SLS as controls",
    "instrument": "Added to textbook 2SLS as instruments",
    "method": "Also unlike textbook 2SLS",
}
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
        cause = f"{schema.treatment.name}"
        if schema.treatment.kind == "binary":
            low, high = schema.treatment.contrast
            cause += f" ({high} against {low})" * ((low, high) != ("0", "1"))
        return f"Effect of {cause} on {schema.outcome.name}"

    @property
    def verdict(self) -> str:
        """The verdict, its reason and what to do about it."""
        effect, schema = self.effect, self.question.schema
        text = f"Verdict: {effect.verdict.replace('_', ' ')}. {effect.reason}"
        if self.question.instruments or effect.verdict in ("identified", "unchecked"):
            return text
        if self.findings.latents is not None:
            return text + (
                f" To use the estimate, you must believe that {listed(effect.instruments)} can "
                f"reach {schema.outcome.name} only through {schema.treatment.name}. Their "
                "correlations with the columns may show what they are."
            ) * bool(effect.instruments)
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
    def meaning(self) -> str:
        """The estimate in a sentence, whose effect it is, and along which columns it differs."""
        effect, schema = self.effect, self.question.schema
        if effect.estimate is None:
            return ""
        x, y = schema.treatment, schema.outcome
        cause, subject = f"one more unit of {x.name}", y.name
        if x.kind == "binary":
            cause = f"{x.name} = {x.contrast[1]}, against {x.contrast[0]},"
        if y.kind == "binary":
            subject = f"the probability of {y.name} = {y.contrast[1]}"
        opening = (
            "The estimate says that"
            if effect.verdict == "identified"
            else "If it is right, the estimate says that"
        )
        curved = self.findings.curved and not self.findings.outcome_model
        text = (
            f"{opening} {cause} {'lowers' if effect.estimate < 0 else 'raises'} {subject} by "
            f"{number(abs(effect.estimate))}{', as the average derivative of a curve' * curved}."
        )
        if self.findings.textbook:
            text += " It is textbook 2SLS, with linear controls and nothing added."
        if effect.estimand:
            text += f" That is {effect.estimand}."
        if effect.varies_with:
            text += (
                f" The effect differs with {listed(effect.varies_with)}, so other people's may too."
            )
        return text

    @property
    def shape(self) -> str:
        """Why the fitted response's mean slope is not the estimate, and any doubt about it."""
        shape, effect, sentences = self.findings.shape, self.effect, []
        if shape is None or effect.estimate is None or self.findings.outcome_model:
            return ""
        allowed = normal_point(LEVEL) * (effect.std_error or 0.0)
        if abs(shape.mean_slope - effect.estimate) > allowed:
            sentences.append(f"The response has a mean slope of {number(shape.mean_slope)}.")
            if abs(shape.weighted_slope - effect.estimate) <= allowed:
                sentences.append(
                    "That is not the estimate because the slope differs between rows, and the "
                    "instruments move some rows more than others. Weighted as they move them, the "
                    f"slope is {number(shape.weighted_slope)}."
                )
            else:
                sentences.append(
                    "That is not the estimate because the response also learns from the shape of "
                    "the first stage's error, which the instruments only partly check."
                )
        if shape.doubt > 0.5:
            sentences.append(
                "The first stage's error does not carry the confounding on its own, so the bands "
                "of the response are as wide as the instruments alone leave them."
            )
        return " ".join(sentences)

    @property
    def hinge(self) -> str:
        """The one cluster or row that the answer hangs on, if there is one."""
        if (hinge := self.findings.hangs_on) is None:
            return ""
        unit = "cluster" if self.question.grouping.clustered_by else "row"
        opening = f"The answer hangs on one {unit}" + (f" ({hinge.name})." if hinge.name else ".")
        if not isfinite(hinge.estimate):
            return f"{opening} The instruments vary in no other."
        return (
            f"{opening} Without it, the estimate is {number(hinge.estimate)} and the first-stage "
            f"F is {hinge.first_stage_f:,.1f}. fit.leave_one_out() shows every {unit}."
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
            text += f", {number(today.estimate)} ({span(today.interval)})"
        return f"{text}. {today.reason} Fit again to replace them."

    @property
    def paragraphs(self) -> list[str]:
        """What stands between the verdict and the numbers."""
        return [text for text in (self.revision, self.meaning, self.shape, self.hinge) if text]

    def text(self) -> Summary:
        """The findings for a person to read."""
        findings, sections = self.findings, []
        for part in map(Account, findings.by_treatment):
            key = ["", wrapped(self.key)] if part.findings is findings else []
            sections += [
                [part.title, "=" * len(part.title), wrapped(part.verdict)],
                *([wrapped(text)] for text in part.paragraphs),
                [*aligned(list(part.numbers())), *key],
                list(map(wrapped, part.additions())),
                *map(_lines, about_the_effect(part.findings)),
            ]
        sections += [
            _lines(about_the_columns(findings)),
            ["Data", *(wrapped(note, "- ") for note in about_the_data(findings))],
            ["The answer assumes that", *(wrapped(line, "- ") for line in assumptions(findings))],
        ]
        return Summary("\n\n".join("\n".join(lines) for lines in sections if lines))

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain data, with None for anything infinite or unknown.

        With several treatments they are the first one's, and ``treatments`` has each by name.
        """
        first, *others = (Account(part)._about_treatment() for part in self.findings.by_treatment)
        each = {str(part["treatment"]): part for part in (first, *others)}
        return first | {"treatments": each} if others else first

    def _about_treatment(self) -> dict[str, Any]:
        additions, latents = self.findings.additions, self.findings.latents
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
                "response": self.findings.shape and asdict(self.findings.shape),
                "comparisons": self.findings.comparisons.to_dict("index"),
                "endogeneity": self.findings.endogeneity and asdict(self.findings.endogeneity),
                "additions": [] if additions is None else additions.to_dict("records"),
                "learned": self.findings.learned and asdict(self.findings.learned),
                "hangs_on": self.findings.hangs_on and asdict(self.findings.hangs_on),
                "latents": latents and latents.table.to_dict("index"),
                "loadings": latents and latents.loadings.to_dict(),
                "groups": {by.index.name: by.to_dict("index") for by in self.findings.groups},
                "rows_used": self.findings.rows,
                "rows_dropped": sum(self.findings.dropped.values()),
                "left_out": self.question.left_out,
                "release": self.findings.release,
                "today": self.findings.today and asdict(self.findings.today),
                "notes": list(about_the_data(self.findings)),
                "assumptions": list(assumptions(self.findings)),
            }
        )

    def numbers(self) -> Iterator[tuple[str, str]]:
        """The estimate, the comparisons and the tests, as labelled lines."""
        effect = self.effect
        headline = [effect.estimate or 0.0, effect.std_error or 0.0]
        write = alike([headline if any(headline) else self.findings.comparisons["estimate"]], 4)
        if effect.estimate is not None:
            yield from self._estimate(effect.estimate, write)
        if (shape := self.findings.shape) is not None and not self.findings.outcome_model:
            yield (
                "Mean slope of the response",
                f"{write(shape.mean_slope)}  ({span(shape.interval, write=write)})",
            )
        for name, row in self.findings.comparisons.iloc[::-1].iterrows():
            title = "Textbook 2SLS" if name == TEXTBOOK else str(name)
            ends = span((row["lower"], row["upper"]), write=write)
            yield title, f"{write(row['estimate'])}  ({ends})"
        if test := self.findings.endogeneity:
            alone = self.findings.latents is not None or self.findings.textbook
            pair = "OLS and 2SLS" if alone else "OLS and the textbook"
            yield f"Do {pair} agree?", f"{p_is(test.p_value)}  (Durbin-Wu-Hausman)"
        if effect.probability is not None and effect.verdict != "unconfirmed":
            yield "Posterior support", f"{effect.probability:.2f}"
        if effect.first_stage_f is not None:
            pooled = "" if effect.pooled_f is None else f"; combined, {effect.pooled_f:,.1f}"
            title = "Conditional F" if len(self.question.schema.treatments) > 1 else "First-stage F"
            yield title, f"{effect.first_stage_f:,.1f}{pooled}" + "  (weak)" * effect.weak
        if test := effect.overidentification:
            statistic = f"J({test.dof}) = {number(test.statistic, 2)}"
            yield "Do the instruments agree?", f"{p_is(test.p_value)}  (Hansen's {statistic})"
        if effect.breakdown:
            yield (
                "Direct effect to reach 0",
                f"{number(effect.breakdown, 3)} per SD of the instrument",
            )

    def _estimate(self, estimate: float, write: Writer) -> Iterator[tuple[str, str]]:
        effect, method = self.effect, _METHODS[self.effect.method]
        error = f"standard error {write(effect.std_error or 0.0)}"
        yield "Estimate", write(estimate) + f"  ({error})" * (not effect.doubted)
        title, given = f"{percent(effect.level)} interval", effect.conditional_interval
        if effect.verdict == "unconfirmed" and not any(map(isfinite, effect.interval)):
            yield title, "unbounded, since there may be no instrument"
        else:
            yield title, span(*effect.confidence_set, write=write) + method * (not effect.doubted)
        tested = effect.conditional_p_value
        if effect.p_value is not None:
            gap = not effect.doubted and len(effect.confidence_set) > 1
            aside = f"  (by the test alone, {p_is(tested)})" if gap and tested is not None else ""
            yield "p-value for no effect", chance(effect.p_value) + aside
        if given is not None and effect.doubted:
            yield "Given these instruments", span(given, write=write) + method
            yield "", error + ("" if tested is None else f", {p_is(tested)}")

    @property
    def key(self) -> str:
        """What the less usual of :meth:`numbers` mean, for all the treatments."""
        effects = [part.effect for part in self.findings.by_treatment]
        effect, tables = effects[0], (part.comparisons for part in self.findings.by_treatment)
        textbook = (table.loc[TEXTBOOK] for table in tables if TEXTBOOK in table.index)
        parts = {
            "The response is what fit.predict gives; its mean slope counts all rows alike.": (
                self.findings.shape is not None and not self.findings.outcome_model
            ),
            "OLS is ordinary regression, which hidden causes bias.": True,
            "The interval also holds all that a straight response would allow.": (
                self.findings.curved and self.findings.release == RELEASE
            ),
            "Posterior support is the probability of this choice of instruments.": (
                effect.probability is not None and effect.verdict != "unconfirmed"
            ),
            f"F is how strongly the instruments move the treatment; under {WEAK_F} is weak.": (
                effect.first_stage_f is not None
            ),
            "Conditional means beyond what they do to the other treatments.": (
                len(self.question.schema.treatments) > 1
            ),
            "Combined is the F of the one index that stands for them, which is the one to read.": (
                any(each.pooled_f is not None for each in effects)
            ),
            "Textbook 2SLS lies outside its interval because many instruments pull it towards "
            "OLS, and the interval allows for that.": any(
                not row["lower"] <= row["estimate"] <= row["upper"] for row in textbook
            ),
            "An Anderson-Rubin interval holds however weak they are, so trust it over the error.": (
                effect.method == "Anderson-Rubin"
            ),
            "For a question, a small p means no.": effect.overidentification
            or self.findings.endogeneity,
            "A direct effect is one of an instrument on the outcome, which would make it invalid; "
            "one of this size would bring zero into the interval.": any(
                each.breakdown for each in effects
            ),
        }
        return " ".join(text for text, shown in parts.items() if shown)

    def additions(self) -> Iterator[str]:
        """How the default differs from the linear model, and what the networks gave."""
        table, learned = self.findings.additions, self.findings.learned
        if table is None or learned is None:
            return
        if table.empty:
            yield "Nothing was added to textbook 2SLS."
        for kind, opening in _ADDED.items():
            shifts = table[table["kind"] == kind].sort_values("shift", key=abs, ascending=False)
            if terms := list(shifts["term"]):
                more = f"; and {len(terms) - _MAX_NAMED} more" * (len(terms) > _MAX_NAMED)
                yield f"{opening}: {'; '.join(terms[:_MAX_NAMED])}{more}."
        if learned.first_stage_f is None:
            yield f"No instrument was learned: {learned.refusal}."
            return
        # Findings that an earlier release saved have only the ratio of the standard errors.
        ratio = 1.0 if learned.refusal else learned.error_ratio or 1.0
        precision = 1 - ratio**2 if learned.precision_share is None else learned.precision_share
        moved = 0.0 if learned.refusal else learned.first_stage_share
        shares = (
            f"{f'{share:.0%}' if share >= 0.005 else 'none'} of the {name}"
            for name, share in {"first stage": moved, "precision": precision}.items()
            if share is not None
        )
        yield (
            f"{'Beyond reading the images, the' if self.question.schema.images else 'The'} "
            f"networks gave {', and '.join(shares)}. Z, the instrument that they learned, has "
            f"a first-stage F of {learned.first_stage_f:,.1f}"
            + (f", and was left out: {learned.refusal}." if learned.refusal else ".")
        )


def _lines(exhibit: Exhibit) -> list[str]:
    return [exhibit.title, *aligned(exhibit.rows), wrapped(exhibit.key)]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
