"""Random folds that keep each cluster whole."""

import numpy as np

from pyro_cocoiv.linalg import Indices


def assign_folds(rows: int, clusters: Indices | None, folds: int, seed: int) -> Indices:
    """A fold from 0 to ``folds − 1`` for each row, with as many clusters in each as possible."""
    units = np.arange(rows) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    return (np.random.default_rng(seed).permutation(units.max() + 1) % folds)[units]
