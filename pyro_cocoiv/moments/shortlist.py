"""On a long table, choose on a sample of the rows which blocks to weigh on all of them.

A curve that the sample misses in one target and sees in another is still weighed for both. One
that it misses in all explains so little of each that the product, which is the bias, is far
below a standard error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.blocks import Block, as_many_as_fit, features
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.gaussian import Layer
from pyro_cocoiv.regression.linalg import Array, Indices

_SAMPLE_ROWS, _LONG = 40_000, 60_000
_CAUTION = 8.0
# The most values that the blocks may have on all the rows.
_MAX_CELLS = 1e8


@dataclass(frozen=True)
class Sample:
    """The rows on which blocks are built, their positions, and the stated model on them."""

    study: Study
    moments: Moments
    rows: Indices | slice
    whole: int

    @classmethod
    def of(cls, study: Study, moments: Moments) -> "Sample":
        """All the rows, unless there are many."""
        if study.rows <= _LONG:
            return cls(study, moments, slice(None), study.rows)
        rows = study.sampled(_SAMPLE_ROWS)
        return cls(study.subset(rows), moments.subset(rows), rows, study.rows)

    def shortlist(self, blocks: list[Block], *columns: Array) -> list[Block]:
        """The ``blocks`` that show in an instrument, a treatment or the outcome, best first.

        They read ``d`` and then these ``columns`` of the sample. A short table keeps them all.
        """
        if self.whole == self.study.rows or not blocks:
            return blocks
        moments, linear = self.moments, self.moments.layer
        offered = features(linear, blocks, self.study.d, *columns)
        z = moments.standard_instruments
        given = linear.flat(z)
        fits: Sequence[tuple[Layer, Array]] = [
            *((given, target[:, None]) for target in moments.targets.T),
            *([] if columns else [(linear, z)]),
        ]
        variances = sum(offered.variances(layer, target, _CAUTION) for layer, target in fits)
        shares = np.bincount(offered.block, variances * offered.gram.diagonal())
        best = [blocks[number] for number in np.argsort(-shares) if shares[number] > 0]
        return as_many_as_fit(best, _MAX_CELLS / self.whole)
