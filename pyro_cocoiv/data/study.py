"""A table and the user's question about it, checked and encoded."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pyro_cocoiv.data.arguments import (
    Names,
    as_names,
    check_priors,
    cluster_names,
    refuse_overlap,
    require_single,
)
from pyro_cocoiv.data.covariates import describe_covariates, informative
from pyro_cocoiv.data.frames import Table, as_frame, with_levels
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.limits import MIN_CLUSTERS, MIN_ROWS, refuse_size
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
from pyro_cocoiv.data.redundancy import refuse_determined
from pyro_cocoiv.data.rows import usable_rows
from pyro_cocoiv.data.schema import listed, require_columns
from pyro_cocoiv.data.targets import describe_target, describe_treatment, refuse_rare
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.absorbing import singletons
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices


@dataclass(frozen=True)
class Study(Question):
    """A question and the rows that answer it.

    Attributes
    ----------
    d, x, y
        Encoded covariates (rows, features), treatment and outcome, as ``schema`` describes.
    index
        The user's labels for these rows.
    dropped
        How many of the table's rows are not among them, by what they had.
    groups
        A hash of each row's absorbed labels, by which later tables' groups are recognised.
    """

    d: Array
    x: Array
    y: Array
    index: pd.Index
    design: SamplingDesign
    dropped: Mapping[str, int]
    groups: Indices | None

    @property
    def rows_dropped(self) -> int:
        """The number of rows not used."""
        return sum(self.dropped.values())

    @property
    def rows(self) -> int:
        """The number of rows used."""
        return len(self.x)

    def thinned(self, limit: int) -> "Study":
        """This study, or a random part of it if it has more than ``limit`` rows."""
        return self if self.rows <= limit else self.subset(self.design.thinned(limit))

    def subset(self, rows: Indices) -> "Study":
        """Some of the rows, encoded as they are here."""
        x, y, design = self.x[rows], self.y[rows], self.design.subset(rows)
        d = np.asfortranarray(self.d[rows])
        return replace(self, d=d, x=x, y=y, index=self.index[rows], design=design, groups=None)

    def complete_positions(self, columns: Iterable[int] | None = None) -> Indices:
        """The rows with no gap in these covariates, or in any, less those then alone in a group."""
        gaps = self.schema.gaps(self.schema.positions if columns is None else columns)
        rows, absorbed = np.flatnonzero(~self.d[:, gaps].any(axis=1)), self.design.absorbed
        if absorbed is None or len(rows) == self.rows:
            return rows
        return rows[~singletons(absorbed[rows])]

    def complete_rows(self) -> "Study":
        """The study of the rows with no gap. Raises ``InputError`` if they are too few."""
        schema, rows = self.schema, self.complete_positions()
        if len(rows) == self.rows:
            return self
        enough = len(rows) >= max(MIN_ROWS, 2 * schema.width)
        if not enough or self.design.subset(rows).units < MIN_CLUSTERS:
            gappy = listed(column.name for column in schema.covariates if column.has_gaps)
            raise InputError(
                f"The linear model needs complete rows, and gaps in {gappy} leave {len(rows)}."
            )
        return self.subset(rows)

    def again(self, complete: Sequence[Hashable] = ()) -> "Study":
        """A :data:`Preparer` for rows that are already encoded, such as a saved fit's.

        Raises
        ------
        InputError
            If too few rows have a value in all the ``complete`` covariates.
        """
        schema = self.schema
        gappy = [j for j, c in enumerate(schema.covariates) if c.has_gaps and c.name in complete]
        if not gappy:
            return self
        if len(rows := self.complete_positions(gappy)) < MIN_ROWS:
            raise InputError(f"Too few rows: {len(rows)} have a value of {listed(complete)}.")
        columns = (
            replace(c, has_gaps=False) if c.name in complete else c for c in schema.covariates
        )
        study = self.subset(rows)
        return replace(
            study,
            schema=replace(schema, covariates=tuple(columns)),
            d=np.delete(study.d, schema.gaps(gappy), axis=1),
            complete=tuple(complete),
            dropped={**self.dropped, f"no value of {listed(complete)}": self.rows - len(rows)},
        )


# Gives a study. With ``complete=names``, it drops the rows that lack one of those covariates.
Preparer = Callable[..., Study]


def prepare(
    table: Table,
    treatment: Hashable,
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
    missing: Missing = None,
    counts: Names = None,
    standardize: bool = True,
    complete: Sequence[Hashable] = (),
) -> Study:
    """Check and encode a table. The arguments are :meth:`CoCoIV.fit`'s and :class:`Question`'s."""
    table, stated = as_frame(table), covariates is None and controls is not None
    frame = with_levels(table)
    passed = ("covariates",) * (covariates is not None) + ("missing",) * (missing is not None)
    instruments, controls = as_names(instruments), as_names(controls)
    candidates, priors = as_names(candidates), Priors() if priors is None else priors
    for part, name in {"treatment": treatment, "outcome": outcome, "weight": weights}.items():
        require_single(part, name, frame)
    grouping = Grouping(cluster_names(cluster, frame), weights, tuple(as_names(absorb)))
    reserved = [treatment, outcome, *grouping.names]
    others, left_out = [name for name in table.columns if name not in reserved], []
    if stated and (instruments or candidates):
        # The model is then fully stated, and the rest may be ids or later outcomes.
        declared = {*instruments, *candidates, *controls}
        left_out = [name for name in others if name not in declared]
        others = [name for name in others if name in declared]
    covariates = others if covariates is None else covariates
    names = as_names([*as_names(covariates), *instruments, *candidates, *controls])
    refuse_size(len(frame), len(names))
    require_columns(frame, [*reserved, *names])
    parts = {"the treatment": [treatment], "the outcome": [outcome], "a covariate": names}
    refuse_overlap({**parts, "part of the study design": [*grouping.cluster, *grouping.absorb]})
    moving = {"the treatment": [treatment], "the outcome": [outcome]}
    refuse_overlap({**moving, "the weights": [] if weights is None else [weights]})
    refuse_overlap({"an instrument": instruments, "a candidate": candidates, "a control": controls})
    if instruments and candidates:
        raise InputError(
            "Give instruments= or candidates=, not both. To favour some of the candidates, use "
            "priors=Priors(instrument={name: probability})."
        )
    check_priors(priors, frame, set(candidates or names) - {*instruments, *controls})

    needed = frame[as_names([*reserved, *names])]
    codes = codes_by_column(missing, [treatment, outcome, *names])
    require_columns(frame, codes)
    for name in (treatment, outcome):
        codes[name] = (*codes.get(name, ()), *unanswered(frame[name]))
    codes = {name: own for name, own in codes.items() if own}
    # pandas copies the labels in ``attrs`` at every step, so they stay behind.
    needed.attrs = {}
    rows, dropped = usable_rows(
        without_codes(needed, codes), treatment, outcome, grouping, complete
    )
    labels = {name: codebook(frame, name) for name in needed.columns}
    quantities = [name for name in names if rows[name].dtype != "category"]
    for name in (treatment, outcome, *quantities):
        refuse_doubtful(name, rows[name], labels[name])
    design = grouping.design(rows)
    if design.units < MIN_CLUSTERS:
        raise InputError(
            f"Clustering by {listed(grouping.cluster)} leaves one cluster, and clustered errors "
            f"need at least {MIN_CLUSTERS}."
        )
    targets = (
        describe_treatment(rows[treatment], labels[treatment]),
        describe_target("outcome", rows[outcome], labels[outcome]),
    )
    columns, unused = describe_covariates(rows, names, [*instruments, *candidates, *controls])
    counts = as_names(counts)
    for name in (name for name in counts if name not in names):
        raise InputError(
            f"counts= is for covariates, and {name!r} is not one. For the outcome, use "
            "outcome_model=outcomes.Count()."
        )
    columns = [own.as_count(rows[own.name]) if own.name in counts else own for own in columns]
    if not standardize:
        targets = targets[0].in_own_units(), targets[1].in_own_units()
        columns = [column.in_own_units() for column in columns]
    x, y = (column.encode(rows[column.name])[:, 0] for column in targets)
    refuse_rare("treatment", treatment, x[:, None])
    refuse_rare("outcome", outcome, y[:, None])
    preferred = [controls, instruments or candidates]
    schema, d, redundant = informative(columns, targets, rows, x, design, preferred)
    unused |= redundant
    for role, given in {"instrument": instruments, "candidate": candidates}.items():
        if given and all(name in unused for name in given):
            raise InputError(f"The {role} {given[0]!r} is {unused[given[0]]}.")
    refuse_determined(schema, d, x, y, design)
    if declared_at := [j for j, name in enumerate(schema.names) if name in instruments]:
        refuse_rare("instrument", schema.names[declared_at[0]], d[:, schema.values(declared_at)])
    return Study(
        schema=replace(schema, missing=codes),
        d=d,
        x=x,
        y=y,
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
    )


def preparer(*columns: Any, **arguments: Any) -> Preparer:
    """:func:`prepare` with these arguments, for calling more than once. It drains generators."""
    kept: Any = {k: list(own) if isinstance(own, Iterator) else own for k, own in arguments.items()}
    return partial(prepare, *columns, **kept)


def prepare_again(question: Question, table: Table) -> Study:
    """A table's usable rows, encoded as they were when the question was first asked."""
    schema, grouping = question.schema, question.grouping
    frame, targets = schema.cleaned(table), (schema.treatment, schema.outcome)
    names = schema.treatment.name, schema.outcome.name
    needed = as_names([*names, *grouping.names, *schema.names, *question.complete])
    require_columns(frame, needed)
    rows, dropped = usable_rows(frame[needed], *names, grouping, question.complete)
    x, y = (column.encode(rows[column.name])[:, 0] for column in targets)
    data = {"d": schema.encode(rows), "x": x, "y": y, "index": rows.index}
    design, groups = grouping.design(rows), grouping.hashes(rows)
    asked = {own.name: getattr(question, own.name) for own in fields(Question)}
    return Study(**asked, **data, design=design, dropped=dropped, groups=groups)
