"""What was done to the table, and what the answer assumes."""

from collections.abc import Iterator

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.release import RELEASE

_MAX_LEFT_OUT = 50


def about_the_data(findings: Findings) -> Iterator[str]:
    """What was done to the table."""
    question = findings.question
    schema, grouping = question.schema, question.grouping
    counts = " by ".join(f"{count:,}" for count in findings.units)
    clusters = f" in {counts} clusters" if grouping.clustered_by else ""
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
    if grouping.frequency is not None:
        yield f"Each row of the table counts as many times as its {grouping.frequency}."
    if grouping.time is not None:
        text = f"Errors may be correlated over {grouping.time}, so runs of periods are clusters"
        if units := grouping.clustered_by[:-1]:
            yield f"{text}, as are the groups of {listed(units)}."
        else:
            yield f"{text}. If this is a panel, name its units with cluster= or absorb=."
    for name in question.doses:
        yield (
            f"The instrument {name} was read as a dose. If its numbers are ids, such as judges', "
            f"make it a category: frame[{name!r}].astype('category'), or --categorical {name}."
        )
    if schema.coded is not None:
        column = schema.covariates[schema.coded]
        yield (
            f"The instrument {column.name} has {len(column.levels):,} levels. Tables show it as "
            "one number, its leniency: the mean treatment among the other rows of the same level."
        )
    for column in (schema.covariates[j] for j in schema.images):
        features = f"{column.width} learned feature{'s' * (column.width > 1)}"
        yield f"Networks reduced each image in {column.name} to {features}."
    if grouping.absorb:
        yield f"Fixed effects of {listed(grouping.absorb)} are absorbed."
    for column in (*schema.treatments, schema.outcome):
        if column.kind == "binary":
            yield _contrast(column, "the event" if column is schema.outcome else "treated")
    yield from findings.notes
    if question.priors.changes:
        yield f"The answer rests on your {question.priors!r}."
    gappy = [column.name for column in schema.covariates if column.has_gaps]
    if gappy and not findings.textbook:
        yield (
            f"Missing values in {listed(gappy)} were kept, and flagged by an indicator among "
            "the controls. Textbook 2SLS drops those rows."
        )
    if question.left_out:
        others = listed(question.left_out, _MAX_LEFT_OUT)
        yield f"Left out, since you named the controls: {others}."
    for reason in dict.fromkeys(question.unused.values()):
        names = [name for name, why in question.unused.items() if why == reason]
        yield f"Not used, being {reason}: {listed(names)}."


def assumptions(findings: Findings) -> Iterator[str]:
    """What the data cannot check."""
    effect, question = findings.effect, findings.question
    several = len(question.schema.treatments) > 1
    if effect.verdict == "unchecked":
        yield "the learned Z is a valid instrument, which nothing in this method ensures."
    elif question.instruments:
        route = "the treatments" if several else "the treatment"
        route += ", or directly by as much as your prior allows" * bool(question.priors.exclusion)
        yield (
            f"the declared instruments reach the outcome only through {route}, and "
            "are unrelated to hidden causes once the other columns are held fixed."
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
    if findings.shape is not None and not findings.outcome_model:
        yield (
            "for the shape of the response alone, the first stage's error carries the "
            "confounding. The bands are wider where the instruments cannot check that."
        )
    if findings.outcome_model:
        yield (
            f"the outcome follows {findings.outcome_model}, with one hidden cause that adds to "
            "its index and to the treatment's. The moment condition and fit.check() test part "
            "of that."
        )
        return
    if several:
        # Monotonicity is not enough here: each estimate would mix in the others' effects.
        yield "the treatments' effects add up, and each is the same for everyone."
        return
    yield (
        "the effect is the same for everyone, or else the instruments push everyone's "
        "treatment the same way."
    )


def _contrast(column: Column, meaning: str) -> str:
    low, high = column.contrast
    return f"{column.name} = {high} counts as {meaning}, against {low}."
