"""Checks and the ArviZ export of an outcome model: the outcome, given the treatment."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyro_cocoiv.criticism.checks import (
    STATISTICS,
    Joint,
    Statistic,
    column_statistics,
    compared,
    correlation,
    rank_correlations,
    ranks_of,
)
from pyro_cocoiv.criticism.export import assembled, dimensions, storable, target_names
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.matching import find_rows
from pyro_cocoiv.data.rows import repeats, rows_with
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.draws import EffectDraws
from pyro_cocoiv.outcomes.naming import named_sites
from pyro_cocoiv.outcomes.posterior import OutcomePosterior
from pyro_cocoiv.regression.linalg import Indices

_TIE = 1e-6
_MAX_CORRELATED = 20


def chosen_rows(
    study: Study, posterior: OutcomePosterior, table: Table | None, limit: int
) -> Indices:
    """The positions among the model's rows of at most ``limit`` of ``table``, or of them all.

    Every fit takes the same sample, so that they can be compared. A row that the study lacks
    raises ``InputError``.
    """
    positions = np.arange(len(posterior.rows))
    if table is not None and len(positions) != study.rows:
        # The study lacks the rows with gaps, which are known by their labels alone.
        positions = positions[posterior.table.index.isin(study.schema.cleaned(table).index)]
    elif table is not None:
        schema, frame = study.schema, study.schema.cleaned(table)
        frame = frame.iloc[repeats(frame, study.grouping)]
        frame = frame[rows_with(frame, study.required)]
        positions = find_rows(study, frame, schema.encode(frame))
        if (positions < 0).any():
            raise InputError(
                "An outcome model is checked on the fit's own rows, which az.loo holds out one at "
                'a time. For the networks on new rows, pass stage="networks".'
            )
    if not len(positions):
        raise InputError("The table has none of the rows that the outcome model was fitted to.")
    return np.sort(np.random.default_rng(0).permutation(positions)[:limit])


def check_outcome(
    study: Study,
    posterior: OutcomePosterior,
    rows: Indices,
    statistics: Mapping[str, Statistic] | None,
    joint: Mapping[str, Joint] | None,
) -> pd.DataFrame:
    """Statistics of the outcome beside those of outcomes drawn at the same treatments."""
    schema = study.schema
    x, y, observed = schema.treatment.name, schema.outcome.name, posterior.rows
    table = observed.covariates.iloc[rows].copy()
    table[x] = np.asarray(observed.treatment)[rows]
    ranked = []
    if statistics is None and joint is None:
        statistics = {"mean": STATISTICS["mean"]}
        if schema.outcome.is_quantity:
            statistics = column_statistics(schema.outcome, posterior.table.outcome[rows])
        joint = {f"correlation with {x}": correlation(x, y), **_by_treatment(table[x], y)}
        ranked = _to_correlate(table, y, posterior.table.labels)
    ranks = table[ranked].rank().to_numpy(float)

    def measure(outcome: np.ndarray) -> list[float]:
        table[y] = outcome[rows]
        alone = [statistic(outcome[rows]) for statistic in (statistics or {}).values()]
        pairs = rank_correlations(ranks, ranks_of(outcome[rows, None]))[:, 0]
        return [*alone, *(statistic(table) for statistic in (joint or {}).values()), *pairs]

    labels = [(y, name) for name in (*(statistics or ()), *(joint or ()))]
    labels += [(y, f"rank correlation with {name}") for name in ranked]
    return compared(
        labels, measure(np.asarray(observed.outcome)), list(map(measure, posterior.predict()))
    )


def outcome_to_arviz(
    study: Study, posterior: OutcomePosterior, rows: Indices, effects: EffectDraws
) -> Any:
    """The latents and the effect, and the outcome's predictions and likelihood."""
    shape, names = posterior.shape, target_names(study.schema)
    x, y = (names.get(site, site) for site in ("treatment", "outcome"))
    sites, labels = dict[str, Any](), dict[str, Any]()
    for name, site in named_sites(posterior).items():
        # ``effect`` is the answer's, which has doubts that the model has not.
        name = "model_effect" if name == "effect" else storable(name)
        sites[name] = dimensions(name, site.draws, "chain", "draw"), site.draws
        labels |= {} if site.labels is None else {sites[name][0][2]: site.labels}
    for name, draws in {**posterior.own, **posterior.deterministic(by_row=True)}.items():
        # A masked site's other half has its values where there were gaps.
        if draws.shape[2] == len(posterior.rows) and not name.endswith("_unobserved"):
            name = storable(name)
            sites[name] = dimensions(name, draws, "chain", "draw", "row"), draws[:, :, rows]

    def by_row(values: np.ndarray) -> dict[str, Any]:
        return {y: (("chain", "draw", "row"), values[:, rows].reshape(*shape, -1))}

    observed = posterior.rows
    groups = {
        "posterior": sites,
        "posterior_predictive": by_row(posterior.predict()),
        "log_likelihood": by_row(_untied(posterior.log_likelihood())),
        "observed_data": {y: ("row", np.asarray(observed.outcome)[rows])},
        "constant_data": {x: ("row", np.asarray(observed.treatment)[rows])},
    }
    return assembled(groups, study, study, effects, posterior.table.index[rows], shape, **labels)


def _untied(log_likelihood: np.ndarray) -> np.ndarray:
    """Break the ties in (draws, rows) where a row is constant, as one far past a limit is.

    ArviZ fits a tail to each row's draws, and ties make its whole LOO NaN.
    """
    tied = np.ptp(log_likelihood, axis=0) < _TIE
    return log_likelihood - np.outer(np.linspace(0, _TIE, len(log_likelihood)), tied)


def _to_correlate(
    table: pd.DataFrame, y: Hashable, labels: Mapping[Hashable, tuple]
) -> list[Hashable]:
    """The treatment and a few other columns that have an order."""
    ordered = [name for name in table if name != y and len(labels.get(name, ())) <= 2]
    return ordered[-_MAX_CORRELATED:]


def _by_treatment(treatment: pd.Series, y: Any) -> dict[str, Joint]:
    """The outcome's mean and spread at each end of the treatment."""
    low, high = treatment.quantile([0.2, 0.8]) if treatment.nunique() > 2 else (0, 1)
    ends = {"low": treatment <= low, "high": treatment >= high}

    def of(rows: pd.Series, statistic: Statistic) -> Joint:
        chosen = np.flatnonzero(rows)
        return lambda table: statistic(table[y].to_numpy()[chosen])

    return {
        f"{name} at {end} {treatment.name}": of(rows, STATISTICS[name])
        for end, rows in ends.items()
        for name in ("mean", "sd")
    }
