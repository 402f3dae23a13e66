"""The default's instruments as a function of any row, for other IV libraries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, Self

import numpy as np
import pandas as pd

from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.rarity import Rarity, merged
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.compliers import Compliers
from pyro_cocoiv.moments.flexible import Flexible
from pyro_cocoiv.moments.stated import Columns, level_codes
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.gaussian import totals
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side
from pyro_cocoiv.regression.span import Span
from pyro_cocoiv.roles.terms import Transform, anonymized, without_rare

Demeaner = Callable[[Array], Array]

_SWEEPS = 50


class RowInstruments(Protocol):
    """Gives encoded rows their instruments, net of the controls."""

    @property
    def names(self) -> tuple[str, ...]:
        """One for each instrument."""

    @property
    def reads_networks(self) -> bool:
        """Whether it needs the rows' representation."""

    @property
    def leaves_out(self) -> bool:
        """Whether the fit's own rows get other values, which do not rest on themselves."""

    def anonymized(self, d: Array) -> Self:
        """Nearly the same function, holding no value of the rows ``d`` that it was fitted to."""

    def __call__(self, d: Array, learned: pd.DataFrame, demeaned: Demeaner) -> Array:
        """The instruments (rows, names). ``demeaned`` removes the rows' fixed effects, if any."""


@dataclass(frozen=True)
class Regression:
    """[d, transforms of d and of further columns, given columns]·``slopes`` + ``intercept``."""

    transforms: tuple[Transform, ...]
    slopes: Array
    intercept: Array

    def __call__(self, d: Array, further: Array, given: Array) -> Array:
        return _inputs(self.transforms, d, further, given) @ self.slopes + self.intercept


@dataclass(frozen=True)
class InstrumentMap:
    """The :class:`RowInstruments` of a fit: its first stage, fitted to all its rows.

    Attributes
    ----------
    centering
        Gives some instruments less their mean given the controls, for ``index`` to transform.
    index
        Gives the instruments. Its given columns are the ``learned`` ones of the representation,
        and then the weights of any ``compliers``.
    level_features, level_effects
        Where in ``d`` a sparse instrument lies, and what each of its levels (levels, p) adds.
    merges
        Pairs (any, 2) of the features of a withheld level and of the level that it is taken for.
    """

    names: tuple[str, ...]
    index: Regression
    centering: Regression | None = None
    learned: tuple[str, ...] = ()
    compliers: Compliers | None = None
    level_features: Indices | None = None
    level_effects: Array | None = None
    leaves_out: bool = False
    merges: Indices | None = None

    @classmethod
    def of(cls, study: Study, columns: Columns, model: Flexible, learned: pd.DataFrame) -> Self:
        """The map that reproduces the model's fitted first stage on the study's rows."""
        design, d, centered = study.design, study.d, model.shapes.centered
        controls = tuple(t for block in model.control_blocks for t in block.transforms)
        shapes = tuple(t for block in model.shapes.blocks for t in block.transforms)
        given = learned[list(model.learned)].to_numpy()
        if model.compliers is not None:
            given = np.hstack([given, model.compliers(d, centered)])
        target = model.index.fitted / design.root[:, None]
        names = tuple(f"terms_{k + 1}" for k in range(target.shape[1]))

        centering = None
        if shapes or model.compliers:
            centering = _fitted(controls, (d, centered, d[:, :0]), centered, design)
        inputs = controls + shapes, (d, centered, given), target
        mapping = partial(cls, centering=centering, learned=model.learned, leaves_out=True)
        if columns.sparse is None:
            return mapping(names, _fitted(*inputs, design), compliers=model.compliers)
        features = study.schema.features([columns.sparse])
        column = study.schema.covariates[columns.sparse]
        codes = level_codes(column, d[:, features])
        index = _fitted(*inputs, design.absorbing(codes))
        left = design.demeaned(target - index(d, centered, given))
        effects = _level_effects(left, codes, len(column.levels) + column.has_gaps, design)
        return mapping(names, index, level_features=features, level_effects=effects)

    @property
    def reads_networks(self) -> bool:
        """Whether it needs the rows' representation."""
        return bool(self.learned)

    def anonymized(self, d: Array) -> Self:
        """Nearly the same function, holding no value of the rows ``d`` that it was fitted to."""

        def pooled(regression: Regression) -> Regression:
            transforms = tuple(anonymized(transform, d) for transform in regression.transforms)
            return replace(regression, transforms=transforms)

        return replace(
            self, index=pooled(self.index), centering=self.centering and pooled(self.centering)
        )

    def pooled(self, study: Study, learned: pd.DataFrame, rarity: Rarity) -> Self:
        """Nearly the same function, which takes a rare value for its column's commonest.

        It is fitted afresh to what this map gives such rows, so that not even its redundant slopes
        hold anything of the rare values.
        """
        d, design, none = study.d, replace(study.design, absorbed=None), study.d[:, :0]
        ordinary, merges = rarity.ordinary(d), rarity.merges(d)
        # The mean of a level without its few rare rows would give those away beside the total.
        joined = np.sum(ordinary != d, axis=0)
        few = (joined > 0) & (joined < MIN_POOLED_ROWS)
        few[np.intersect1d(rarity.features, np.concatenate([[-1], *rarity.categories]))] = False
        hosts = Span.of(design, ordinary[:, few])

        def refitted(old: Regression, before: Sequence[Array], now: Sequence[Array]) -> Regression:
            values = old(ordinary, *now)
            if few.any():
                slopes, intercept = hosts.regression(old(d, *before) - values)
                values += ordinary[:, few] @ slopes + intercept
            transforms = tuple(without_rare(transform, rarity) for transform in old.transforms)
            return _fitted(transforms, (ordinary, now[0], now[1]), values, design)

        demeaned = np.asarray if study.design.absorbed is None else study.design.demeaned
        centering = self.centering and refitted(self.centering, (none, none), (none, none))
        pooled = replace(self, centering=centering, merges=merges)
        further = self._further(d, learned, demeaned), pooled._further(ordinary, learned, demeaned)
        return replace(pooled, index=refitted(self.index, *further))

    def __call__(self, d: Array, learned: pd.DataFrame, demeaned: Demeaner) -> Array:
        """The instruments (rows, names). ``demeaned`` removes the rows' fixed effects, if any."""
        rows = d if self.merges is None else merged(d, self.merges)
        values = self.index(rows, *self._further(rows, learned, demeaned))
        if self.level_effects is not None:
            levels = d[:, self.level_features]
            codes = levels[:, 0].astype(np.intp) if levels.shape[1] == 1 else levels.argmax(axis=1)
            values += self.level_effects[codes]
        return demeaned(values)

    def _further(self, d: Array, learned: pd.DataFrame, demeaned: Demeaner) -> tuple[Array, Array]:
        """What the index reads beside ``d``: the centred instruments, and its given columns."""
        none, given = d[:, :0], learned[list(self.learned)].to_numpy(float)
        centered = none if self.centering is None else demeaned(self.centering(d, none, none))
        if self.compliers is not None:
            given = np.hstack([given, self.compliers(d, centered)])
        return centered, given


def _inputs(transforms: Sequence[Transform], d: Array, further: Array, given: Array) -> Array:
    both = np.hstack([d, further]) if transforms else d
    return side_by_side([d, *(transform(both) for transform in transforms), given], len(d))


def _fitted(
    transforms: tuple[Transform, ...],
    columns: tuple[Array, Array, Array],
    values: Array,
    design: SamplingDesign,
) -> Regression:
    """The regression of ``values`` (n, any) on the transforms and ``columns``."""
    span = Span(design, lambda rows: _inputs(transforms, *(part[rows] for part in columns)))
    return Regression(transforms, *span.regression(values))


def _level_effects(values: Array, codes: Indices, count: int, design: SamplingDesign) -> Array:
    """The effects (count, p) of the levels whose sum with the fixed effects is ``values``.

    A level with few rows gets none, since its mean would give their treatments away.
    """
    weights, effects = design.root**2, np.zeros((count, values.shape[1]))
    sizes = np.bincount(codes, weights, count)[:, None].clip(min=1e-300)
    for _ in range(1 if design.absorbed is None else _SWEEPS):
        sums = totals(values - design.demeaned(effects[codes]), codes, weights)
        effects[: len(sums)] += sums / sizes[: len(sums)]
    return effects * (np.bincount(codes, minlength=count) >= MIN_POOLED_ROWS)[:, None]
