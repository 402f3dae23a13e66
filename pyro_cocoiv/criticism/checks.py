"""Predictive checks that can fail."""

from collections.abc import Callable, Mapping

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

STATISTICS: dict[str, Statistic] = {
    "mean": lambda values: float(values.mean()),
    "sd": lambda values: float(values.std()),
    "skewness": lambda values: float((standardized(values) ** 3).mean()),
    "kurtosis": lambda values: float((standardized(values) ** 4).mean()),
}


@torch.no_grad()
def predictive_check(
    observed: Observed, draws: int, statistics: Mapping[str, Statistic] | None, reconstruct: bool
) -> pd.DataFrame:
    """Compare statistics of each column with those of ``draws`` replicated tables."""
    schema, networks = observed.study.schema, observed.networks
    columns = [*schema.covariates, schema.treatment, schema.outcome]
    # A discrete column is summed up by the share of each level.
    tests: list[tuple[int, str, Statistic]] = []
    for position, column in enumerate(columns):
        own = statistics or (STATISTICS if column.kind == "continuous" else _shares(column.codes))
        tests += [(position, name, statistic) for name, statistic in own.items()]

    def measure(values: Mapping[str, Array]) -> list[float]:
        table = np.column_stack([values["d"], values["treatment"], values["outcome"]])
        present = [own[~np.isnan(own)] for own in table.T]
        return [statistic(present[position]) for position, _, statistic in tests]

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
    actual, table = (
        np.array(measure(in_user_units(schema, observed.d, observed.targets))),
        np.array(replicated),
    )
    tails = np.minimum((table >= actual).sum(axis=0), (table <= actual).sum(axis=0))
    lower, upper = np.quantile(table, [0.025, 0.975], axis=0)
    labels = [(columns[position].name, name) for position, name, _ in tests]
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
