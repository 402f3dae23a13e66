"""Join the model of whole tables to the rest of a fit."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_cocoiv.criticism.draws import prior_values
from pyro_cocoiv.criticism.observed import Observed
from pyro_cocoiv.criticism.pool import Pool
from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side
from pyro_cocoiv.roles.identification import Roles
from pyro_cocoiv.simulation.layout import TableLayout
from pyro_cocoiv.simulation.planning import lay_out
from pyro_cocoiv.simulation.program import TableModel
from pyro_cocoiv.simulation.rows import draw
from pyro_cocoiv.storage.record import Record
from pyro_cocoiv.training.crossfit import fixed_effects
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.sampling import latent_predictions
from pyro_cocoiv.training.tables import train_table_model


def learn_table_model(record: Record, study: Study, roles: Roles) -> TableModel:
    """Train the table model on the rows of a record's ``study``."""
    networks, source = record.networks, _decoded(study) if study.source is None else study.source
    rows = source.index.to_numpy()
    # Under split="latent" the roles are those of the latents, and no column is an instrument.
    split = roles.split if roles.unmixing is None else frozenset()
    layout, values = lay_out(
        study if len(rows) == study.rows else study.subset(rows), source, split
    )
    with isolated(networks.seed, networks.device), torch.enable_grad():
        model = networks.model.table_model(layout).to(networks.device)
        train_table_model(
            model,
            values,
            lambda part: _Fitted(record, layout, networks.fold[rows[part]]),
            networks.spec.settings,
        )
    return model.eval()


def simulated(record: Record, model: TableModel, rows: int, seed: int) -> pd.DataFrame:
    """A new table. See :meth:`Fit.simulate`."""
    with isolated(seed, record.networks.device):
        return model.layout.frame(*draw(model, rows, _Fitted(record, model.layout)))


def simulated_pool(record: Record, model: TableModel, observed: Observed, draws: int) -> Pool:
    """New rows to make ``draws`` replicates of the observed ones from."""
    layout, schema, networks = model.layout, observed.study.schema, record.networks
    fitted = _Fitted(record, layout)
    with isolated(networks.seed, networks.device):
        rows = Pool.size(observed, draws)
        # Small groups, or the luck of a few large ones would shift every replicate.
        values, members = draw(model, rows, fitted, least=rows // MIN_POOLED_ROWS)
    names = [*schema.names, schema.treatment.name, schema.outcome.name]
    table = side_by_side([fitted.column(values, name) for name in names], len(values))
    groups = {group.name: own for group, own in zip(layout.groups, members, strict=True)}
    absorbed = [
        groups[name] if name in groups else pd.factorize(fitted.column(values, name))[0]
        for name in observed.study.grouping.absorb
    ]
    design = SamplingDesign(len(table), absorbed=np.column_stack(absorbed) if absorbed else None)
    targets = zip((schema.treatment, schema.outcome), table[:, -2:].T, strict=True)
    offsets = np.column_stack([fixed_effects(c, c.recode(v)[:, 0], design) for c, v in targets])
    return Pool(observed, table, offsets, layout.rows)


@dataclass(frozen=True)
class _Fitted:
    """The networks and the response, for rows with a ``fold``, or else for new ones."""

    record: Record
    layout: TableLayout
    fold: Indices | None = None

    @property
    def schema(self) -> Schema:
        return self.record.findings.question.schema

    def column(self, values: Array, name: Hashable) -> Array:
        place = self.layout.place
        return values[:, place[name]] if name in place else np.full(len(values), np.nan)

    def covariates(self, values: Array) -> dict[int, Array]:
        networks, schema, place = self.record.networks, self.schema, self.layout.place
        if not networks.has_own_story:
            return {}
        d, fold = self._encoded(values), self._fold(len(values))
        # p(z | d′) needs rows to read, and these stand in for the user's.
        for number in np.unique(fold):
            drawn: Tensor = prior_values(
                networks.pairs[number], networks.tensor(d[fold == number])
            )["d"]
            d[fold == number] = drawn.cpu().numpy()
        columns = ((j, own) for j, own in enumerate(schema.covariates) if own.name in place)
        return {place[own.name]: own.decode(d[:, schema.features([j])]) for j, own in columns}

    def treatment(self, values: Array) -> Array:
        return self._predictions(self._encoded(values))[:, :2].T

    def response(self, values: Array) -> Array:
        surface, schema = self.record.surface, self.schema
        if surface is None:
            return np.full(len(values), np.nan)
        d, x = self._encoded(values), self.column(values, schema.treatment.name)
        x = schema.treatment.recode(x)[:, 0] if schema.treatment.kind == "binary" else x
        learned = pd.DataFrame(
            {name: self._predictions(d)[:, 2] for name in surface.inputs.learned}
        )
        return surface.estimate(surface.inputs.rows(schema, d, learned.reindex(range(len(d)))), x)

    def _encoded(self, values: Array) -> Array:
        columns = self.schema.covariates
        return side_by_side(
            [own.recode(self.column(values, own.name)) for own in columns], len(values)
        )

    def _fold(self, rows: int) -> Indices:
        """A new row is served by one fold's networks, as each of the user's is."""
        pairs = max(1, len(self.record.networks.pairs))
        return np.arange(rows) % pairs if self.fold is None else self.fold

    def _predictions(self, d: Array) -> Array:
        return latent_predictions(self.record.networks, d, self._fold(len(d)))


def _decoded(study: Study) -> pd.DataFrame:
    """The rows of a fit that an earlier release saved. It kept no types, and codes for groups."""
    schema, design, grouping = study.schema, study.design, study.grouping
    ways = (way for way in (design.clusters, design.crossed) if way is not None)
    columns: dict[Hashable, Any] = dict(zip(grouping.clustered_by, ways, strict=False))
    columns |= dict(
        zip(grouping.absorb, () if design.absorbed is None else design.absorbed.T, strict=True)
    )
    columns |= {} if design.weights is None else {grouping.weights: design.weights}
    blocks = [study.d[:, schema.features([j])] for j in range(len(schema.covariates))]
    blocks += [values[:, None] for values in (*study.treatments.T, study.y)]
    for own, block in zip(
        (*schema.covariates, *schema.treatments, schema.outcome), blocks, strict=True
    ):
        values = own.decode(block)
        if own.is_quantity:
            values = values.round(12 - int(np.ceil(np.log10(np.nanmax(np.abs(values))))))
        elif own.has_labels:
            values = pd.Series(values).map(dict(enumerate(own.levels))).to_numpy()
        columns[own.name] = values
    table = pd.DataFrame(dict(enumerate(columns.values())))
    return table.set_axis(pd.Index(list(columns), tupleize_cols=False), axis=1)
