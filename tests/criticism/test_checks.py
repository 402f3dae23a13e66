import numpy as np
import pandas as pd

from pyro_cocoiv.criticism.checks import rank_correlations, ranks_of


def test_rank_correlations_are_pandas_with_ties_gaps_and_constants():
    rng = np.random.default_rng(0)
    u, odd = rng.normal(size=500), np.arange(500) % 2 == 1
    columns = [
        rng.normal(u),
        rng.poisson(np.exp(u)),
        np.where(rng.random(500) < 0.3, np.nan, rng.normal(u) > 0),
        np.where(odd, rng.normal(u), np.nan),
        np.where(odd, 7.0, u),  # Constant wherever the column before it is recorded.
        np.ones(500),
        np.full(500, np.nan),
    ]
    table = np.column_stack(columns)
    expected, ranks = pd.DataFrame(table).rank().corr().fillna(0.0).to_numpy(), ranks_of(table)
    np.testing.assert_allclose(rank_correlations(ranks, ranks), expected, atol=1e-12)
    np.testing.assert_allclose(
        rank_correlations(ranks, ranks[:, 2:4]), expected[:, 2:4], atol=1e-12
    )
