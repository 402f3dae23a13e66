"""Replicates of some observed rows, made from one large table that the table model has drawn."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from pyro_cocoiv.criticism.observed import Observed
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side
from pyro_cocoiv.training.sampling import latent_predictions

# A pool of this many tables adds a twentieth to the variance of a replicate's statistics.
_TABLES = 20
_MAX_VALUES = 20_000_000
_MAX_NEIGHBOURS = 200


@dataclass(frozen=True)
class Pool:
    """Simulated rows in the user's units: the covariates, the treatment and then the outcome.

    ``offsets`` are their fixed effects, as in :class:`Observed`. The model that drew them was
    learned from ``fitted_rows`` rows.
    """

    observed: Observed
    table: Array
    offsets: Array
    fitted_rows: int

    @staticmethod
    def most_rows(columns: int) -> int:
        """The most observed rows for which a pool of this width stays within its memory."""
        return _MAX_VALUES // (_TABLES * columns)

    @staticmethod
    def size(observed: Observed, draws: int) -> int:
        """The rows that ``draws`` replicates need."""
        rows, columns = observed.d.shape
        wanted = max(rows, 1000) * min(draws, _TABLES)
        return min(wanted, max(rows, _MAX_VALUES // columns))

    def fresh(self, draws: int) -> Iterator[Array]:
        """Tables that owe nothing to the observed rows.

        If those rows are new, they differ from the model by its own sampling error too. Each table
        then allows for that, by resampling a sample as large as the fit's.
        """
        rng, rows = np.random.default_rng(self.observed.networks.seed), len(self.observed.d)
        for _ in range(draws):
            chosen = rng.integers(len(self.table), size=rows)
            if self.observed.any_new:
                resampled = rng.integers(self.fitted_rows, size=rows)
                chosen = chosen[np.unique(resampled, return_inverse=True)[1]]
            yield self.table[chosen]

    def similar(self, draws: int) -> Iterator[Array]:
        """Tables whose rows are like the observed ones in what their latents predict of x and y."""
        observed, networks = self.observed, self.observed.networks
        rng, size = np.random.default_rng(networks.seed), len(self.table)
        columns = zip(observed.study.schema.covariates, self.table.T, strict=False)
        d = side_by_side([column.recode(values) for column, values in columns], size)

        def keys(d: Array, fold: Indices, offsets: Array) -> Array:
            # The noise breaks ties, or equal rows would all get the same neighbours.
            predictions = np.hstack([latent_predictions(networks, d, fold), offsets])
            return predictions + rng.normal(0, 1e-6, predictions.shape)

        tree = KDTree(keys(d, np.arange(size) % len(networks.pairs), self.offsets))
        count = min(_MAX_NEIGHBOURS, size // 100, max(2, _MAX_VALUES // len(observed.d)))
        neighbours = tree.query(keys(observed.d, observed.fold, observed.offsets), count)[1]
        for _ in range(draws):
            chosen = rng.integers(count, size=len(neighbours))
            yield self.table[neighbours[np.arange(len(neighbours)), chosen]]
