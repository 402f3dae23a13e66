"""The rows that a check looks at, each with a network that did not train on it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.matching import match_rows
from pyro_cocoiv.data.schema import Table, as_frame, require_columns
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.training.crossfit import Networks, fixed_effects
from pyro_cocoiv.training.elbo import Batch
from pyro_cocoiv.training.ensemble import Pair

_REFERENCE_ROWS = 512
_CHUNK = 2048


@dataclass(frozen=True)
class Part:
    """Some rows that share a network, and a sample of that network's training rows."""

    positions: Indices
    pair: Pair
    batch: Batch
    reference: Tensor


@dataclass(frozen=True)
class Observed:
    """Encoded rows. ``targets`` and their fixed-effect ``offsets`` are (rows, 2): x, then y."""

    study: Study
    networks: Networks
    d: Array
    targets: Array
    offsets: Array
    index: pd.Index
    fold: Indices

    @classmethod
    def of(cls, study: Study, networks: Networks, table: Table | None, limit: int) -> "Observed":
        """The rows of ``table``, or of the study, thinned at random to at most ``limit``."""
        schema = study.schema
        columns = schema.treatment, schema.outcome
        if table is None:
            d, index, design = study.d, study.index, study.design
            targets, fold = np.column_stack([study.x, study.y]), networks.fold
        else:
            frame = as_frame(table)
            require_columns(frame, [column.name for column in columns])
            frame = frame.dropna(subset=[column.name for column in columns])
            if not len(frame):
                raise InputError("The table has no rows with both the treatment and the outcome.")
            d, index = schema.encode(frame), frame.index
            design = Grouping(absorb=study.grouping.absorb).design(frame)
            targets = np.hstack([column.encode(frame[column.name]) for column in columns])
            source = match_rows(d, index, study.d, study.index)
            any_fold = np.arange(len(d)) % len(networks.pairs)
            fold = np.where(source < 0, any_fold, networks.fold[source])
        offsets = np.column_stack(
            [
                fixed_effects(column, own, design)
                for column, own in zip(columns, targets.T, strict=True)
            ]
        )
        kept = np.sort(np.random.default_rng(networks.seed).permutation(len(d))[:limit])
        return cls(study, networks, d[kept], targets[kept], offsets[kept], index[kept], fold[kept])

    def parts(self) -> Iterator[Part]:
        """The rows in pieces small enough to hold many draws of."""
        networks, rng = self.networks, np.random.default_rng(self.networks.seed)
        for number, pair in enumerate(networks.pairs):
            seen = rng.permutation(networks.training_rows(number))[:_REFERENCE_ROWS]
            reference, own = (
                networks.tensor(self.study.d[seen]),
                np.flatnonzero(self.fold == number),
            )
            for positions in np.array_split(own, len(own) // _CHUNK + 1) if len(own) else ():
                x, y = networks.tensor(self.targets[positions] - self.offsets[positions]).T
                yield Part(
                    positions, pair, Batch(networks.tensor(self.d[positions]), x, y), reference
                )
