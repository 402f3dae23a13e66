"""Choose an outcome model's rows, instruments and controls, and fetch the columns that it reads."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from pyro_cocoiv.data.columns import Column, tidy_values
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.rows import usable_rows
from pyro_cocoiv.data.schema import listed, require_columns
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.tables.features import regressors
from pyro_cocoiv.outcomes.inference.coordinates import Survey
from pyro_cocoiv.outcomes.inference.validity import naming_the_site
from pyro_cocoiv.outcomes.observations import AbsentColumnError, decoded, in_own_units
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.outcomes.table import OutcomeTable
from pyro_cocoiv.outcomes.tracing import in_double, traced
from pyro_cocoiv.regression.linalg import side_by_side
from pyro_cocoiv.roles.terms import Split

_FEW_COLUMNS = 3


def covariates_table(
    study: Study, split: Split = frozenset(), own: Collection[Hashable] = ()
) -> OutcomeTable:
    """The study's covariates as they are, by role. The ``own`` ones have none."""
    schema = study.schema
    others = frozenset(j for j, name in enumerate(schema.names) if name not in own)
    instruments = schema.values(split & others)
    return OutcomeTable(
        index=study.index,
        design=study.design,
        treatment=in_own_units(schema.treatment, study.x),
        outcome=in_own_units(schema.outcome, study.y),
        instruments=study.d[:, instruments],
        controls=study.d[:, np.setdiff1d(schema.features(others), instruments)],
        terms=_terms(study, others),
        columns=decoded(schema, study.d, schema.positions),
        labels={column.name: column.levels for column in schema.covariates if column.has_labels},
        own_columns={name: name in study.names(split) for name in own},
    )


def stated_table(model: Outcome, study: Study, split: Split, table: Table | None) -> OutcomeTable:
    """The instrument columns and linear controls, less the model's own columns.

    ``table`` is the user's. Without it the model can read only the covariates.

    Raises
    ------
    InputError
        If the model names a column that the table lacks, or fails when it is run.
    """
    frame = None if table is None else study.schema.cleaned(table)
    own = _own_columns(model, study, frame)
    if frame is not None and set(own) & set(study.complete):
        study = _with_gaps(study, frame, own)
    result = covariates_table(study, split, own)
    while True:
        try:
            rows = result.observations()
            with in_double(0), naming_the_site(model), Survey(rows):
                model(rows)
            return result
        except AbsentColumnError as absent:
            if frame is None:
                raise
            result = _with_column(result, _usable(study, frame, [absent.name])[absent.name])


def flexible_table(model: Outcome, estimation: Estimation, stated: OutcomeTable) -> OutcomeTable:
    """The ``stated`` table, with what the default has learned where that assumes nothing more.

    The controls get the default's fitted curves. A few instrument columns enter as they are, and
    any richer first stage enters through the default's left-out index. But those curves may read a
    column that the model handles itself. And if its outcome reads an instrument, a function of
    that instrument would be one more exclusion restriction.
    """
    study, default = estimation.study, estimation.specifications["both"]
    if not set(stated.own_columns).isdisjoint(study.schema.names):
        return stated
    flexible = estimation.specifications.model
    assert flexible is not None
    stage = flexible.stage
    shaped = flexible.shapes.blocks or flexible.learned or stage.levels is not None
    # Only a linear model takes the compliers' weights, which are no first stage for a link.
    weighted = flexible.compliers is not None and model.linear
    indexed = shaped or weighted or stage.moments.instruments.shape[1] > _FEW_COLUMNS
    excluded = not (study.priors.exclusion or _reads(model, stated, study.names(default.split)))
    learned = estimation.representation.controls.filter(flexible.learned).to_numpy()
    # The default has shrunk these curves. With free slopes they would take more of a cut-off.
    index, root = flexible.index.values, study.design.root[:, None]
    shared = np.linalg.lstsq(index, flexible.curves * root, rcond=None)[0] * excluded
    return replace(
        stated,
        instruments=default.moments.instruments if indexed and excluded else stated.instruments,
        controls=np.hstack([stated.controls, flexible.curves - index @ shared / root, learned]),
    )


def _own_columns(model: Outcome, study: Study, frame: pd.DataFrame | None) -> list[Hashable]:
    if frame is None or type(model).own_columns is Outcome.own_columns:
        return []
    names = study.names(study.schema.positions - set(study.schema.images))
    rows = _usable(replace(study, complete=()), frame, names)
    tidy = pd.DataFrame({name: tidy_values(name, rows[name]) for name in names})
    require_columns(frame, own := list(model.own_columns(tidy)))
    return own


def _usable(study: Study, frame: pd.DataFrame, names: Iterable[Hashable]) -> pd.DataFrame:
    """The study's rows of the user's table, with its design, its targets and these columns."""
    needed = list(dict.fromkeys([*study.required, *study.grouping.names, *names]))
    require_columns(frame, needed)
    return usable_rows(frame[needed], study.schema.targets, study.grouping, study.complete, 0)[0]


def _with_gaps(study: Study, frame: pd.DataFrame, own: Collection[Hashable]) -> Study:
    """The study with the rows that it dropped for a gap in one of the ``own`` columns."""
    if study.schema.images:
        raise InputError(f"With images=, an outcome model cannot fill the gaps in {listed(own)}.")
    study = replace(study, complete=tuple(name for name in study.complete if name not in own))
    rows = _usable(study, frame, study.schema.names)
    columns = tuple(Column.describe(name, rows[name]) for name in study.schema.names)
    x, y = (own.encode(rows[own.name]) for own in (study.schema.treatment, study.schema.outcome))
    return replace(
        study,
        schema=replace(study.schema, covariates=columns),
        d=side_by_side([column.encode(rows[column.name]) for column in columns], len(rows)),
        treatments=x,
        y=y[:, 0],
        index=rows.index,
        design=study.grouping.design(rows),
    )


def _terms(study: Study, columns: Iterable[int]) -> pd.DataFrame:
    """The :func:`regressors`, with a flag for each one's gaps and its mean in their place."""
    terms = regressors(study, columns)
    gaps = terms.isna().loc[:, terms.isna().any()].rename(columns="{} is missing".format)
    return pd.concat([terms.fillna(terms.mean()), gaps.astype(float)], axis=1).rename(columns=str)


def _with_column(table: OutcomeTable, values: pd.Series) -> OutcomeTable:
    """The table with one more of the user's columns, as numbers."""
    name, tidy = values.name, tidy_values(values.name, values)
    columns, labels = table.columns.copy(), dict(table.labels)
    if not pd.api.types.is_float_dtype(tidy):
        column = Column.describe(name, values, instrument=True)
        tidy, labels[name] = tidy.map(column.codes).astype(float), column.levels
    columns[name] = tidy.to_numpy()
    return replace(table, columns=columns, labels=labels)


def _reads(model: Outcome, table: OutcomeTable, names: Collection[Hashable]) -> bool:
    """Whether the outcome's likelihood changes when rows swap their values of these columns."""
    rows, swapped = table.observations(), table.columns.copy()
    for name in names:
        swapped[name] = np.roll(swapped[name], 1)
    with in_double(0), torch.no_grad():
        with Survey(rows) as survey:
            model(rows)
        sites = survey.shared | survey.by_row
        latents = {
            k: s.constrain(s.center + s.scale * torch.rand(s.center.shape))
            for k, s in sites.items()
        }
        first = traced(model, rows, latents)
        latents |= {name: first.nodes[name]["value"] for name in survey.discrete}
        second = traced(model, replace(rows, covariates=swapped), latents)
        before, after = (t.nodes["outcome"]["fn"].log_prob(rows.outcome) for t in (first, second))
    return not torch.allclose(before, after, rtol=0, atol=0, equal_nan=True)
