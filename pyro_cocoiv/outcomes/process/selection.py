"""Choose the few hundred features, out of all products of factors, with the most prior variance."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch

from pyro_cocoiv.outcomes.process.basis import Basis
from pyro_cocoiv.outcomes.process.kernel import Kernel, Pieces
from pyro_cocoiv.regression.linalg import Array, Indices

_PIECES_IN_TRIPLES = 14
# Score tests only nominate a product. The evidence then sets its scale like any other's.
_NOMINATED = 3.5
_SCORED_WAVES = 3
# A feature whose log scale is this far below its standard error's changes no digit.
_NEGLIGIBLE = 3.5
_ALWAYS = 12


def refined(
    kernel: Kernel,
    factors: Array,
    residuals: Array,
    budget: int,
    *,
    products: bool = True,
    moving: bool = False,
    slopes: bool = False,
) -> Kernel:
    """The kernel with at most ``budget`` terms, chosen under its present scales.

    Parameters
    ----------
    factors, residuals
        The basis's (factors, n), and what the last fit left (n,), which may nominate products.
    products, moving
        Whether there are products, and whether every term must move with the argument.
    slopes
        Whether to keep the argument's longest waves, and its product with every line, at any
        scale. The check of the control function needs them to describe what it doubts.
    """
    basis, none = kernel.basis, kernel.basis.constant
    members = [np.flatnonzero(basis.pieces == piece) for piece in range(none + 1)]
    pieces = [piece for piece in range(none) if len(members[piece])]
    # A line that the program has a coefficient for needs no scale. A learned axis has none.
    listed: list[Pieces] = [(own,) for own in pieces if own % 2 or _learned(basis, own // 2)]
    if products:
        kernel = _with_nominees(kernel, members, pieces, factors, residuals)
        relevance = kernel.current["relevance"].numpy()
        leading = sorted(pieces, key=lambda piece: (not basis.moving[piece], -relevance[piece]))
        listed += combinations(pieces, 2)
        listed += combinations(sorted(leading[:_PIECES_IN_TRIPLES]), 3)
        listed += kernel.deviations
    blocks = _allowed(basis, listed, moving)
    scales = kernel.block_scales(blocks, kernel.deviation(blocks))
    # Curves get a head start on products, since a product is hard to see without them.
    scales = scales + (blocks[:, 1] == none) * (1 + (blocks[:, 0] == 1))
    kept = slopes & (blocks[:, 2] == none) & (blocks[:, 0] < 2) & (blocks[:, 1] % 2 == 0)
    kept &= (blocks[:, 0] == 0) | (blocks[:, 1] == none)
    sizes = kernel.spectrum(kernel.current).numpy() + np.log(basis.variances) / 2
    terms, priority = [basis.terms[:0]], [scales[:0]]
    for block in np.lexsort([-scales.round(9), ~kept])[: budget // 2]:
        first, second, third = (members[piece] for piece in blocks[block])
        size = (sizes[first, None, None] + sizes[second, None] + sizes[third]).ravel()
        size += scales[block]
        size[: _ALWAYS * kept[block]] = np.inf
        best = np.flatnonzero(size > -_NEGLIGIBLE - np.log(kernel.rows) / 2)
        i, j, k = np.unravel_index(best, (len(first), len(second), len(third)))
        terms.append(np.array([first[i], second[j], third[k]]).T)
        priority.append(size[best])
    chosen = np.argsort(-np.concatenate(priority).round(9), kind="stable")[:budget]
    return replace(kernel, basis=replace(basis, terms=np.vstack(terms)[np.sort(chosen)]))


def _learned(basis: Basis, axis: int) -> bool:
    return basis.propensity is not None and basis.axes[axis].columns[0] == len(
        basis.propensity.slopes
    )


def _allowed(basis: Basis, listed: list[Pieces], moving: bool) -> Indices:
    """The distinct blocks (any, 3) that read no axis twice, and the argument at most once."""
    none = basis.constant
    padded = [[*block, none, none][:3] for block in listed]
    blocks = np.unique(np.array(padded, np.intp).reshape(-1, 3), axis=0)
    repeats = ((np.diff(blocks // 2) == 0) & (blocks[:, 1:] != none)).any(axis=1)
    movers = basis.moving[blocks].sum(axis=1)
    return blocks[~repeats & (movers <= 1) & (movers >= moving)]


def _with_nominees(
    kernel: Kernel, members: list[Indices], pieces: list[int], factors: Array, residuals: Array
) -> Kernel:
    """The kernel with a start for each product that the residuals show, whatever its prior."""
    deviations, none = dict(kernel.deviations), kernel.basis.constant
    nominees = list(_scores(kernel.basis, members, pieces, factors, residuals))
    blocks = np.array([[*block, none][:3] for block, _ in nominees], np.intp).reshape(-1, 3)
    scales = kernel.block_scales(blocks, torch.zeros(len(blocks)))
    for (block, statistic), expected in zip(nominees, scales, strict=True):
        seen = np.log(abs(statistic) / np.sqrt(len(residuals)))
        deviations[block] = max(deviations.get(block, 0.0), seen - expected)
    return replace(kernel, deviations=deviations)


def _scores(
    basis: Basis, members: list[Indices], pieces: list[int], factors: Array, residuals: Array
) -> Iterator[tuple[Pieces, float]]:
    """The products of two factors, and of three lines, whose robust t statistic stands out."""

    def standing_out(among: Indices, errors: Array) -> Iterator[tuple[Pieces, float]]:
        values = factors[among]
        scores = values * errors
        sums = scores @ values.T
        spread = np.sqrt(np.square(scores, out=scores) @ np.square(values, out=values).T)
        statistics = np.triu(sums / spread.clip(min=1e-150), 1)
        for pair in np.argwhere(np.abs(statistics) > _NOMINATED):
            yield tuple(basis.pieces[among[pair]].tolist()), statistics[tuple(pair)]

    yield from standing_out(np.concatenate([members[p][:_SCORED_WAVES] for p in pieces]), residuals)
    lines = np.array([members[piece][0] for piece in pieces if piece % 2 == 0])
    for k, first in enumerate(lines[:-2]):
        for pair, statistic in standing_out(lines[k + 1 :], residuals * factors[first]):
            if abs(statistic) > _NOMINATED + 0.5:
                yield (int(basis.pieces[first]), *pair), statistic
