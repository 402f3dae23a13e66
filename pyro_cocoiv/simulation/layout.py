"""The columns of a simulated table, in the order in which they are drawn."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Literal, get_args

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Column, tidy_values
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.simulation.formulas import MAX_COLUMNS, Formula, find_formulas
from pyro_cocoiv.simulation.groups import Group, hidden_effects
from pyro_cocoiv.simulation.margins import CELLS, Margin, is_common
from pyro_cocoiv.simulation.spelling import Spelling

Role = Literal["control", "instrument", "unused", "treatment", "outcome"]

# An absorbed column with more levels than this names units, and is no category to keep.
_MAX_ABSORBED_LEVELS = 40


@dataclass(frozen=True)
class Field:
    """A column that is drawn or, given a ``formula``, computed.

    One with no ``spelling`` is hidden: an effect that each group of the column ``name`` draws once.
    """

    name: Hashable
    role: Role
    margin: Margin
    spelling: Spelling | None = None
    formula: Formula | None = None


@dataclass(frozen=True)
class Layout:
    """The ``fields`` and ``groups`` of a table, whose ``names`` are in the user's order.

    ``rows`` is how many it was learned from, and ``weights`` names any sampling weights.
    """

    fields: tuple[Field, ...]
    groups: tuple[Group, ...]
    names: tuple[Hashable, ...]
    rows: int
    weights: Hashable | None

    @cached_property
    def place(self) -> dict[Hashable, int]:
        """The position among the fields of each column that is one."""
        return {field.name: j for j, field in enumerate(self.fields) if field.spelling}

    @cached_property
    def owners(self) -> Indices:
        """The position of the field that each feature belongs to."""
        widths = [len(field.margin.features(np.empty(0))) for field in self.fields]
        return np.repeat(np.arange(len(widths)), widths)

    def having(self, *roles: Role) -> list[int]:
        """The positions of the fields with these roles."""
        return [j for j, field in enumerate(self.fields) if field.role in roles]

    def hidden(self, group: Group) -> list[int]:
        """The positions of a group's effects."""
        return [j for j, f in enumerate(self.fields) if not f.spelling and f.name == group.name]

    def frame(self, values: Array, members: list[Indices]) -> pd.DataFrame:
        """The user's table for ``values`` (rows, fields), and each row's place in each group."""
        columns = {
            f.name: f.spelling(values[:, j]) for j, f in enumerate(self.fields) if f.spelling
        }
        columns |= {g.name: g.column(own) for g, own in zip(self.groups, members, strict=True)}
        table = pd.DataFrame(dict(enumerate(columns[name] for name in self.names)))
        return table.set_axis(pd.Index(self.names, tupleize_cols=False), axis=1)


def lay_out(study: Study, source: pd.DataFrame, split: frozenset[int]) -> tuple[Layout, Array]:
    """The layout of a study's rows as the user gave them, and their values (rows, fields).

    ``split`` has the positions of the instruments among the covariates.
    """
    schema, grouping = study.schema, study.grouping
    roles: dict[Hashable, Role] = dict.fromkeys(study.unused, "unused")
    roles |= dict.fromkeys([*grouping.names, *schema.names], "control")
    roles |= dict.fromkeys(study.names(split), "instrument")
    roles |= dict.fromkeys(schema.targets, "treatment") | {schema.outcome.name: "outcome"}
    if grouping.frequency is not None and grouping.frequency not in schema.names:
        source = source.copy(deep=False)
        source[grouping.frequency] = pd.Series(1, source.index, source[grouping.frequency].dtype)
    effects = hidden_effects(study, split)
    hidden, drawn, groups = [], [], []
    # The schema's order is that of the columns' content, and owes nothing to the user's.
    for name in dict.fromkeys(
        [
            *sorted(grouping.names, key=str),
            *schema.names,
            *sorted(study.unused, key=str),
            *schema.targets,
        ]
    ):
        if name not in source:
            continue
        read = _read(study, name, source[name], roles[name])
        if isinstance(read, Group):
            groups.append(read)
            for values in effects.get(name, np.empty((0, 0))).T:
                hidden.append((Field(name, roles[name], Margin.of(values)), values))
        else:
            drawn.append(read)
    # A column of many labels is hard to predict and easy to read, so it comes early.
    drawn.sort(
        key=lambda own: (_stage(own[0]), -len(own[0].margin.shares) * (not own[0].margin.ordered))
    )
    fields, columns = zip(*hidden, *drawn, strict=True)
    fields, values = _with_formulas(fields, np.array(columns).T)
    layout = Layout(fields, tuple(groups), tuple(source.columns), len(source), grouping.weights)
    return layout, np.array([f.margin.nearest(v) for f, v in zip(fields, values.T, strict=True)]).T


def _read(
    study: Study, name: Hashable, given: pd.Series, role: Role
) -> Group | tuple[Field, Array]:
    """A column as a field with its values, or else as a group."""
    schema, grouping = study.schema, study.grouping
    known = {own.name: own for own in (*schema.covariates, *schema.treatments, schema.outcome)}
    invented = Group(name, given.nunique(), Spelling.of(given))
    absorbed = name in grouping.absorb
    if (
        name in (*grouping.cluster, grouping.unit)
        or (absorbed and invented.count > _MAX_ABSORBED_LEVELS)
        or "identifier" in study.unused.get(name, "")
    ):
        return invented
    category = isinstance(given.dtype, pd.CategoricalDtype)
    try:
        column = known.get(name) or Column.describe(
            name, given.astype("category") if absorbed else given
        )
    except InputError:
        return invented
    if column.is_quantity:
        values = tidy_values(name, given).to_numpy()
    else:
        values = column.decode(column.encode(given))
    labels, target = category or not column.is_quantity, role in ("treatment", "outcome")
    if labels and is_common(values).mean() < 0.5:
        if not target and column.kind != "coded":
            return invented
        labels = column.kind == "coded"
    ordered = len(column.levels) <= 2 or (category and given.cat.ordered)
    # A cell hides what goes on within it, which would shrink the effect by about a hundredth.
    margin = Margin.of(values, labels, bool(ordered), CELLS * (4 if target else 1))
    spelling = Spelling.of(given, values, margin.heaps if margin.discrete else None)
    if column.kind == "coded":
        return replace(invented, spelling=spelling)
    return Field(name, role, margin, spelling), values


def _stage(field: Field) -> int:
    return get_args(Role).index(field.role)


def _with_formulas(fields: tuple[Field, ...], values: Array) -> tuple[tuple[Field, ...], Array]:
    """The fields with their formulas, and both reordered so that a formula follows its inputs."""
    usable = [
        j for j, f in enumerate(fields) if f.spelling and f.margin.ordered and f.margin.gaps < 1
    ]
    usable = usable[-MAX_COLUMNS:]
    stages = np.array([_stage(fields[j]) for j in usable])
    unused = [k for k, j in enumerate(usable) if fields[j].role == "unused"]
    found = find_formulas(values[:, usable], stages, unused)
    formulas = {usable[k]: formula.moved(dict(enumerate(usable))) for k, formula in found.items()}
    depth = dict.fromkeys(range(len(fields)), 0)
    for j in TopologicalSorter({j: own.inputs for j, own in formulas.items()}).static_order():
        depth[j] = (
            1 + max((depth[k] for k in formulas[j].inputs), default=0) if j in formulas else 0
        )
    order = sorted(depth, key=lambda j: (_stage(fields[j]) if fields[j].spelling else -1, depth[j]))
    place = {j: k for k, j in enumerate(order)}
    moved = {j: formula.moved(place) for j, formula in formulas.items()}
    return tuple(replace(fields[j], formula=moved.get(j)) for j in order), values[:, order]
