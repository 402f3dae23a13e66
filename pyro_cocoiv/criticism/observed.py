"""The rows that a check looks at, each with a network that did not train on it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.matching import find_rows, with_effects
from pyro_cocoiv.data.rows import repeats, rows_with
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.training.batches import Batch
from pyro_cocoiv.training.crossfit import Networks, fixed_effects
from pyro_cocoiv.training.pair import Pair

_REFERENCE_ROWS = 512
_CHUNK = 2048


@dataclass(frozen=True)
class Part:
    """Some rows that share a network, and a sample of that network's training rows."""

    positions: Indices
    pair: Pair
    batch: Batch
    reference: Tensor

    def repeated(self, draws: int) -> Iterator["Part"]:
        """``draws`` copies of the rows, in runs. One trace of a run makes a draw for each."""
        (d, x, y, _), most = self.batch, max(1, _CHUNK // len(self.positions))
        assert x is not None
        assert y is not None
        for copies in (min(most, draws - done) for done in range(0, draws, most)):
            batch = Batch(d.repeat(copies, 1), x.repeat(copies), y.repeat(copies))
            yield Part(np.tile(self.positions, copies), self.pair, batch, self.reference)


@dataclass(frozen=True)
class Observed:
    """Encoded rows. ``targets`` and their fixed-effect ``offsets`` are (rows, 2): x, then y.

    ``any_new`` says whether some of them are not among the fit's.
    """

    study: Study
    networks: Networks
    d: Array
    targets: Array
    offsets: Array
    index: pd.Index
    fold: Indices
    any_new: bool

    @classmethod
    def of(cls, study: Study, networks: Networks, table: Table | None, limit: int) -> "Observed":
        """The rows of ``table``, or of the study, thinned at random to at most ``limit``."""
        columns = study.schema.treatment, study.schema.outcome

        def effects(targets: Array, design: SamplingDesign) -> Array:
            each = zip(columns, targets.T, strict=True)
            return np.column_stack([fixed_effects(*pair, design) for pair in each])

        d, index, fold = study.d, study.index, networks.fold
        new, pairs = np.zeros(len(d), bool), len(networks.pairs) or 1
        targets = known = np.column_stack([study.x, study.y])
        offsets = effects(known, study.design)
        if table is not None:
            frame = study.schema.cleaned(table)
            frame = frame.iloc[repeats(frame, study.grouping)]
            frame = frame[rows_with(frame, study.required)]
            if not len(frame):
                raise InputError("The table has no rows with both the treatment and the outcome.")
            d, index = study.schema.encode(frame), frame.index
            targets = np.hstack([column.encode(frame[column.name]) for column in columns])
            source = find_rows(study, frame, d)
            fold = np.where(source < 0, np.arange(len(d)) % pairs, fold[source])
            offsets = offsets[source]
            # The fit's own pictures keep their out-of-fold features.
            own, learned = np.flatnonzero(source >= 0), study.schema.features(study.schema.images)
            d[np.ix_(own, learned)] = study.d[np.ix_(source[own], learned)]
            if (new := source < 0).any():
                offsets[new] = with_effects(
                    lambda design, after: effects(np.vstack([known[:after], targets[new]]), design),
                    frame[new],
                    Grouping(absorb=study.grouping.absorb),
                    study,
                )
        kept = np.sort(np.random.default_rng(networks.seed).permutation(len(d))[:limit])
        rows = d[kept], targets[kept], offsets[kept], index[kept], fold[kept]
        return cls(study, networks, *rows, bool(new.any()))

    def parts(self) -> Iterator[Part]:
        """The rows in pieces small enough to hold many draws of."""
        networks, rng = self.networks, np.random.default_rng(self.networks.seed)
        networks.require_trained()
        for number, pair in enumerate(networks.pairs):
            seen = rng.permutation(networks.training_rows(number))[:_REFERENCE_ROWS]
            reference = networks.tensor(self.study.d[seen])
            held_out = np.flatnonzero(self.fold == number)
            if not len(held_out):
                continue
            for positions in np.array_split(held_out, len(held_out) // _CHUNK + 1):
                x, y = networks.tensor(self.targets[positions] - self.offsets[positions]).T
                batch = Batch(networks.tensor(self.d[positions]), x, y)
                yield Part(positions, pair, batch, reference)
