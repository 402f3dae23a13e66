"""A table and the user's question about it, checked and encoded."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Column, tidy_values
from pyro_cocoiv.data.redundancy import redundant_columns, refuse_determined
from pyro_cocoiv.data.schema import Schema, require_columns
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.linalg import Array, Indices, standardized

MIN_ROWS = 100
MIN_CLUSTERS = 20
MAX_FEATURES = 5_000

Names = Iterable[Hashable] | None


@dataclass(frozen=True)
class Study:
    """The rows that an analysis uses.

    Attributes
    ----------
    d, x, y
        Encoded covariates (rows, features), treatment and outcome, as ``schema`` describes.
    index
        The user's labels for these rows.
    clusters
        A code from 0 up for each row, or None when rows are independent.
    instruments, controls
        Positions in ``schema.covariates`` of the columns whose role the user declared.
    covariates
        Every covariate's name in the user's order, those in ``unused`` included.
    unused
        The covariates that carry no information, each with the reason.
    """

    schema: Schema
    d: Array
    x: Array
    y: Array
    index: pd.Index
    clusters: Indices | None
    instruments: frozenset[int]
    controls: frozenset[int]
    covariates: tuple[Hashable, ...]
    unused: Mapping[Hashable, str]
    rows_dropped: int

    @property
    def rows(self) -> int:
        """The number of rows used."""
        return len(self.x)


def prepare(
    frame: pd.DataFrame,
    treatment: Hashable,
    outcome: Hashable,
    covariates: Names = None,
    instruments: Names = None,
    controls: Names = None,
    cluster: Hashable | None = None,
    standardize: bool = True,
) -> Study:
    """Check and encode a table. The arguments are those of :meth:`CoCoIV.fit`."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The table must be a pandas DataFrame, not {type(frame).__name__}.")
    instruments, controls = _names(instruments), _names(controls)
    parts = {"the treatment": [treatment], "the outcome": [outcome]}
    parts["the cluster"] = [] if cluster is None else [cluster]
    reserved = [treatment, outcome, *parts["the cluster"]]
    if covariates is None:
        covariates = [name for name in frame.columns if name not in reserved]
    names = _names([*_names(covariates), *instruments, *controls])
    require_columns(frame, [*reserved, *names])
    _refuse_overlap({**parts, "a covariate": names})
    _refuse_overlap({"an instrument": instruments, "a control": controls})

    complete = np.ones(len(frame), dtype=bool)
    for name in (treatment, outcome):
        complete &= tidy_values(name, frame[name]).notna().to_numpy()
    if complete.sum() < MIN_ROWS:
        raise InputError(
            f"Too few rows: {complete.sum()} have both {treatment!r} and {outcome!r}, "
            f"and at least {MIN_ROWS} are needed."
        )
    _refuse_width(len(names), int(complete.sum()))
    for name in names if not complete.all() else ():
        tidy_values(name, frame[name])  # So that an error gives the row's place in the whole table.
    rows = frame.loc[complete, [*reserved, *names]]
    targets = _target("treatment", rows[treatment]), _target("outcome", rows[outcome])
    columns = [Column.describe(name, rows[name]) for name in names]
    if not standardize:
        targets = targets[0].in_own_units(), targets[1].in_own_units()
        columns = [column.in_own_units() for column in columns]
    x, y = (column.encode(rows[column.name])[:, 0] for column in targets)
    _refuse_width(sum(column.width for column in columns), len(rows))
    schema, d, unused = _informative(columns, targets, rows, x, instruments, controls)
    refuse_determined(schema, d, x, y)
    return Study(
        schema=schema,
        d=d,
        x=x,
        y=y,
        index=rows.index,
        clusters=None if cluster is None else _cluster_codes(rows[cluster]),
        instruments=frozenset(j for j, name in enumerate(schema.names) if name in instruments),
        controls=frozenset(j for j, name in enumerate(schema.names) if name in controls),
        covariates=tuple(names),
        unused=unused,
        rows_dropped=len(frame) - len(rows),
    )


def _names(names: Names) -> list[Hashable]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _refuse_overlap(parts: Mapping[str, Sequence[Hashable]]) -> None:
    seen: dict[Hashable, str] = {}
    for part, names in parts.items():
        for name in names:
            if seen.setdefault(name, part) != part:
                raise InputError(f"Column {name!r} cannot be both {seen[name]} and {part}.")


def _refuse_width(features: int, rows: int) -> None:
    if features == 0:
        raise InputError("The table has no covariates to look for an instrument in.")
    if features > MAX_FEATURES:
        raise InputError(
            f"The covariates make {features:,} features, and the limit is {MAX_FEATURES:,}."
        )
    if rows < 2 * features:
        raise InputError(
            f"Too few rows: {rows:,} for {features:,} covariate features, and at least twice "
            "as many rows as features are needed."
        )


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


def _informative(
    columns: Sequence[Column],
    targets: tuple[Column, Column],
    rows: pd.DataFrame,
    x: Array,
    instruments: Sequence[Hashable],
    controls: Sequence[Hashable],
) -> tuple[Schema, Array, dict[Hashable, str]]:
    """Set aside constant and redundant covariates, and put the rest in a canonical order."""
    features = {column.name: column.encode(rows[column.name]) for column in columns}
    unused = {name: "constant" for name, block in features.items() if not np.ptp(block, 0).any()}
    varying = [column for column in columns if column.name not in unused]
    if not varying:
        raise InputError("Every covariate is constant.")

    def strength(column: Column) -> tuple[float, str]:
        correlations = standardized(features[column.name]).T @ standardized(x) / len(x)
        return -round(float(np.abs(correlations).max()), 8), str(column.name)

    def encoded(chosen: Sequence[Column]) -> tuple[Schema, Array]:
        return Schema(tuple(chosen), *targets), np.hstack([features[c.name] for c in chosen])

    # Ordering by content makes the result independent of the table's column order.
    varying.sort(key=strength)
    schema, d = encoded(varying)
    rank = {**dict.fromkeys(controls, 0), **dict.fromkeys(instruments, 1)}
    order = sorted(range(len(varying)), key=lambda j: rank.get(varying[j].name, 2))
    for position in redundant_columns(schema, d, order):
        unused[varying[position].name] = "a linear combination of other columns"
    if instruments and all(name in unused for name in instruments):
        raise InputError(f"The instrument {instruments[0]!r} is {unused[instruments[0]]}.")
    return *encoded([column for column in varying if column.name not in unused]), unused


def _cluster_codes(values: pd.Series) -> Indices:
    codes, labels = pd.factorize(values)
    if (codes < 0).any():
        raise InputError(f"The cluster column {values.name!r} has missing values.")
    if len(labels) < MIN_CLUSTERS:
        raise InputError(
            f"Column {values.name!r} has {len(labels)} clusters, and clustered errors need at "
            f"least {MIN_CLUSTERS}."
        )
    return codes
