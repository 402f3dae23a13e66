"""Group columns into sources: blocks that are dependent within and independent between."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special, stats
from scipy.sparse.csgraph import connected_components

from pyro_cocoiv.data.limits import MAX_CORRELATED_CANDIDATES
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import (
    Array,
    Indices,
    orthonormal,
    side_by_side,
    standardized,
    unusual_rows,
)

WIDE = 40
_FALSE_LINK_RATE = 0.01
_MIN_CORRELATION = 0.05
_MAX_CONDUCTANCE = 0.05
_MIN_SIDE = 10
_MIN_UNUSUAL_ROWS = 20


@dataclass(frozen=True)
class Dependence:
    """The Gaussian copula of the undeclared columns, given the declared controls.

    ``correlation`` is between the normal scores of the columns that share a block, and ``owner``
    gives the column of each score. The ``wide`` blocks each take one role.
    """

    correlation: Array
    owner: Indices
    blocks: tuple[tuple[int, ...], ...]
    wide: tuple[frozenset[int], ...] = ()

    @classmethod
    def independent(cls, count: int) -> "Dependence":
        """The first ``count`` columns, each a source of its own."""
        return cls(np.eye(count), np.arange(count), tuple((j,) for j in range(count)))

    def information(self, inside: Sequence[int], outside: Sequence[int]) -> float:
        """The mutual information between two sets of columns of one block, in nats."""
        apart = self._log_determinant(inside) + self._log_determinant(outside)
        return 0.5 * (apart - self._log_determinant([*inside, *outside]))

    def _log_determinant(self, columns: Sequence[int]) -> float:
        scores = np.flatnonzero(np.isin(self.owner, columns))
        return float(np.linalg.slogdet(self.correlation[scores][:, scores])[1])


def find_dependence(study: Study) -> Dependence:
    """Link columns that are clearly dependent, and return the linked groups."""
    free = [j for j in range(len(study.schema.covariates)) if j not in study.held_fixed]
    if not free:
        return Dependence.independent(0)
    design = study.design
    given = design.basis(study.d[:, study.schema.features(study.held_fixed)])
    scores, shapes = [], []
    for column in free:
        own = design.partial(normal_scores(study, column), given)
        scores.append(orthonormal(own))
        if study.schema.covariates[column].is_quantity:
            # A column and its square are uncorrelated, yet one cannot vouch for the other.
            own = np.column_stack([own, design.partial(np.abs(own[:, 0]) / design.root, given)])
        shapes.append(orthonormal(own))
    effective_rows = (study.rows - design.absorbed_dof + 1) / np.mean(design.root**4)
    groups = _split(_links(shapes, effective_rows), np.arange(len(free)))
    blocks = sorted(part for group in groups for part in _by_role(study, [free[j] for j in group]))
    related = dict(zip(free, scores, strict=True))
    related = {j: related[j] for block in blocks if len(block) > 1 for j in block}
    joined = side_by_side(list(related.values()), study.rows)
    # A monotone transform of another column has the same scores; the ridge keeps that finite.
    correlation = joined.T @ joined / study.rows + 1e-6 * np.eye(joined.shape[1])
    owner = np.repeat(list(related), [own.shape[1] for own in related.values()])
    blocks = [block for block in blocks if _varies_enough(study, block)]
    if not study.candidates:
        wide = tuple(frozenset(block) for block in blocks if len(block) > WIDE)
        return Dependence(correlation, owner, tuple(blocks), wide)
    if (widest := max(map(len, blocks), default=0)) > MAX_CORRELATED_CANDIDATES:
        raise InputError(
            f"{widest} of the candidates are correlated with each other, and the limit is "
            f"{MAX_CORRELATED_CANDIDATES}. Keep one of each closely related set."
        )
    return Dependence(correlation, owner, tuple(blocks))


def normal_scores(study: Study, column: int) -> Array:
    """A column's standardised features, with a continuous one ranked and made Gaussian."""
    features = study.d[:, study.schema.features([column])]
    if study.schema.covariates[column].is_quantity:
        features[:, 0] = special.ndtri(stats.rankdata(features[:, 0]) / (study.rows + 1))
    return standardized(features)


def _links(shapes: Sequence[Array], effective_rows: float) -> Array:
    """The summed squared correlations of each pair of columns, or zero where that is chance."""
    # Single precision is far finer than chance, and twice as fast.
    joined, count = side_by_side(shapes, len(shapes[0])).astype(np.float32), len(shapes)
    rows, widths = len(joined), np.array([block.shape[1] for block in shapes])
    membership = sparse.eye_array(count, format="csr")[np.repeat(np.arange(count), widths)]
    shared = membership.T @ (joined.T @ joined / rows) ** 2 @ membership
    sizes, position = np.unique(widths, return_inverse=True)
    dof = np.outer(sizes, sizes).clip(min=1)
    critical = stats.chi2.isf(_FALSE_LINK_RATE / max(1, count * (count - 1) // 2), dof)
    noise = critical[np.ix_(position, position)] / effective_rows
    links = np.where(shared > np.maximum(noise, _MIN_CORRELATION**2), shared, 0.0)
    np.fill_diagonal(links, 0.0)
    return links


def _by_role(study: Study, block: Sequence[int]) -> list[tuple[int, ...]]:
    """A wide block takes one role, so columns with a role of their own are split off from it."""
    if len(block) <= WIDE or study.candidates:
        return [tuple(sorted(block))]
    declared, named = study.instruments.intersection(block), study.believed.keys() & block
    parts = declared, named, set(block) - declared - named
    return [tuple(sorted(part)) for part in parts if part]


def _varies_enough(study: Study, block: Sequence[int]) -> bool:
    """A block that is constant but for a few rows cannot be tested, so it stays a control."""
    unusual = unusual_rows(study.d[:, study.schema.features(block[:WIDE])])
    return unusual >= _MIN_UNUSUAL_ROWS or not study.instruments.isdisjoint(block)


def _split(links: Array, members: Indices) -> list[Indices]:
    """Connected groups, with wide ones cut wherever only a thin bridge holds them together."""
    count, labels = connected_components(links[np.ix_(members, members)], directed=False)
    groups = []
    for group in (members[labels == label] for label in range(count)):
        side = _thin_cut(links[np.ix_(group, group)]) if len(group) > WIDE else None
        if side is None:
            groups.append(group)
        else:
            groups += _split(links, group[side]) + _split(links, np.delete(group, side))
    return groups


def _thin_cut(links: Array) -> Indices | None:
    """One side of the best cut along the Fiedler vector, if few of its links cross the cut."""
    degree = links.sum(axis=1)
    vectors = np.linalg.eigh(links / np.sqrt(np.outer(degree, degree)))[1]
    order = np.argsort(vectors[:, -2] / np.sqrt(degree))
    volume = np.cumsum(degree[order])
    crossing = volume - 2 * np.cumsum(np.tril(links[np.ix_(order, order)]).sum(axis=1))
    sizes = np.arange(_MIN_SIDE, len(links) - _MIN_SIDE + 1)
    smaller = np.minimum(volume, volume[-1] - volume)
    conductance = crossing[sizes - 1] / smaller[sizes - 1]
    return order[: sizes[conductance.argmin()]] if conductance.min() < _MAX_CONDUCTANCE else None
