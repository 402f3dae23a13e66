"""What was done to the table, and what the answer assumes."""

from collections.abc import Iterator

from pyro_cocoiv.data.columns import Column, label
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.release import RELEASE

_MAX_LEFT_OUT = 50


def about_the_data(findings: Findings) -> Iterator[str]:
    """What was done to the table."""
    question = findings.question
    schema, grouping = question.schema, question.grouping
    counts = " by ".join(f"{count:,}" for count in findings.units)
    clusters = f" in {counts} clusters" if grouping.cluster else ""
    yield f"{findings.rows:,} rows{clusters} were used."
    if findings.release != RELEASE:
        yield (
            f"Release {findings.release} reported these findings. Whatever else is asked of the "
            "fit's rows is recomputed by today's rules."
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
            "the controls. Textbook 2SLS drops those rows."
        )
    if question.left_out:
        others = listed(question.left_out, _MAX_LEFT_OUT)
        yield f"Left out, since you named the controls: {others}."
    for reason in dict.fromkeys(question.unused.values()):
        names = [name for name, own in question.unused.items() if own == reason]
        yield f"Not used, being {reason}: {listed(names)}."


def assumptions(findings: Findings) -> Iterator[str]:
    """What the data cannot check."""
    effect, question = findings.effect, findings.question
    if effect.verdict == "unchecked":
        yield "the learned Z is a valid instrument, which nothing in this method ensures."
    elif question.instruments:
        yield (
            "the declared instruments reach the outcome only through the treatment, and are "
            "unrelated to hidden causes once the other columns are held fixed."
        )
    elif question.candidates:
        yield "the largest group of candidates that agrees on an effect is valid."
    elif findings.latents is not None:
        yield (
            "the columns are weighted sums of hidden causes, plus noise of their own, and the "
            "latents used are instruments and not just independent causes of both."
        )
    elif effect.verdict == "identified":
        yield "independent columns that agree so closely do not share one hidden pathway."
    elif effect.instruments:
        yield "the estimate's columns are instruments, which this table cannot show."
    yield "every covariate was fixed before the treatment."
    if findings.outcome_model:
        yield (
            f"the outcome follows {findings.outcome_model}, with one normal hidden cause "
            "that adds to its index and to the treatment's. fit.check() tests part of that."
        )
        return
    yield (
        "the effect is the same for everyone, or else the instruments push everyone's "
        "treatment the same way."
    )


def _contrast(column: Column, meaning: str) -> str:
    low, high = column.arms or map(label, column.levels)
    return f"{column.name} = {high} counts as {meaning}, against {low}."
