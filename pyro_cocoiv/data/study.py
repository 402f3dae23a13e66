"""A table and the user's question about it, checked and encoded."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.covariates import describe_covariates, informative
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.limits import MIN_CLUSTERS, MIN_UNUSUAL_ROWS, refuse_size
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.data.redundancy import refuse_determined
from pyro_cocoiv.data.rows import usable_rows
from pyro_cocoiv.data.schema import Table, as_frame, listed, require_columns
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices, unusual_rows

Names = Iterable[Hashable] | None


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
        d, x, y, design = self.d[rows], self.x[rows], self.y[rows], self.design.subset(rows)
        return replace(self, d=d, x=x, y=y, index=self.index[rows], design=design, groups=None)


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
    standardize: bool = True,
    complete: Sequence[Hashable] = (),
) -> Study:
    """Check and encode a table. The arguments are :meth:`CoCoIV.fit`'s and :class:`Question`'s."""
    frame, stated = as_frame(table), covariates is None and controls is not None
    instruments, controls = _names(instruments), _names(controls)
    candidates, priors = _names(candidates), Priors() if priors is None else priors
    _names([treatment, outcome, weights])  # Refuses an array passed in place of a name.
    grouping = Grouping(cluster_names(cluster, frame), weights, tuple(_names(absorb)))
    reserved = [treatment, outcome, *grouping.names]
    others, left_out = [name for name in frame.columns if name not in reserved], []
    if stated and (instruments or candidates):
        # The model is then fully stated, and the rest may be ids or later outcomes.
        declared = {*instruments, *candidates, *controls}
        left_out = [name for name in others if name not in declared]
        others = [name for name in others if name in declared]
    covariates = others if covariates is None else covariates
    names = _names([*_names(covariates), *instruments, *candidates, *controls])
    refuse_size(len(frame), len(names))
    require_columns(frame, [*reserved, *names])
    parts = {"the treatment": [treatment], "the outcome": [outcome], "a covariate": names}
    _refuse_overlap({**parts, "part of the study design": [*grouping.cluster, *grouping.absorb]})
    moving = {"the treatment": [treatment], "the outcome": [outcome]}
    _refuse_overlap({**moving, "the weights": [] if weights is None else [weights]})
    _refuse_overlap(
        {"an instrument": instruments, "a candidate": candidates, "a control": controls}
    )
    if instruments and candidates:
        raise InputError(
            "Give instruments= or candidates=, not both. To favour some of the candidates, use "
            "priors=Priors(instrument={name: probability})."
        )
    _check_priors(priors, frame, set(candidates or names) - {*instruments, *controls})

    needed = frame[_names([*reserved, *names])]
    rows, dropped = usable_rows(needed, treatment, outcome, grouping, complete)
    design = grouping.design(rows)
    if design.units < MIN_CLUSTERS:
        raise InputError(
            f"Clustering by {listed(grouping.cluster)} leaves one cluster, and clustered errors "
            f"need at least {MIN_CLUSTERS}."
        )
    targets = _target("treatment", rows[treatment]), _target("outcome", rows[outcome])
    columns, unused = describe_covariates(rows, names, [*instruments, *candidates, *controls])
    if not standardize:
        targets = targets[0].in_own_units(), targets[1].in_own_units()
        columns = [column.in_own_units() for column in columns]
    x, y = (column.encode(rows[column.name])[:, 0] for column in targets)
    _refuse_rare("treatment", treatment, x[:, None])
    _refuse_rare("outcome", outcome, y[:, None])
    preferred = [controls, instruments or candidates]
    schema, d, redundant = informative(columns, targets, rows, x, design, preferred)
    unused |= redundant
    for role, given in {"instrument": instruments, "candidate": candidates}.items():
        if given and all(name in unused for name in given):
            raise InputError(f"The {role} {given[0]!r} is {unused[given[0]]}.")
    refuse_determined(schema, d, x, y, design)
    if declared_at := [j for j, name in enumerate(schema.names) if name in instruments]:
        _refuse_rare("instrument", schema.names[declared_at[0]], d[:, schema.values(declared_at)])
    return Study(
        schema=schema,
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
        dropped=dropped,
        groups=grouping.hashes(rows),
    )


def prepare_again(question: Question, table: Table) -> Study:
    """A table's usable rows, encoded as they were when the question was first asked."""
    frame, schema, grouping = as_frame(table), question.schema, question.grouping
    targets = schema.treatment, schema.outcome
    names = schema.treatment.name, schema.outcome.name
    needed = _names([*names, *grouping.names, *schema.names, *question.complete])
    require_columns(frame, needed)
    rows, dropped = usable_rows(frame[needed], *names, grouping, question.complete)
    x, y = (column.encode(rows[column.name])[:, 0] for column in targets)
    data = {"d": schema.encode(rows), "x": x, "y": y, "index": rows.index}
    design, groups = grouping.design(rows), grouping.hashes(rows)
    return Study(**vars(question), **data, design=design, dropped=dropped, groups=groups)


def cluster_names(cluster: Hashable | Names, frame: pd.DataFrame) -> tuple[Hashable, ...]:
    """No name, one or two. A tuple is one name if the frame has a column of that name."""
    single = types.is_hashable(cluster) and cluster in list(frame.columns)
    names = _names(cast(Names, [cluster] if single else cluster))
    if len(names) > 2:
        raise InputError("cluster takes the names of one or two columns in the table.")
    return tuple(names)


def _names(names: Names) -> list[Hashable]:
    if names is None:
        return []
    # A Series of numbers under labels of its own is a mapping too.
    weighted = isinstance(names, pd.Series) and not types.is_integer_dtype(names.index)
    if isinstance(names, Mapping) or (weighted and types.is_float_dtype(names)):
        raise InputError(
            "Give a list of columns, not a mapping. To say how likely each is to be an instrument, "
            "use priors=Priors(instrument={name: probability})."
        )
    try:
        return [names] if isinstance(names, str | int) else list(dict.fromkeys(names))
    except TypeError as error:
        raise InputError(
            "Give columns by their names in the table, not by their values."
        ) from error


def _check_priors(priors: Priors, frame: pd.DataFrame, open_columns: set[Hashable]) -> None:
    if not isinstance(priors, Priors):
        raise InputError(f"priors must be a Priors, not {type(priors).__name__}.")
    require_columns(frame, priors.instrument)
    for name in (name for name in priors.instrument if name not in open_columns):
        raise InputError(
            f"Priors gives {name!r} a probability, but it is not a covariate whose role is open."
        )


def _refuse_overlap(parts: Mapping[str, Sequence[Hashable]]) -> None:
    seen: dict[Hashable, str] = {}
    for part, names in parts.items():
        for name in names:
            if seen.setdefault(name, part) != part:
                raise InputError(f"Column {name!r} cannot be both {seen[name]} and {part}.")


def _target(label: str, values: pd.Series) -> Column:
    column = Column.describe(values.name, values, numeric=True)
    if len(column.levels) == 1:
        raise InputError(f"The {label} {column.name!r} is constant.")
    if column.kind == "categorical":
        raise InputError(
            f"The {label} {column.name!r} has {len(column.levels)} labels, such as "
            f"{column.levels[0]!r}. It must hold numbers, or exactly two labels."
        )
    return column


def _refuse_rare(label: str, name: Hashable, values: Array) -> None:
    """Robust errors shrink to nothing when a few rows carry all the variation."""
    least = min(MIN_UNUSUAL_ROWS, len(values) // 6)
    if (count := unusual_rows(values)) < least:
        raise InputError(
            f"The {label} {name!r} is constant but for {count} of its rows, and at least "
            f"{least} must differ."
        )
