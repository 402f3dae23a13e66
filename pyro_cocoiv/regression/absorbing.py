"""What fixed effects do to a sample. Each function takes group codes (rows, fixed effects)."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pyro_cocoiv.regression.linalg import Indices, Mask


def recoded(codes: Indices) -> Indices:
    """The same groups, numbered from 0 with no number left out."""
    return np.unique(codes, return_inverse=True)[1]


def singletons(absorbed: Indices) -> Mask:
    """The rows that their own fixed effects fit exactly. Removing one can expose another."""
    kept = np.arange(len(absorbed))
    while len(kept):
        shared = np.all([np.bincount(own)[own] > 1 for own in absorbed[kept].T], axis=0)
        if shared.all():
            break
        kept = kept[shared]
    return ~np.isin(np.arange(len(absorbed)), kept)


def degrees_of_freedom(absorbed: Indices, clusters: Sequence[Indices] = ()) -> int:
    """The parameters that the effects use, intercept included.

    Two effects share a parameter for each set of groups that rows connect, so a nested one adds
    nothing. Effects nested in ``clusters`` are free, since clustered errors allow for them.
    """
    finest_first = sorted(map(recoded, absorbed.T), key=np.max, reverse=True)
    total = 1
    for position, codes in enumerate(finest_first):
        if not any(_nested(codes, own) for own in clusters):
            shared = max((_components(codes, own) for own in finest_first[:position]), default=1)
            total += int(codes.max()) + 1 - shared
    return total


def _nested(inner: Indices, outer: Indices) -> bool:
    return len(np.unique(inner * (outer.max() + 1) + outer)) == inner.max() + 1


def _components(first: Indices, second: Indices) -> int:
    size = first.max() + second.max() + 2
    links = sparse.coo_array((np.ones(len(first)), (first, first.max() + 1 + second)), (size, size))
    return int(connected_components(links, directed=False)[0])
