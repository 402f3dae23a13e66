"""Predictive checks: statistics of the observed table, beside those of simulated ones."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import torch

from pyro_cocoiv.criticism.draws import posterior_draw, prior_draw
from pyro_cocoiv.criticism.export import in_user_units, replicate_in_user_units
from pyro_cocoiv.criticism.observed import Observed
from pyro_cocoiv.data.columns import Column, label
from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.regression.linalg import Array, mid_ranks, standardized
from pyro_cocoiv.training.isolation import isolated

Statistic = Callable[[Array], float]
Joint = Callable[[pd.DataFrame], float]

STATISTICS: dict[str, Statistic] = {
    "mean": lambda values: float(values.mean()),
    "sd": lambda values: float(values.std()),
    "skewness": lambda values: _moment(values, 3),
    "kurtosis": lambda values: _moment(values, 4),
}

# Of a wider table, only this many columns have their rank correlations checked.
_MAX_CORRELATED = 20


def column_statistics(column: Column, values: Array) -> dict[str, Statistic]:
    """The default statistics of a column with these observed ``values``, in the user's units.

    A quantity has its moments and, if it has zeros, their share. A discrete column has the share of
    each level but its first. A value in under five rows is never simulated, and has no share here.
    """
    if not column.is_quantity:
        return {
            f"share of {label(level)}": _share(code)
            for level, code in list(column.codes.items())[1:]
            if not 0 < np.sum(values == code) < MIN_POOLED_ROWS
        }
    zeros = np.sum(values == 0) >= MIN_POOLED_ROWS
    return STATISTICS | ({"share of zeros": _share(0.0)} if zeros else {})


def predictive_check(
    observed: Observed,
    tables: Iterable[Array],
    statistics: Mapping[str, Statistic] | None,
    joint: Mapping[str, Joint] | None,
) -> pd.DataFrame:
    """Compare statistics of the observed rows with those of replicated ``tables``.

    A table has the covariates, the treatment and then the outcome, in the user's units.
    """
    schema = observed.study.schema
    columns = [*schema.covariates, schema.treatment, schema.outcome]
    x, y = schema.treatment.name, schema.outcome.name
    names = pd.Index([column.name for column in columns], tupleize_cols=False)
    actual = _as_table(in_user_units(schema, observed.d, observed.targets))
    # A judge's label is drawn afresh, and a column that is nearly all gaps is drawn as gaps.
    tested = [j for j, column in enumerate(columns) if column.kind != "coded"]
    tested = [
        j for j in tested if np.sum(~np.isnan(actual[:, j])) >= min(MIN_POOLED_ROWS, len(actual))
    ]
    tests = [
        (j, name, statistic)
        for j in tested
        for name, statistic in (statistics or column_statistics(columns[j], actual[:, j])).items()
    ]
    ranked = [] if statistics or joint is not None else _to_correlate(observed, columns)
    later, earlier = np.tril_indices(len(ranked), -1)
    if joint is None:
        joint = {} if statistics else {f"correlation with {x}": correlation(x, y)}

    def measure(table: Array) -> list[float]:
        table = np.asfortranarray(table)
        present = [column[~np.isnan(column)] for column in table.T]
        alone = [statistic(present[j]) if len(present[j]) else np.nan for j, _, statistic in tests]
        frame, ranks = pd.DataFrame(table, columns=names), ranks_of(table[:, ranked])
        pairs = rank_correlations(ranks, ranks)[later, earlier]
        return [*alone, *(test(frame) for test in joint.values()), *pairs]

    labels = [(names[j], name) for j, name, _ in tests] + [(y, name) for name in joint]
    for first, second in zip(names[ranked][later], names[ranked][earlier], strict=True):
        labels.append((first, f"rank correlation with {second}"))
    return compared(labels, measure(actual), list(map(measure, tables)))


def network_tables(observed: Observed, draws: int, reconstruct: bool) -> Iterator[Array]:
    """Tables from the networks' trained priors or, with ``reconstruct``, each row's posterior."""
    networks, parts = observed.networks, list(observed.parts())
    for seed in np.random.default_rng(networks.seed).integers(2**32, size=draws).tolist():
        with isolated(seed, networks.device), torch.no_grad():
            pieces = [
                replicate_in_user_units(
                    observed,
                    part.positions,
                    posterior_draw(part).replicates if reconstruct else prior_draw(part),
                )
                for part in parts
            ]
        yield np.vstack(list(map(_as_table, pieces)))


def correlation(first: Hashable, second: Hashable) -> Joint:
    """The statistic that is the correlation of two columns."""

    def statistic(table: pd.DataFrame) -> float:
        one, other = (standardized(table[name].to_numpy()) for name in (first, second))
        return float(one @ other / len(table))

    return statistic


def ranks_of(table: Array) -> Array:
    """Each column's ranks among its recorded values, about their middle."""
    ranks = np.full(table.shape, np.nan, order="F")
    for values, column in zip(table.T, ranks.T, strict=True):
        rows = ~np.isnan(values)
        column[rows] = mid_ranks(values[rows]) - (rows.sum() + 1) / 2
    return ranks


def rank_correlations(left: Array, right: Array) -> Array:
    """The correlations (a, b) of ranks (rows, a) and (rows, b), each on the rows that have both.

    That of a constant is zero. Sums of ranks are exact, so rounding gives it no variance.
    """
    has_x, has_y = (1.0 - np.isnan(ranks) for ranks in (left, right))
    x, y = (np.where(np.isnan(ranks), 0.0, ranks) for ranks in (left, right))
    rows, sum_x, sum_y = has_x.T @ has_y, x.T @ has_y, has_x.T @ y
    scales = (rows * ((x * x).T @ has_y) - sum_x**2) * (rows * (has_x.T @ (y * y)) - sum_y**2)
    return (rows * (x.T @ y) - sum_x * sum_y) / np.sqrt(np.where(scales > 0, scales, np.inf))


def compared(
    labels: Sequence[tuple[Hashable, str]],
    actual: Sequence[float],
    replicated: Sequence[Sequence[float]],
) -> pd.DataFrame:
    """Each statistic beside its 95% predictive range and its two-sided p-value."""
    table, draws = np.array(replicated), len(replicated)
    tails = np.minimum((table >= actual).sum(axis=0), (table <= actual).sum(axis=0))
    lower, upper = np.quantile(table, [0.025, 0.975], axis=0)
    return pd.DataFrame(
        {
            "observed": actual,
            "lower": lower,
            "upper": upper,
            "p_value": np.minimum(1.0, 2 * (tails + 1) / (draws + 1)),
        },
        index=pd.MultiIndex.from_tuples(labels, names=["column", "statistic"]),
    )


def _to_correlate(observed: Observed, columns: Sequence[Column]) -> list[int]:
    """The positions of the columns that have ranks: the targets and instruments before the rest."""
    schema, spec = observed.study.schema, observed.networks.spec
    first = {schema.owner(feature) for feature in spec.z_features}
    order = sorted(range(len(columns)), key=lambda j: (j < len(schema.covariates), j not in first))
    ranked = [j for j in order if columns[j].is_quantity or len(columns[j].levels) == 2]
    return sorted(ranked[:_MAX_CORRELATED])


def _as_table(sites: Mapping[str, Array]) -> Array:
    return np.column_stack([sites["d"], sites["treatment"], sites["outcome"]])


def _moment(values: Array, order: int) -> float:
    # A power is several times slower than these products.
    centered = values - values.mean()
    squares = centered * centered
    return float(
        squares
        @ (centered if order == 3 else squares)
        / len(values)
        / (squares.mean() ** (order / 2) or 1.0)
    )


def _share(code: float) -> Statistic:
    return lambda values: np.count_nonzero(values == code) / len(values)
