"""The rows that a table model runs on: a minibatch of the user's, or new ones that it fills in."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.simulation.program import PREDICTIONS, Conditional, TableModel

_VALUES_AT_ONCE = 4_000_000
_ROWS_AT_ONCE = 10_000


class Fitted(Protocol):
    """What the rest of a fit makes of ``values`` (rows, fields), as far as they are filled in."""

    def covariates(self, values: Array) -> dict[int, Array]:
        """By position, the fields that the user's own story draws in place of these."""

    def treatment(self, values: Array) -> Array:
        """The treatment (2, rows) as Z predicts it, and as Z and C do."""

    def response(self, values: Array) -> Array:
        """h(x, w) (rows,), or NaN."""


@dataclass(frozen=True)
class Minibatch:
    """Observed ``features`` (features, rows), and ``cells`` (rows, columns) by site."""

    features: Tensor
    cells: dict[str, Tensor]
    total: int

    def sample(self, name: str, conditional: Conditional) -> None:
        rows = self.features.shape[1]
        with pyro.plate(f"rows of {name}", rows), poutine.scale(scale=self.total / rows):
            cells = conditional(self.features, slice(None)).to_event(1)
            pyro.sample(name, cells, obs=self.cells[name])


class Sheet:
    """Rows that are filled in field by field. A model draws those that are ``wanted``."""

    def __init__(
        self, model: TableModel, rows: int, fitted: Fitted, wanted: Collection[int] = ()
    ) -> None:
        self.model, self.fitted, self.wanted = model, fitted, set(wanted)
        self.values = np.full((rows, len(model.layout.fields)), np.nan, order="F")
        self.features = model.slopes.new_zeros(model.width, rows)

    def fill(self, position: int, values: Array) -> None:
        """Give a field the possible values that are nearest to these."""
        layout = self.model.layout
        self.values[:, position] = layout.fields[position].margin.nearest(values)
        features = layout.fields[position].margin.features(self.values[:, position])
        self._set(int(np.searchsorted(layout.owners, position)), features)

    def add_predictions(self) -> None:
        """Once the covariates are there, add what the networks make of them."""
        self._set(self.model.read - PREDICTIONS, self.fitted.treatment(self.values))

    def add_indices(self) -> None:
        """Then the model's indices. With sampling weights, the instruments' also come weighted."""
        model, place = self.model, self.model.layout.place
        indices, count = model.slopes @ self.features[: model.read], len(model.sites["treatments"])
        self.features[model.read : -1 - count] = indices
        if model.layout.weights in place:
            weights = self.features[
                np.searchsorted(model.layout.owners, place[model.layout.weights])
            ]
            self.features[-1 - count : -1] = indices[:count] * weights

    def add_response(self) -> None:
        """Once the treatments are there, add the response."""
        outcome = self.model.layout.fields[-1].margin
        self._set(
            self.model.width - 1, outcome.standardized(self.fitted.response(self.values))[None]
        )

    def sample(self, name: str, conditional: Conditional) -> None:
        positions, rows = self.model.sites[name], len(self.values)
        if self.wanted.isdisjoint(positions):
            return
        if name == "treatments":
            for position, values in self.fitted.covariates(self.values).items():
                self.fill(position, values)
            self.add_predictions()
            self.add_indices()
        elif name == "outcome":
            self.add_response()
        for k, position in enumerate(positions):
            field = self.model.layout.fields[position]
            if field.formula is not None and position in self.wanted:
                self.fill(position, field.formula(self.values))
            elif position in self.wanted:
                with pyro.plate(f"rows of {name} {k}", rows):
                    cells = conditional(self.features, slice(k, k + 1)).to_event(1)
                    cells = pyro.sample(f"{name} {k}", cells)[:, 0].cpu().numpy()
                uniform = torch.rand(rows, dtype=torch.float64, device="cpu").numpy()
                self.fill(position, field.margin.values(cells, uniform))

    def _set(self, start: int, features: Array) -> None:
        self.features[start : start + len(features)] = torch.as_tensor(features).to(self.features)


def chunks(model: TableModel, rows: int) -> list[Indices]:
    """The rows in runs whose features take bounded memory."""
    size = min(_ROWS_AT_ONCE, _VALUES_AT_ONCE // model.width)
    return np.array_split(np.arange(rows), (rows - 1) // size + 1)


@torch.no_grad()
def draw(
    model: TableModel, rows: int, fitted: Fitted, least: int = 1
) -> tuple[Array, list[Indices]]:
    """New values (rows, fields), and which of ``least`` or more groups of each kind a row is in."""
    layout, members = model.layout, []
    values = np.empty((rows, len(layout.fields)), order="F")

    def run(size: int, wanted: Collection[int], given: dict[int, Array]) -> Array:
        sheet = Sheet(model, size, fitted, wanted)
        for position, column in given.items():
            sheet.fill(position, column)
        with poutine.block():
            model(sheet)
        return sheet.values

    for group in layout.groups:
        count, own = max(least, group.size(rows, layout.rows)), layout.shared(group.name)
        order = np.arange(rows) if count == rows else torch.randperm(rows, device="cpu").numpy()
        members.append(order % count)
        if own:
            effects = np.vstack([run(len(part), own, {})[:, own] for part in chunks(model, count)])
            values[:, own] = effects[members[-1]]
    shared = [j for j, field in enumerate(layout.fields) if field.group is not None]
    for part in chunks(model, rows):
        values[part] = run(len(part), layout.shared(None), {j: values[part, j] for j in shared})
    return values, members
