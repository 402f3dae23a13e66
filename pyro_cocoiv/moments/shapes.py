"""Functions of the instruments in the first stage: their curves, and their products."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.blocks import (
    INSTRUMENTS,
    Block,
    feature_name,
    features,
    has_curve,
    instrument_blocks,
)
from pyro_cocoiv.moments.controls import CAUTION, in_use
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.jackknife import Index
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.search import ranked
from pyro_cocoiv.moments.shortlist import Sample
from pyro_cocoiv.moments.stated import Columns
from pyro_cocoiv.regression.evidence import Features
from pyro_cocoiv.regression.gaussian import Layer
from pyro_cocoiv.regression.linalg import Array, Indices, Mask, standardized, unit_columns

# A missed curve in the first stage costs only precision, so the prior asks most of those.
SHAPE_CAUTION = 6.0


@dataclass(frozen=True)
class Shapes:
    """The blocks of the instruments to which the evidence has given a scale.

    Attributes
    ----------
    centered
        What the ``blocks`` read after ``d``, as (n, any).
    features
        Their values (n, any), scaled for :meth:`Layer.shrunk`. None if there are none.
    """

    centered: Array
    blocks: tuple[Block, ...] = ()
    features: Array | None = None

    @classmethod
    def fitted(
        cls,
        study: Study,
        moments: Moments,
        controls: Indices,
        instruments: Indices,
        surprise: Array,
        baseline: Layer,
        sample: Sample,
    ) -> "Shapes":
        """Weigh the blocks of some ``instruments``, beyond a ``baseline`` with their columns.

        ``surprise`` (n, instruments) is each one less its mean given the controls, weighted.
        """
        centered, names, smooth = _strongest(study, moments, instruments, surprise)
        span, part = sample.moments.span, centered[sample.rows]
        weights = span.slopes(sample.moments.targets[:, 1]) / span.scale
        offered = instrument_blocks(sample.study, controls, weights, part, names, smooth)
        offered = sample.shortlist(offered, part)
        x, options = moments.targets[:, 1:], features(baseline, offered, study.d, centered)
        if not (variances := options.variances(baseline, x, SHAPE_CAUTION)).any():
            return cls(centered[:, :0])
        return cls(centered, in_use(offered, options, variances), options.scaled(variances))


def why_shapeless(study: Study, columns: Columns, ruled: Mask) -> str:
    """Why no function of these instruments can be valid or useful. Empty if one can."""
    if study.priors.exclusion:
        return "a function of the instruments would need an exclusion restriction of its own"
    if [study.schema.covariates[j].kind for j in columns.split] == ["binary"]:
        return "one binary instrument has no shape to learn"
    if not len(ruled):
        return "the levels of a category have no shape to learn"
    return "the controls determine the instruments" if ruled.all() else ""


def averaged(shaped: FirstStage, plain: Index, wary: bool) -> Index:
    """The index of a first stage that has shapes, averaged with the ``plain`` one.

    What the shapes add may act on the outcome itself, with a scale that the evidence sets. So if
    it is ``wary``, they give way where they imply another effect than the plain index does, and
    the score's variance takes in the gap between the two.
    """
    moments, rich, trust = shaped.moments, shaped.index, 1.0
    if wary:
        gain = unit_columns(rich.fitted - plain.fitted)
        direct = Features(gain, gain.T @ gain, np.zeros(gain.shape[1], np.intp))
        given, error = moments.layer.flat(unit_columns(rich.fitted)), moments.error(rich.fitted)
        trust = 1 / (1 + direct.variances(given, error, CAUTION)[0] * len(gain))

    def mixed(first: Array, second: Array) -> Array:
        return trust * first + (1 - trust) * second

    values = mixed(rich.values, plain.values)
    errors = np.zeros((2, *rich.errors.shape[1:]))
    errors[0] = mixed(rich.errors.sum(axis=0), plain.errors.sum(axis=0))
    gap = (rich.values - plain.values).T @ moments.error(values)
    errors[1, :, :1] = np.sqrt(trust * (1 - trust)) * gap
    return Index(values, mixed(rich.fitted, plain.fitted), errors)


def _strongest(
    study: Study, moments: Moments, instruments: Indices, surprise: Array
) -> tuple[Array, list[Hashable], list[bool]]:
    """The strongest instruments and their index, their names, and which take over two values."""
    x = moments.x / study.design.root[:, None]
    surprise = surprise if study.design.weights is None else surprise / study.design.root[:, None]
    smooth = np.array([has_curve(study.d[:, j]) for j in instruments])
    order = ranked(surprise, np.arange(len(instruments)), x)[:INSTRUMENTS]
    columns, names = surprise[:, order], [feature_name(study, j) for j in instruments[order]]
    if smooth.sum() < 2:
        return standardized(columns), names, smooth[order].tolist()
    curved = surprise if smooth.all() else surprise[:, smooth]
    indices = curved @ np.linalg.lstsq(curved, x, rcond=None)[0]
    names += [f"the instruments' index for {column.name}" for column in study.schema.treatments]
    return standardized(np.hstack([columns, indices])), names, [*smooth[order], *[True] * len(x.T)]
