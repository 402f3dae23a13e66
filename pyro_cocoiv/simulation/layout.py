"""The columns of a simulated table, in the order in which they are drawn."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.simulation.formulas import Formula
from pyro_cocoiv.simulation.groups import GroupColumn
from pyro_cocoiv.simulation.margins import Margin
from pyro_cocoiv.simulation.spelling import Spelling

# What the rows of a cluster share, beyond their columns.
Shock = Literal["instrument shock", "treatment shock", "outcome shock"]
# In causal order.
Role = Literal["control", "instrument", "unused", Shock, "treatment", "outcome"]


@dataclass(frozen=True)
class Field:
    """A column that is drawn or, given a ``formula``, computed.

    One with a ``group`` is drawn once for each of that column's groups. One with no ``spelling``
    is a group's effect, a shock or a factor, which the table does not show.
    """

    name: Hashable
    role: Role
    margin: Margin
    spelling: Spelling | None = None
    formula: Formula | None = None
    group: Hashable | None = None


@dataclass(frozen=True)
class TableLayout:
    """The ``fields`` and ``groups`` of a table, whose ``names`` are in the user's order.

    ``rows`` is how many it was learned from, and ``weights`` names any sampling weights.
    """

    fields: tuple[Field, ...]
    groups: tuple[GroupColumn, ...]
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

    def shared(self, group: Hashable | None) -> list[int]:
        """The positions of the fields that this column's groups draw. None stands for the rows."""
        return [j for j, field in enumerate(self.fields) if field.group == group]

    def frame(self, values: Array, members: list[Indices]) -> pd.DataFrame:
        """The user's table for ``values`` (rows, fields), and each row's place in each group."""
        columns = {
            f.name: f.spelling(values[:, j]) for j, f in enumerate(self.fields) if f.spelling
        }
        columns |= {g.name: g.column(own) for g, own in zip(self.groups, members, strict=True)}
        table = pd.DataFrame(dict(enumerate(columns[name] for name in self.names)))
        return table.set_axis(pd.Index(self.names, tupleize_cols=False), axis=1)
