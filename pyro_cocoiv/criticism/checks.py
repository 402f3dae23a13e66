"""Predictive checks: statistics of the observed table, beside those of simulated ones."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import torch

from pyro_cocoiv.criticism.draws import posterior_draw, prior_draw
from pyro_cocoiv.criticism.export import in_user_units, replicate_in_user_units
from pyro_cocoiv.criticism.observed import Observed
from pyro_cocoiv.data.columns import label
from pyro_cocoiv.regression.linalg import Array, standardized
from pyro_cocoiv.training.isolation import isolated

Statistic = Callable[[Array], float]
Joint = Callable[[pd.DataFrame], float]

STATISTICS: dict[str, Statistic] = {
    "mean": lambda values: float(values.mean()),
    "sd": lambda values: float(values.std()),
    "skewness": lambda values: float((standardized(values) ** 3).mean()),
    "kurtosis": lambda values: float((standardized(values) ** 4).mean()),
}


@torch.no_grad()
def predictive_check(
    observed: Observed,
    draws: int,
    statistics: Mapping[str, Statistic] | None,
    joint: Mapping[str, Joint] | None,
    reconstruct: bool,
) -> pd.DataFrame:
    """Compare statistics of each column with those of ``draws`` replicated tables.

    They come from the trained priors, or with ``reconstruct`` from each row's posterior.
    """
    schema, networks = observed.study.schema, observed.networks
    columns = [*schema.covariates, schema.treatment, schema.outcome]
    x, y = schema.treatment.name, schema.outcome.name
    names = pd.Index([column.name for column in columns], tupleize_cols=False)
    if joint is None:
        joint = {} if statistics else {f"correlation with {x}": correlation(x, y)}
    # A discrete column is summed up by the share of each level.
    tests: list[tuple[int, str, Statistic]] = []
    for position, column in enumerate(columns):
        usual = STATISTICS if column.is_quantity else _shares(column.codes)
        tests += [(position, name, statistic) for name, statistic in (statistics or usual).items()]

    def measure(values: Mapping[str, Array]) -> list[float]:
        table = np.column_stack([values["d"], values["treatment"], values["outcome"]])
        present = [column[~np.isnan(column)] for column in table.T]
        alone = [statistic(present[position]) for position, _, statistic in tests]
        return [*alone, *(test(pd.DataFrame(table, columns=names)) for test in joint.values())]

    replicated, parts = [], list(observed.parts())
    with isolated(networks.seed, networks.device):
        for _ in range(draws):
            pieces = [
                replicate_in_user_units(
                    observed,
                    part.positions,
                    posterior_draw(part).replicates if reconstruct else prior_draw(part),
                )
                for part in parts
            ]
            replicated.append(
                measure({k: np.concatenate([p[k] for p in pieces]) for k in pieces[0]})
            )
    labels = [(columns[position].name, name) for position, name, _ in tests]
    actual = measure(in_user_units(schema, observed.d, observed.targets))
    return compared([*labels, *((y, name) for name in joint)], actual, replicated)


def correlation(first: Hashable, second: Hashable) -> Joint:
    """The statistic that is the correlation of two columns."""
    return lambda table: float(np.mean(np.prod(standardized(table[[first, second]].to_numpy()), 1)))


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


def _shares(codes: Mapping[float | str, float]) -> dict[str, Statistic]:
    def share(code: float) -> Statistic:
        return lambda values: float(np.mean(values == code))

    return {f"share of {label(level)}": share(code) for level, code in list(codes.items())[1:]}
