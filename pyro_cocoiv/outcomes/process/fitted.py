"""The response beside the rows that it was fitted to: its means, and its check on the slope."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import Slopes
from pyro_cocoiv.moments.jackknife import score_of
from pyro_cocoiv.moments.score import Score
from pyro_cocoiv.outcomes.observations import in_own_units
from pyro_cocoiv.outcomes.process.program import GaussianProcess, ProcessRows
from pyro_cocoiv.outcomes.process.surface import Margins, Surface
from pyro_cocoiv.regression.intervals import hull
from pyro_cocoiv.regression.linalg import Array, Indices

# That of a slope, in standard deviations of the treatment.
_SPAN = 0.04
_SAMPLE, _SMALL_GROUP = 100_000, 5000
_CELLS_AT_ONCE = 4_000_000
_BINS = 4


@dataclass(frozen=True)
class FittedSurface:
    """The findings' :class:`~pyro_cocoiv.findings.estimation.ResponseModel`.

    Attributes
    ----------
    values
        h (n,) at each row's own treatment, as the outcome is encoded.
    tilted
        What a unit of the surface's ``tilt`` adds to h (n,), in the user's units.
    """

    surface: Surface
    estimation: Estimation
    values: Array
    tilted: Array

    @classmethod
    def of(cls, surface: Surface, estimation: Estimation) -> "FittedSurface":
        """Evaluate the surface at the rows."""
        study, both = estimation.study, np.empty((estimation.study.rows, 2))
        for at, rows, x in _chunks(surface, estimation, np.arange(study.rows)):
            offset, features = surface.features(rows, x)
            both[at] = features @ np.column_stack([surface.mean, surface.tilt])
            both[at, 0] += offset - study.schema.outcome.center
        return cls(surface, estimation, both[:, 0] / study.schema.outcome.scale, both[:, 1])

    def means(self, grid: Array, groups: Indices, effect: Effect) -> Array:
        """The band (groups, grid, 3) of h at each treatment, averaged over each group's rows."""
        study, surface, sample = self.estimation.study, self.surface, self._sample
        exact = (groups == np.arange(groups.max() + 1)[:, None]) * study.design.root**2
        # A group too small for the sample to stand for it is taken whole.
        small = (exact > 0).sum(axis=1) < _SMALL_GROUP
        sample = np.union1d(sample, np.flatnonzero(exact[small].any(axis=0)))
        shares = exact * np.isin(np.arange(study.rows), sample)
        exact, shares = (own / own.sum(axis=1, keepdims=True) for own in (exact, shares))
        # Whatever the sample misses of h at the observed treatments, it also misses at others.
        missed = (exact - shares) @ self.values * study.schema.outcome.scale
        offset, features = (surface.level + missed)[:, None], -surface.center
        for at, rows, _ in _chunks(surface, self.estimation, sample):
            part = surface.sums(rows, grid, shares[:, at])
            offset, features = offset + part[0], features + part[1]
        band = surface.band(offset, features, self.margins(effect), np.square(surface.level_error))
        return surface.bounded(band, grid)

    def shape(self, effect: Effect) -> Slopes:
        """The mean slope, the one that the instruments see, and what the slope varies with."""
        study, surface, sample = self.estimation.study, self.surface, self._sample
        shares, binary = study.design.root**2, study.schema.treatment.kind == "binary"
        shares = shares / shares[sample].sum()
        span = 1.0 if binary else _SPAN * surface.inputs.treatment[1]
        slopes, loadings = np.zeros(study.rows), np.zeros(len(surface.mean))
        for at, rows, x in _chunks(surface, self.estimation, sample):
            start = 0 * x if binary else x - span / 2
            low, high = surface.features(rows, start), surface.features(rows, start + span)
            features = (high[1] - low[1]) / span
            slopes[at] = (high[0] - low[0]) / span + features @ surface.mean
            loadings += shares[at] @ features
        offset = shares @ slopes - loadings @ surface.mean
        estimate, *ends = surface.band(
            offset, loadings, self.margins(effect), np.zeros(())
        ).tolist()
        seen = self.slope_of(self.values) * study.schema.effect_unit
        modifier = _modifier(study.subset(sample), surface.inputs.columns, slopes[sample])
        return Slopes(estimate, tuple(ends), seen, surface.doubt, modifier)

    def margins(self, effect: Effect) -> Margins:
        """What a band needs if it is to hold every slope that ``effect`` leaves open.

        That is the confidence set of the slope in what h leaves of the outcome, plus whatever
        doubt about the instruments has added to the effect's interval.
        """
        study, level = self.estimation.study, effect.level
        critical = float(stats.t.isf((1 - level) / 2, study.design.units - 1))
        reach = np.abs(np.subtract(effect.interval, effect.estimate or 0.0))
        if effect.method != "posterior" and np.isfinite(reach).all():
            doubt = np.abs(np.subtract(effect.interval, effect.conditional_interval or 0.0))
            ends = np.array(hull(self.score.confidence_set(level))) * study.schema.effect_unit
            reach = (ends * [-1, 1]).clip(min=0) + doubt
        beyond = reach**2 - (critical * self.surface.tilt_error) ** 2
        return Margins(critical, np.sqrt(beyond.clip(min=0)))

    @cached_property
    def score(self) -> Score:
        """The headline's score, for what h leaves of the outcome."""
        study, default = self.estimation.study, self.estimation.specifications["both"]
        assert default.index is not None
        left = study.y - study.direct_effects[0] - self.values
        return score_of(default.stage.moments.with_outcome(left), default.index)

    def slope_of(self, values: Array) -> float:
        """The headline's estimate for another encoded outcome (n,)."""
        moments = self.estimation.specifications["both"].moments
        return float(moments.partial(values) @ moments.slope_weights[:, 0])

    @cached_property
    def _sample(self) -> Indices:
        """The rows that means are taken over."""
        study = self.estimation.study
        return np.arange(study.rows) if study.rows <= _SAMPLE else study.sampled(_SAMPLE)


def without_rare_sites(surface: Surface, study: Study, learned: pd.DataFrame) -> Surface:
    """The surface without those weights of a subclass's sites that only a few rows read.

    The stock model has none, since its controls leave the rare features out.
    """
    if type(surface.model) is GaussianProcess:
        return surface
    rows = surface.inputs.rows(study.schema, study.d, learned)
    lines = surface.line_features(rows, in_own_units(study.schema.treatment, study.x))[1]
    kept, usual = np.ones(len(surface.mean), bool), np.zeros(len(surface.mean))
    usual[: lines.shape[1]] = middle = np.median(lines, axis=0)
    odd = np.sum(lines != middle, axis=0)
    kept[: len(odd)] = (odd == 0) | (odd >= MIN_POOLED_ROWS)
    return replace(
        surface,
        level=surface.level + float((usual - surface.center)[~kept] @ surface.mean[~kept]),
        center=surface.center * kept,
        mean=surface.mean * kept,
        root=surface.root * kept[:, None],
        tilt=surface.tilt * kept,
    )


def _chunks(
    surface: Surface, estimation: Estimation, chosen: Indices
) -> Iterator[tuple[Indices, ProcessRows, Array]]:
    """The ``chosen`` rows a part at a time: their positions, controls and treatments."""
    study, learned = estimation.study, estimation.representation.controls
    x, size = in_own_units(study.schema.treatment, study.x), _CELLS_AT_ONCE // len(surface.mean)
    for at in np.split(chosen, range(size, len(chosen), size)):
        yield at, surface.inputs.rows(study.schema, study.d[at], learned.iloc[at]), x[at]


def _modifier(study: Study, controls: frozenset[int], slopes: Array) -> Hashable | None:
    """The control whose quartiles or levels differ most in the mean of the ``slopes``."""
    spreads = {}
    for j in sorted(controls.difference(study.schema.images)):
        column, values = study.schema.covariates[j], study.d[:, study.schema.values([j])]
        if column.kind == "categorical":
            codes = values.argmax(axis=1)
        else:
            edges = np.quantile(values, np.arange(1, _BINS) / _BINS)
            codes = np.searchsorted([0.5] if column.kind == "binary" else edges, values[:, 0])
        sums = np.bincount(codes, slopes - slopes.mean())
        spreads[column.name] = np.sum(sums**2 / np.bincount(codes).clip(min=1))
    return max(spreads, key=spreads.__getitem__, default=None)
