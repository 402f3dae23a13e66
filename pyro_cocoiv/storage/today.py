"""What today's rules make of a saved fit's rows."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.study import Study, prepare
from pyro_cocoiv.effects.analysis import Analysis
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.effect import Effect
from pyro_cocoiv.effects.unmixed import Unmixed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.identification import identify_on_safe_rows

_CLUSTERS = [" first clusters", " second clusters"]


def todays_effect(analysis: Analysis) -> Effect:
    """The default estimator's answer, with the rows, roles and plan all chosen again."""
    if isinstance(analysis, Unmixed):
        return analysis.under(analysis.source.priors).headline()
    if not isinstance(analysis, Checked):
        return analysis.effect()
    old, grouping = analysis.study, analysis.study.grouping
    question = partial(
        prepare,
        _as_table(old),
        old.schema.treatment.name,
        old.schema.outcome.name,
        old.names(old.schema.positions),
        instruments=old.names(old.instruments),
        controls=old.names(old.controls),
        candidates=old.names(old.candidates),
        priors=replace(
            old.priors, instrument={old.schema.names[j]: p for j, p in old.believed.items()}
        ),
        cluster=_CLUSTERS[: len(grouping.cluster)],
        weights=grouping.weights,
        absorb=grouping.absorb,
    )
    try:
        study, found = identify_on_safe_rows(question)
        # Networks that were trained on another split would let its controls into Z.
        same = set(study.names(found.split)) == set(old.names(analysis.found.split))
        learned = (
            analysis.learned if same and study.rows == old.rows else Learned.nothing(study.rows)
        )
        return analysis.restated(
            Checked(study, found, learned, analysis.seed).judge("2sls", "both")
        )
    except InputError as refusal:
        return Effect("no_instrument", str(refusal), None, (-inf, inf), ((-inf, inf),))


def _as_table(study: Study) -> pd.DataFrame:
    schema, design, grouping = study.schema, study.design, study.grouping
    columns: dict[Hashable, object] = {}
    # The design does not say which way has which name, so its clusters get names of their own.
    columns |= zip(_CLUSTERS, (design.clusters, design.crossed), strict=True)
    columns |= zip(
        grouping.absorb, () if design.absorbed is None else design.absorbed.T, strict=True
    )
    if grouping.weights is not None:
        columns[grouping.weights] = design.weights
    for position, column in enumerate(schema.covariates):
        columns[column.name] = _decoded(column, study.d[:, schema.features([position])])
    for column, values in ((schema.treatment, study.x), (schema.outcome, study.y)):
        columns[column.name] = _decoded(column, values[:, None])
    return pd.DataFrame(columns)


def _decoded(column: Column, features: Array) -> pd.Categorical | np.ndarray:
    values = features[:, 0] if column.kind == "binary" else column.decode(features)
    return pd.Categorical(values) if column.kind == "categorical" else values
