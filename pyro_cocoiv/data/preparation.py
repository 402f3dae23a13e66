"""Check a table against the user's question, and encode it as a study."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import pandas as pd

from pyro_cocoiv.data.arguments import (
    Names,
    as_names,
    check_exclusion,
    check_priors,
    check_several,
    cluster_names,
    refuse_overlap,
    require_single,
    treatment_names,
)
from pyro_cocoiv.data.covariates import describe_covariates, informative, may_be_ids, refuse_blank
from pyro_cocoiv.data.fills import refuse_fills
from pyro_cocoiv.data.frames import Table, as_frame, with_levels
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.image_columns import (
    Learner,
    check_images,
    encoded_again,
    fingerprints_of,
    learn_images,
    numbered,
    read_images,
)
from pyro_cocoiv.data.limits import MIN_CLUSTERS, min_rows, refuse_size
from pyro_cocoiv.data.missing import (
    Missing,
    codebook,
    codes_by_column,
    describe_missing,
    refuse_doubtful,
    unanswered,
    without_codes,
)
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.data.redundancy import refuse_determined, refuse_saturated, refuse_unidentified
from pyro_cocoiv.data.rows import source_of, usable_rows
from pyro_cocoiv.data.schema import Schema, listed, require_columns
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.data.targets import describe_target, describe_treatment, refuse_rare
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.linalg import Array, side_by_side

# Gives a study. With ``complete=names``, it drops the rows that lack one of those covariates.
Preparer = Callable[..., Study]


def prepare(
    table: Table,
    treatment: Hashable | Names,
    outcome: Hashable,
    covariates: Names = None,
    *,
    instruments: Names = None,
    controls: Names = None,
    candidates: Names = None,
    priors: Priors | None = None,
    cluster: Hashable | Names = None,
    weights: Hashable | None = None,
    absorb: Names = None,
    time: Hashable | None = None,
    frequency: Hashable | None = None,
    missing: Missing = None,
    counts: Names = None,
    images: Names = None,
    learner: Learner | None = None,
    standardize: bool = True,
    complete: Sequence[Hashable] = (),
) -> Study:
    """Check and encode a table. The arguments are :meth:`CoCoIV.fit`'s and :class:`Question`'s.

    The ``learner`` trains the networks that encode the ``images``.
    """
    table, stated = as_frame(table), covariates is None and controls is not None
    frame = with_levels(table)
    passed = ("covariates",) * (covariates is not None) + ("missing",) * (missing is not None)
    instruments, controls = as_names(instruments), as_names(controls)
    candidates, priors = as_names(candidates), Priors() if priors is None else priors
    treatments, images = treatment_names(treatment, frame), as_names(images)
    single = {"weight": weights, "time column": time, "frequency": frequency}
    for part, name in {"outcome": outcome, **single}.items():
        require_single(part, name, frame)
    grouping = Grouping(
        cluster_names(cluster, frame), weights, tuple(as_names(absorb)), time, frequency
    )
    if time is not None and len(grouping.cluster) > 1:
        raise InputError(
            f"time={time!r} is a way of clustering, and errors can be clustered in two ways at "
            f"most. Keep one of the clusters {listed(grouping.cluster)}."
        )
    targets = [*treatments, outcome]
    reserved = [*targets, *grouping.names]
    others, left_out = [name for name in table.columns if name not in reserved], []
    if stated and (instruments or candidates):
        # The model is then fully stated, and the rest may be ids or later outcomes.
        declared = {*instruments, *candidates, *controls, *images}
        left_out = [name for name in others if name not in declared]
        others = [name for name in others if name in declared]
    covariates = others if covariates is None else covariates
    names = as_names([*as_names(covariates), *instruments, *candidates, *controls, *images])
    refuse_size(len(frame), len(names))
    require_columns(frame, [*reserved, *names])
    check_images(frame, images, [*reserved, *names])
    parts = {"the treatment": treatments, "the outcome": [outcome]}
    groups = [*grouping.cluster, *grouping.absorb]
    refuse_overlap({**parts, "a covariate": names, "part of the study design": groups})
    single = {"the weights": weights, "the time": time, "the frequency": frequency}
    parts |= {part: [name] for part, name in single.items() if name is not None}
    counts = as_names(counts)
    refuse_overlap(parts | {"an image": images})
    refuse_overlap({"an image": images, "a count": counts})
    refuse_overlap({"an instrument": instruments, "a candidate": candidates, "a control": controls})
    if instruments and candidates:
        raise InputError(
            "Give instruments= or candidates=, not both. To favour some of the candidates, use "
            "priors=Priors(instrument={name: probability})."
        )
    check_priors(priors, frame, set(candidates or names) - {*instruments, *controls})
    check_several(treatments, instruments, priors)
    refuse_overlap({"an image": images, "in Priors(exclusion=)": list(priors.exclusion)})

    pictures = read_images(frame, images, learner)
    needed = numbered(frame[as_names([*reserved, *names])], images)
    codes = codes_by_column(missing, [*targets, *names])
    require_columns(frame, codes)
    for name in targets:
        codes[name] = (*codes.get(name, ()), *unanswered(frame[name]))
    codes = {name: listing for name, listing in codes.items() if listing and name not in images}
    # pandas copies the labels in ``attrs`` at every step, so they stay behind.
    needed.attrs = {}
    needed = without_codes(needed, codes)
    grouping = grouping.with_spellings(needed)
    usable = partial(usable_rows, needed, targets, grouping)
    least, declared_names = min_rows(bool(instruments)), [*instruments, *candidates, *controls]
    rows, dropped = usable(complete, least)
    columns, unused = describe_covariates(rows, names, declared_names, instruments, images)
    if gappy := [column.name for column in columns if column.kind == "coded" and column.has_gaps]:
        # A code has no room for the flag of a gap.
        complete = [*complete, *gappy]
        rows, dropped = usable(complete, least)
        columns, unused = describe_covariates(rows, names, declared_names, instruments, images)
    refuse_blank(columns, {"control": controls, "instrument": instruments})
    refuse_fills(weights, grouping.read_weights(rows))
    labels = {name: codebook(frame, name) for name in needed.columns}
    quantities = [name for name in names if rows[name].dtype != "category"]
    for name in (*targets, *quantities):
        refuse_doubtful(name, rows[name], labels[name])
    grouping = grouping.with_unit(rows)
    design = grouping.design(rows)
    if design.units < MIN_CLUSTERS:
        raise InputError(
            f"Clustering by {listed(grouping.clustered_by)} leaves one cluster, and clustered "
            f"errors need at least {MIN_CLUSTERS}."
        )
    responses = [describe_treatment(rows[name], labels[name]) for name in treatments]
    responses.append(describe_target("outcome", rows[outcome], labels[outcome]))
    for name in (name for name in counts if name not in names):
        raise InputError(
            f"counts= is for covariates, and {name!r} is not one. For the outcome, use "
            "outcome_model=outcomes.Count()."
        )
    columns = [c.as_count(rows[c.name]) if c.name in counts else c for c in columns]
    if not standardize:
        responses = [column.in_own_units() for column in responses]
        columns = [column.in_own_units() for column in columns]
    schema = Schema(tuple(columns), tuple(responses[:-1]), responses[-1], codes)
    values = _encoded_targets(schema, rows)
    for name, column in zip(targets, values.T, strict=True):
        refuse_rare("outcome" if name == outcome else "treatment", name, column[:, None])
    seen, features = learn_images(pictures, rows, columns, instruments, values, design, learner)
    schema = replace(schema, covariates=(*columns, *seen))
    preferred = [controls, instruments or candidates]
    schema, d, ranks, redundant = informative(schema, rows, values, design, preferred, features)
    unused |= redundant
    if instruments:
        refuse_saturated(ranks, design, instruments)
    for role, given in {"instrument": instruments, "candidate": candidates}.items():
        if given and all(name in unused for name in given):
            raise InputError(f"The {role} {given[0]!r} is {unused[given[0]]}.")
    declared_at = [j for j, name in enumerate(schema.names) if name in instruments]
    refuse_unidentified(schema, ranks, instruments)
    refuse_determined(schema, d, values, design, ranks, declared_at)
    if declared_at:
        refuse_rare("instrument", schema.names[declared_at[0]], d[:, schema.values(declared_at)])
    check_exclusion(priors, schema, declared_at)
    return Study(
        schema=schema,
        d=d,
        treatments=values[:, :-1],
        y=values[:, -1],
        index=rows.index,
        grouping=grouping,
        design=design,
        instruments=frozenset(declared_at),
        controls=frozenset(j for j, name in enumerate(schema.names) if name in controls),
        candidates=frozenset(j for j, name in enumerate(schema.names) if name in candidates),
        priors=priors,
        covariates=tuple(names),
        unused=unused,
        left_out=tuple(left_out),
        complete=tuple(complete),
        given=passed,
        missing_codes=tuple(describe_missing(frame, list(needed.columns), codes)),
        dropped=dropped,
        groups=grouping.hashes(rows),
        cluster_labels=grouping.cluster_labels(rows),
        fingerprints=fingerprints_of(schema, pictures, rows),
        source=source_of(rows, frame.columns, design, values, schema.width),
        doses=tuple(
            c.name
            for c in columns
            if c.name in instruments and c.name not in unused and may_be_ids(c, rows[c.name])
        ),
    )


def preparer(*columns: Any, **arguments: Any) -> Preparer:
    """:func:`prepare` with these arguments, for calling more than once. It drains generators."""

    def drained(value: Any) -> Any:
        return list(value) if isinstance(value, Iterator) else value

    kept = {name: drained(value) for name, value in arguments.items()}
    return partial(prepare, *map(drained, columns), **kept)


def prepare_again(question: Question, table: Table) -> Study:
    """A table's usable rows, encoded as they were when the question was first asked."""
    schema, grouping = question.schema, question.grouping
    frame, complete = schema.cleaned(table), question.complete
    needed = as_names([*schema.targets, *grouping.names, *schema.names, *complete])
    require_columns(frame, needed)
    order = frame.columns
    needed += [name for name in question.unused if list(order).count(name) == 1]
    least = min_rows(bool(question.instruments))
    pictures = {name: coder.read(frame[name]) for name, coder in schema.coders.items()}
    frame = numbered(frame[as_names(needed)], list(pictures))
    rows, dropped = usable_rows(frame, schema.targets, grouping, complete, least)
    values, design = _encoded_targets(schema, rows), grouping.design(rows)
    return Study(
        **{field.name: getattr(question, field.name) for field in fields(Question)},
        d=encoded_again(schema, pictures, rows, design),
        treatments=values[:, :-1],
        y=values[:, -1],
        index=rows.index,
        design=design,
        dropped=dropped,
        groups=grouping.hashes(rows),
        cluster_labels=grouping.cluster_labels(rows),
        fingerprints=fingerprints_of(schema, pictures, rows),
        source=source_of(rows, order, design, values, schema.width),
    )


def _encoded_targets(schema: Schema, rows: pd.DataFrame) -> Array:
    """The treatments and then the outcome (rows, p + 1), each contiguous."""
    columns = (*schema.treatments, schema.outcome)
    return side_by_side([column.encode(rows[column.name]) for column in columns], len(rows))
