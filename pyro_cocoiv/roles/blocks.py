"""Group columns into sources: blocks that are dependent within and independent between."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from pyro_cocoiv.data.limits import MAX_CORRELATED_CANDIDATES
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import (
    Array,
    Indices,
    mid_ranks,
    orthonormal,
    side_by_side,
    standardized,
)

WIDE = 40
_FALSE_LINK_RATE = 0.01
_MIN_CORRELATION = 0.05
_MAX_CONDUCTANCE = 0.05
_MIN_SIDE = 10


@dataclass(frozen=True)
class Dependence:
    """The columns whose role is open, in blocks. Each of the ``wide`` blocks takes one role."""

    blocks: tuple[tuple[int, ...], ...]
    wide: tuple[frozenset[int], ...] = ()

    @property
    def units(self) -> list[frozenset[int]]:
        """What takes a role: each wide block, and each column of the other blocks."""
        narrow = (block for block in self.blocks if frozenset(block) not in self.wide)
        return [*self.wide, *(frozenset([j]) for block in narrow for j in block)]

    @classmethod
    def independent(cls, count: int) -> "Dependence":
        """The first ``count`` columns, each a source of its own."""
        return cls(tuple((j,) for j in range(count)))


def find_dependence(study: Study) -> Dependence:
    """Link columns that are clearly dependent given the declared controls, and group them."""
    free = [j for j in range(len(study.schema.covariates)) if j not in study.held_fixed]
    if not free:
        return Dependence.independent(0)
    design = study.design
    given = design.basis(study.d[:, study.schema.features(study.held_fixed)])
    shapes = []
    for column in free:
        own = design.partial(normal_scores(study, column), given)
        if study.schema.covariates[column].is_quantity:
            # A column and its square are uncorrelated, yet one cannot vouch for the other.
            own = np.column_stack([own, design.partial(np.abs(own[:, 0]) / design.root, given)])
        shapes.append(orthonormal(own))
    effective_rows = (study.rows - design.absorbed_dof + 1) / np.mean(design.root**4)
    groups = _split(_links(shapes, effective_rows), np.arange(len(free)))
    blocks = sorted(part for group in groups for part in _by_role(study, [free[j] for j in group]))
    if not study.candidates:
        return Dependence(tuple(blocks), tuple(frozenset(b) for b in blocks if len(b) > WIDE))
    if (widest := max(map(len, blocks))) > MAX_CORRELATED_CANDIDATES:
        raise InputError(
            f"{widest} of the candidates are correlated with each other, and the limit is "
            f"{MAX_CORRELATED_CANDIDATES}. Keep one of each closely related set. If related rows "
            "or a group such as a family or a site ties them, name its column in absorb=."
        )
    return Dependence(tuple(blocks))


def normal_scores(study: Study, column: int) -> Array:
    """A column's standardised features, with a continuous one ranked and made Gaussian."""
    features = study.d[:, study.schema.features([column])]
    if study.schema.covariates[column].is_quantity:
        features[:, 0] = special.ndtri(mid_ranks(features[:, 0]) / (study.rows + 1))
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
    critical = special.chdtri(dof, _FALSE_LINK_RATE / max(1, count * (count - 1) // 2))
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
