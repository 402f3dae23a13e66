"""The curves and products on offer to the Gaussian layer, in blocks that share a prior scale."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.search import FeaturePair, most_curved, paired_off, ranked
from pyro_cocoiv.regression.evidence import Features
from pyro_cocoiv.regression.gaussian import Layer, totals
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side
from pyro_cocoiv.roles.terms import Linear, Polynomial, Powers, Product, Squashed, Step, Transform

_DEGREE, _INDEX_DEGREE, _SURFACE_DEGREE = 14, 10, 3
# The most controls that get curves, pairwise products and triple products, and the most
# instruments that get blocks and surfaces. Those most related to the targets are taken.
_CURVED, _PAIRED, _TRIPLED, INSTRUMENTS, _SURFACES = 20, 20, 10, 8, 4
_MAX_FEATURES, _SEARCHED = 800, 200


@dataclass(frozen=True)
class Block:
    """Features that share a prior scale, and their ``name`` in words.

    The prior scale of a ``smooth`` block's features falls as 1/degree², like a cubic spline's.
    """

    name: str
    transforms: tuple[Transform, ...]
    smooth: bool = False

    @property
    def width(self) -> int:
        """The number of features."""
        return sum(transform.width for transform in self.transforms)

    def __call__(self, d: Array) -> Array:
        values = side_by_side([transform(d) for transform in self.transforms], len(d))
        return values / np.arange(1, self.width + 1) ** 2 if self.smooth else values


def features(layer: Layer, blocks: Sequence[Block], *columns: Array) -> Features:
    """The ``blocks``, evaluated on these ``columns`` (n, any) side by side."""
    widths, design = [block.width for block in blocks], layer.design
    raw, edges = np.empty((design.rows, sum(widths)), order="F"), np.cumsum([0, *widths])
    for rows in design.chunks():
        parts = [part[rows] for part in columns]
        chunk = side_by_side(parts, len(parts[0])) if len(parts) > 1 else parts[0]
        for block, start, stop in zip(blocks, edges, edges[1:], strict=False):
            raw[rows, start:stop] = block(chunk)
    return Features.of(layer, raw, widths)


def control_blocks(
    study: Study, controls: Indices, targets: Array, residuals: Array, indices: Array
) -> list[Block]:
    """Curves and products of the ``controls``, which are positions in ``d``.

    Where there are too many, ``targets`` (n, any) rank the controls, and their ``residuals`` point
    to curves and pairs. Each column of ``indices`` (controls, any) weighs the controls into one
    more variable that gets a curve.
    """
    d, room = study.d, min(_MAX_FEATURES, (study.rows - len(controls)) / 2)
    order = ranked(d, controls, targets)[:_SEARCHED]
    smooth = [j for j in order[: 5 * _CURVED] if has_curve(d[:, j])]
    blocks = [_square(feature_name(study, j), _standard(d, [j])) for j in smooth[: int(room / 4)]]
    count = int(min(_CURVED, room / 2 / _DEGREE))
    for j in most_curved(d, smooth, residuals, count):
        curve = Polynomial.fitted(d, j, _DEGREE)
        blocks.append(Block(f"a curve in {feature_name(study, j)}", (curve,), smooth=True))
    for weights in indices.T if len(smooth) > 1 else ():
        blocks += _curves(
            "the controls' prediction of the instrument", _index(d, controls, weights)
        )
    blocks = as_many_as_fit(blocks, room)

    room -= sum(block.width for block in blocks)
    pairs = paired_off(d, order[: 2 * _PAIRED], residuals, _SURFACE_DEGREE)
    surfaces = as_many_as_fit(
        [block for pair in pairs for block in _surface(study, pair)], room / 3
    )
    room -= sum(block.width for block in surfaces)
    paired = order[: int(min(_PAIRED, np.sqrt(2 * room)))]
    names, each = [feature_name(study, j) for j in paired], [_standard(d, [j]) for j in paired]
    products = [
        Block(
            f"{names[a]} times other controls", (Product(each[a], _standard(d, paired[a + 1 :])),)
        )
        for a in range(len(paired) - 1)
    ]
    count = min(_TRIPLED, len(paired))
    later = [_standard(d, paired[b + 1 : count]) for b in range(count - 1)]
    for a in range(count - 2):
        triples = (Product(Product(each[a], each[b]), later[b]) for b in range(a + 1, count - 1))
        products.append(Block(f"{names[a]} times pairs of other controls", tuple(triples)))
    lone = [_product(study, pair) for pair in paired_off(d, order, residuals, 1)]
    return blocks + as_many_as_fit(lone[:_PAIRED] + products + lone[_PAIRED:], room) + surfaces


def sharp_blocks(study: Study, smooth: Sequence[int], residuals: Array) -> list[Block]:
    """What a curve of ranks misses: steep tails, and a step where its ``residuals`` suggest one."""
    blocks = []
    for j in smooth:
        values, level = np.unique(study.d[:, j], return_inverse=True)
        drift = np.sum(np.cumsum(totals(residuals, level), axis=0)[:-1] ** 2, axis=1)
        name, step = feature_name(study, j), Step(j, float(values[drift.argmax() :][:2].mean()))
        blocks.append(Block(f"a quartic in {name}", (Powers(_standard(study.d, [j]), 4),)))
        blocks.append(Block(f"a step in {name}", (step,)))
    return blocks


def unranked_curve(study: Study, feature: int) -> Block:
    """A curve in a control's value, which is continuous even where many rows are tied."""
    return _curves(feature_name(study, feature), _standard(study.d, [feature]))[1]


def instrument_blocks(
    study: Study,
    controls: Indices,
    baseline: Array,
    centered: Array,
    names: Sequence[Hashable],
    smooth: Sequence[bool],
) -> list[Block]:
    """Curves of some instruments, and their products with each other and with the controls.

    The blocks read ``d`` followed by ``centered`` (n, names): each instrument less its mean given
    the controls, standardised. Otherwise z² or z·w would stand in for a curve of the controls.
    ``baseline`` (controls,) weighs the controls into their prediction of the treatment.
    """
    d, curved = study.d, np.flatnonzero(smooth).tolist()

    def column(k: int, start: int = d.shape[1]) -> Linear:
        return Linear(np.array([start + k]), np.zeros(1), np.eye(1))

    def polynomials(k: int) -> Squashed:
        return replace(Squashed.fitted(centered, column(k, 0), _SURFACE_DEGREE), base=column(k))

    blocks = [block for k in curved for block in _curves(names[k], column(k))]
    others = _standard(d, ranked(d, controls, study.treatments)[:_TRIPLED])
    for k, name in enumerate(names):
        if others.width:
            blocks.append(Block(f"{name} times the controls", (Product(column(k), others),)))
        if later := tuple(Product(column(k), column(j)) for j in curved if j > k):
            blocks.append(Block(f"{name} times other instruments", later))
    sides = {names[k]: polynomials(k) for k in curved[:_SURFACES]}
    if others.width:
        index = _index(d, controls, baseline)
        sides["the controls' prediction of the treatment"] = Squashed.fitted(
            d, index, _SURFACE_DEGREE
        )
    for (first, a), (second, b) in combinations(sides.items(), 2):
        blocks.append(Block(f"a surface in {first} and {second}", (Product(a, b),)))
    return as_many_as_fit(blocks, min(_MAX_FEATURES, study.rows) / 2)


def feature_name(study: Study, feature: int) -> Hashable:
    """The name of the covariate that this position in ``d`` belongs to."""
    return study.schema.covariates[study.schema.owner(feature)].name


def has_curve(values: Array) -> bool:
    """Whether a column takes more than two values."""
    return bool(np.any((values > values.min()) & (values < values.max())))


def _product(study: Study, pair: FeaturePair) -> Block:
    name = " times ".join(str(feature_name(study, j)) for j in pair)
    return Block(name, (Product(*(_standard(study.d, [j]) for j in pair)),))


def _surface(study: Study, pair: FeaturePair) -> list[Block]:
    """A surface in the ranks of two controls, and the cubic terms that carry its tails."""
    names = " and ".join(str(feature_name(study, j)) for j in pair)
    # What a surface leaves out must shrink as the standard error does.
    degree = max(_SURFACE_DEGREE + 1, int(study.rows**0.25 / 2))
    ranks = Product(*(Polynomial.fitted(study.d, j, degree) for j in pair))
    a, b = (_standard(study.d, [j]) for j in pair)
    cubic = Product(Powers(a, 2), b), Product(a, Powers(b, 2))
    return [Block(f"a surface in {names}", (ranks,)), Block(f"cubic terms in {names}", cubic)]


def _square(name: Hashable, base: Linear) -> Block:
    return Block(f"the square of {name}", (Powers(base, 2),))


def _curves(name: Hashable, base: Linear) -> list[Block]:
    curve = Block(f"a curve in {name}", (Squashed(base, np.zeros(_INDEX_DEGREE)),), smooth=True)
    return [_square(name, base), curve]


def _standard(d: Array, columns: Sequence[int]) -> Linear:
    values = d[:, columns]
    spread = values.std(axis=0)
    weights = np.diag(1 / np.where(spread > 0, spread, np.inf))
    return Linear(np.array(columns, np.intp), values.mean(axis=0), weights)


def _index(d: Array, columns: Indices, weights: Array) -> Linear:
    spread = (d @ np.bincount(columns, weights, d.shape[1])).std() or np.inf
    return Linear(columns, d.mean(axis=0)[columns], weights[:, None] / spread)


def as_many_as_fit(blocks: Sequence[Block], room: float) -> list[Block]:
    """The first of the ``blocks``, for as long as their features number at most ``room``."""
    ends = np.cumsum([block.width for block in blocks])
    return [block for block, end in zip(blocks, ends, strict=True) if end <= room]
