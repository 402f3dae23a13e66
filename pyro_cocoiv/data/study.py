"""A table and the user's question about it, checked and encoded."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import Column, tidy_values
from pyro_cocoiv.data.covariates import describe_covariates, informative
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.limits import MIN_CLUSTERS, MIN_ROWS, MIN_UNUSUAL_ROWS, refuse_size
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.data.redundancy import refuse_determined
from pyro_cocoiv.data.schema import Table, as_frame, require_columns
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, unusual_rows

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
    """

    d: Array
    x: Array
    y: Array
    index: pd.Index
    design: SamplingDesign
    rows_dropped: int

    @property
    def rows(self) -> int:
        """The number of rows used."""
        return len(self.x)

    def thinned(self, limit: int) -> "Study":
        """This study, or a random part of it if it has more than ``limit`` rows."""
        if self.rows <= limit:
            return self
        rows = self.design.thinned(limit)
        d, x, y, design = self.d[rows], self.x[rows], self.y[rows], self.design.subset(rows)
        return replace(self, d=d, x=x, y=y, index=self.index[rows], design=design)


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
    cluster: Hashable | None = None,
    weights: Hashable | None = None,
    absorb: Names = None,
    standardize: bool = True,
) -> Study:
    """Check and encode a table. The arguments are those of :meth:`CoCoIV.fit`."""
    frame, instruments, controls = as_frame(table), _names(instruments), _names(controls)
    candidates, priors = _names(candidates), Priors() if priors is None else priors
    _names([treatment, outcome, cluster, weights])  # Refuses an array passed in place of a name.
    grouping = Grouping(cluster, weights, tuple(_names(absorb)))
    reserved = [treatment, outcome, *grouping.names]
    if covariates is None:
        covariates = [name for name in frame.columns if name not in reserved]
    names = _names([*_names(covariates), *instruments, *candidates, *controls])
    refuse_size(len(frame), len(names))
    require_columns(frame, [*reserved, *names])
    parts = {"the treatment": [treatment], "the outcome": [outcome], "a covariate": names}
    _refuse_overlap({**parts, "part of the study design": grouping.names})
    _refuse_overlap(
        {"an instrument": instruments, "a candidate": candidates, "a control": controls}
    )
    if instruments and candidates:
        raise InputError(
            "Give instruments= or candidates=, not both. To favour some of the candidates, use "
            "priors=Priors(instrument={name: probability})."
        )
    _check_priors(priors, frame, set(candidates or names) - {*instruments, *controls})

    rows = _usable_rows(frame[[*reserved, *names]], treatment, outcome, grouping)
    design = grouping.design(rows)
    if design.units < MIN_CLUSTERS:
        raise InputError(
            f"Column {cluster!r} has {design.units} clusters, and clustered errors need at least "
            f"{MIN_CLUSTERS}."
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
    for name in (name for name in instruments if name not in unused):
        _refuse_rare("instrument", name, d[:, schema.features([schema.names.index(name)])])
    return Study(
        schema=schema,
        d=d,
        x=x,
        y=y,
        index=rows.index,
        grouping=grouping,
        design=design,
        instruments=frozenset(j for j, name in enumerate(schema.names) if name in instruments),
        controls=frozenset(j for j, name in enumerate(schema.names) if name in controls),
        candidates=frozenset(j for j, name in enumerate(schema.names) if name in candidates),
        priors=priors,
        covariates=tuple(names),
        unused=unused,
        rows_dropped=len(frame) - len(rows),
    )


def prepare_again(question: Question, table: Table) -> Study:
    """A table's usable rows, encoded as they were when the question was first asked."""
    frame, schema, grouping = as_frame(table), question.schema, question.grouping
    targets = schema.treatment, schema.outcome
    needed = [*(column.name for column in targets), *grouping.names, *schema.names]
    require_columns(frame, needed)
    rows = _usable_rows(frame[needed], schema.treatment.name, schema.outcome.name, grouping)
    x, y = (column.encode(rows[column.name])[:, 0] for column in targets)
    data = {"d": schema.encode(rows), "x": x, "y": y, "index": rows.index}
    dropped = len(frame) - len(rows)
    return Study(**vars(question), **data, design=grouping.design(rows), rows_dropped=dropped)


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


def _usable_rows(
    frame: pd.DataFrame, treatment: Hashable, outcome: Hashable, grouping: Grouping
) -> pd.DataFrame:
    """The rows that have a treatment, an outcome and a weight other than zero."""
    usable = grouping.read_weights(frame) != 0
    for name in (treatment, outcome):
        usable &= tidy_values(name, frame[name]).notna().to_numpy()
    if usable.sum() < MIN_ROWS:
        raise InputError(
            f"Too few rows: {usable.sum()} have both {treatment!r} and {outcome!r}, "
            f"and at least {MIN_ROWS} are needed."
        )
    if usable.all():
        return frame
    for name in frame.columns.drop(grouping.names):
        tidy_values(name, frame[name])  # So that an error gives the row's place in the whole table.
    return frame[usable]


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
    if (count := unusual_rows(values)) < MIN_UNUSUAL_ROWS:
        raise InputError(
            f"The {label} {name!r} is constant but for {count} of its rows, and at least "
            f"{MIN_UNUSUAL_ROWS} must differ."
        )
