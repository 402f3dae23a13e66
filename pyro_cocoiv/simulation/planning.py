"""Read the user's rows into a layout: what each column is, and when it is drawn."""

from collections.abc import Hashable
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import get_args

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Column, tidy_values
from pyro_cocoiv.data.covariates import IDENTIFIER
from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.rarity import hardly_varies, is_common
from pyro_cocoiv.data.spellings import as_category
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.absorbing import nested
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.simulation.formulas import MAX_COLUMNS, find_formulas
from pyro_cocoiv.simulation.groups import GroupColumn, hidden_effects
from pyro_cocoiv.simulation.layout import Field, Role, TableLayout
from pyro_cocoiv.simulation.margins import CELLS, Margin
from pyro_cocoiv.simulation.program import MAX_PARENTS
from pyro_cocoiv.simulation.shocks import cluster_shocks
from pyro_cocoiv.simulation.spelling import Spelling

Filled = tuple[Field, Array]

# An absorbed column with more levels than this names units, and is no category to keep.
_MAX_ABSORBED_LEVELS = 40
_FACTORS = 4


def lay_out(study: Study, source: pd.DataFrame, split: frozenset[int]) -> tuple[TableLayout, Array]:
    """The layout of a study's rows as the user gave them, and their values (rows, fields).

    ``split`` has the positions of the instruments among the covariates.
    """
    schema, grouping = study.schema, study.grouping
    # The schema's order is that of the columns' content, so the user's order changes nothing.
    roles: dict[Hashable, Role] = dict.fromkeys(sorted(grouping.names, key=str), "control")
    roles |= dict.fromkeys(schema.names, "control")
    roles |= dict.fromkeys(study.names(split), "instrument")
    roles |= {name: "unused" for name in sorted(study.unused, key=str) if name not in roles}
    roles |= dict.fromkeys(schema.targets, "treatment")
    roles[schema.outcome.name] = "outcome"
    if grouping.frequency in source and grouping.frequency not in schema.names:
        source = source.copy(deep=False)
        source[grouping.frequency] = pd.Series(1, source.index, source[grouping.frequency].dtype)
    read = [_read(study, source[name], role) for name, role in roles.items() if name in source]
    groups = {own.name: own for own in read if isinstance(own, GroupColumn)}
    filled = [own for own in read if not isinstance(own, GroupColumn)]
    if units := [name for name in (*grouping.cluster, *grouping.absorb) if name in groups]:
        finest = max(units, key=lambda name: groups[name].count)
        filled = [_within(*own, source[finest]) for own in filled]
    hidden = [
        (Field(name, roles[name], Margin.of(values), group=name), values)
        for name, effects in hidden_effects(study, split, groups).items()
        for values in effects.T
    ]
    hidden += [
        (Field(name, role, Margin.of(values), group=name), values)
        for name in grouping.cluster
        if name in groups
        for role, values in cluster_shocks(study, split, groups, _members(source[name]))
    ]
    fields, values = _in_order([*hidden, *_factors(filled), *filled])
    names = tuple(source.columns)
    return TableLayout(fields, tuple(groups.values()), names, len(source), grouping.weights), values


def _read(study: Study, given: pd.Series, role: Role) -> GroupColumn | Filled:
    """A column as a field with its values, or else as a group."""
    schema, grouping, name = study.schema, study.grouping, given.name
    absorbed, target = name in grouping.absorb, role in ("treatment", "outcome")

    def invented() -> GroupColumn:
        spelling = Spelling.of(given)
        # Text that is all digits would be read as a quantity, which only periods should be.
        prefix = f"{name} " if spelling.text and name != grouping.time else ""
        return GroupColumn(name, given.nunique(), spelling, prefix)

    units = name in (*grouping.cluster, grouping.unit) or study.unused.get(name) == IDENTIFIER
    many = absorbed and given.nunique() > _MAX_ABSORBED_LEVELS
    # The label of a unit may be a person's, and that of a period is not.
    if units or (many and name != grouping.time):
        return invented()
    if (
        isinstance(given.dtype, pd.PeriodDtype)
        and not absorbed
        and name == grouping.time
        and name not in schema.names
    ):
        ordinals = given.astype("int64").to_numpy(float)
        return Field(name, role, Margin.of(ordinals), Spelling.of(given)), ordinals
    known = (
        own for own in (*schema.covariates, *schema.treatments, schema.outcome) if own.name == name
    )
    try:
        column = next(known, None) or Column.describe(
            name, as_category(given) if absorbed else given
        )
    except InputError:
        return invented()
    values = (
        tidy_values(name, given).to_numpy()
        if column.is_quantity
        else column.decode(column.encode(given))
    )
    category = isinstance(given.dtype, pd.CategoricalDtype)
    labels, keepable = category or not column.is_quantity, is_common(values).mean() >= 0.5
    if labels and not (keepable or target):
        return invented()
    ordered = len(column.levels) <= 2 or (category and given.cat.ordered)
    # A cell hides what goes on within it, which would shrink the effect by about a hundredth.
    margin = Margin.of(values, labels and keepable, bool(ordered), CELLS * (4 if target else 1))
    spelling = Spelling.of(
        given, values, margin.heaps if margin.discrete and margin.gaps < 1 else None
    )
    if column.kind == "coded" or many:
        return GroupColumn(name, len(spelling.labels), spelling)
    return Field(name, role, margin, spelling), values


def _within(field: Field, values: Array, groups: pd.Series) -> Filled:
    """A covariate, with its group if it has one value in each. Groups of two prove too little."""
    members, levels = _members(groups), _members(values)
    covariate = field.role not in ("treatment", "outcome")
    constant = covariate and 2 * members.max() < len(members) and nested(members, levels)
    return replace(field, group=groups.name) if constant else field, values


def _members(labels: pd.Series | Array) -> Indices:
    return pd.factorize(labels, use_na_sentinel=False)[0]


def _factors(filled: list[Filled]) -> list[Filled]:
    """The main axes of a wide table's covariates, which tie more of them than their parents can."""
    from sklearn.utils.extmath import randomized_svd

    covariates = [own for own in filled if own[0].role not in ("treatment", "outcome")]
    if len(covariates) <= MAX_PARENTS:
        return []
    values = np.array([field.margin.standardized(own) for field, own in covariates]).clip(-3, 3)
    axes = randomized_svd(values.T, _FACTORS, random_state=0)[0].T
    return [(Field("factor", "unused", Margin.of(axis)), axis) for axis in axes]


def _stage(field: Field) -> int:
    """What groups share is drawn first, then any factors, and then the rest by role."""
    stages = get_args(Role)
    if field.group is None and field.spelling is None:
        return -1
    return stages.index(field.role) - len(stages) * (field.group is not None)


def _in_order(filled: list[Filled]) -> tuple[tuple[Field, ...], Array]:
    """The fields as they are drawn, with any formulas, and their possible values (rows, fields)."""
    fields, values = [field for field, _ in filled], np.array([own for _, own in filled]).T
    usable = [
        j for j, f in enumerate(fields) if f.spelling and f.margin.ordered and f.margin.gaps < 1
    ]
    usable = usable[-MAX_COLUMNS:]
    # A formula that a few rows alone bear out would have their values as its weights.
    rare = [j for j in usable if hardly_varies(values[:, j])]
    usable = [j for j in usable if j not in rare]
    odd = values[:, rare] != [np.nanmedian(values[:, j]) for j in rare]
    plain = values[~(odd & ~np.isnan(values[:, rare])).any(axis=1)]
    unused = [k for k, j in enumerate(usable) if fields[j].role == "unused"]
    stages = np.array([_stage(fields[j]) for j in usable])
    found = find_formulas(plain[:, usable], stages, unused) if len(plain) >= MIN_POOLED_ROWS else {}
    formulas = {usable[k]: formula.moved(dict(enumerate(usable))) for k, formula in found.items()}
    # A column of many labels is hard to predict and easy to read, so it comes early.
    turn = [0 if field.margin.ordered else -len(field.margin.shares) for field in fields]
    for j in TopologicalSorter({j: own.inputs for j, own in formulas.items()}).static_order():
        if j in formulas:
            turn[j] = 1 + max((turn[k] for k in formulas[j].inputs), default=0)
    order = sorted(range(len(fields)), key=lambda j: (_stage(fields[j]), turn[j]))
    moved = {j: own.moved({j: k for k, j in enumerate(order)}) for j, own in formulas.items()}
    possible = np.array([fields[j].margin.nearest(values[:, j]) for j in order]).T
    return tuple(replace(fields[j], formula=moved.get(j)) for j in order), possible
