"""A table and the user's question about it, checked and encoded."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from pyro_cocoiv.data.limits import MIN_CLUSTERS, MIN_ROWS, SPARE_ROWS, min_rows
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.data.redundancy import added_ranks, spare_rows
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.absorbing import singletons
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side


@dataclass(frozen=True)
class Study(Question):
    """A question and the rows that answer it.

    Attributes
    ----------
    d, treatments, y
        Encoded covariates (rows, features), treatments (rows, p) and outcome (rows,), as
        ``schema`` describes.
    index
        The user's labels for these rows. A row with a frequency has its label that many times.
    dropped
        How many of the table's rows are not among them, by what they had.
    groups
        A hash of each row's absorbed labels, by which later tables' groups are recognised.
    cluster_labels
        The user's label for each code of ``design.clusters``, named after its column.
    fingerprints
        A hash (rows, image columns) of each picture, if there are any.
    source
        The rows as the user gave them, indexed by their positions here: all, or a sample of a large
        table. Simulated tables are modelled on them. A saved fit and a subset have none.
    """

    d: Array
    treatments: Array
    y: Array
    index: pd.Index
    design: SamplingDesign
    dropped: Mapping[str, int]
    groups: Indices | None
    cluster_labels: pd.Index | None
    fingerprints: Array | None = None
    source: pd.DataFrame | None = field(default=None, repr=False, compare=False)

    @property
    def identities(self) -> Array:
        """What a later table's rows are compared with. See :meth:`Schema.identities`."""
        return self.schema.identities(self.d, self.fingerprints)

    @property
    def x(self) -> Array:
        """The first treatment (rows,)."""
        return np.ascontiguousarray(self.treatments[:, 0])

    @property
    def direct_effects(self) -> tuple[Array, Array]:
        """The prior of ``Priors.exclusion`` on what the instruments add to the encoded outcome.

        Returns
        -------
        mean, columns
            That sum is ``mean + columns @ e`` for independent standard normal e. The shapes are
            (rows,) and (rows, m), with a column for each deviation that is not zero.
        """
        schema, mean, columns = self.schema, np.zeros(self.rows), []
        for j, column in enumerate(schema.covariates):
            if column.name in self.priors.exclusion:
                center, deviation = self.priors.exclusion[column.name]
                # Two levels with gaps are one-hot, and the last value marks the second.
                dose = self.d[:, schema.values([j])[-1]] * column.scale / schema.outcome.scale
                mean += center * dose
                columns += [deviation * dose] if deviation else []
        return mean, side_by_side(columns, self.rows)

    @property
    def rows_dropped(self) -> int:
        """The number of rows not used."""
        return sum(self.dropped.values())

    @property
    def rows(self) -> int:
        """The number of rows used."""
        return len(self.y)

    def focused(self, j: int) -> Self:
        """The same study with treatment ``j`` first, and the others in their order."""
        columns = list(self.treatments.T)
        columns.insert(0, columns.pop(j))
        return replace(super().focused(j), treatments=side_by_side(columns, self.rows))

    def thinned(self, limit: int) -> "Study":
        """This study, or a random part of it if it has more than ``limit`` rows."""
        return self if self.rows <= limit else self.subset(self.sampled(limit))

    def sampled(self, limit: int) -> Indices:
        """The positions of about ``limit`` rows: the same rows, in whatever order they come."""
        weights = np.random.default_rng(0).random(self.schema.width)
        return self.design.thinned(limit, self.d @ weights + np.pi * self.x + self.y)

    def subset(self, rows: Indices) -> "Study":
        """Some of the rows, encoded as they are here."""
        return replace(
            self,
            d=np.asfortranarray(self.d[rows]),
            treatments=np.asfortranarray(self.treatments[rows]),
            y=self.y[rows],
            index=self.index[rows],
            design=self.design.subset(rows),
            groups=None,
            cluster_labels=None,
            fingerprints=None if self.fingerprints is None else self.fingerprints[rows],
            source=None,
        )

    def complete_positions(self, columns: Iterable[int] | None = None) -> Indices:
        """The rows with no gap in these covariates, or in any, less those then alone in a group."""
        gaps = self.schema.gaps(self.schema.positions if columns is None else columns)
        rows, absorbed = np.flatnonzero(~self.d[:, gaps].any(axis=1)), self.design.absorbed
        if absorbed is None or len(rows) == self.rows:
            return rows
        return rows[~singletons(absorbed[rows])]

    def complete_rows(self) -> "Study":
        """The study of the rows with no gap. Raises ``InputError`` if they are too few."""
        schema, rows = self.schema, self.complete_positions()
        if len(rows) == self.rows:
            return self
        if len(rows) >= min_rows(bool(self.instruments)):
            study = self.subset(rows)
            enough = len(rows) >= max(MIN_ROWS, 2 * schema.width)
            if self.instruments and not enough:
                ranks = added_ranks(schema, study.d, study.design, sorted(schema.positions))
                enough = spare_rows(ranks, study.design) >= SPARE_ROWS
            if enough and study.design.units >= MIN_CLUSTERS:
                return study
        gappy = listed(column.name for column in schema.covariates if column.has_gaps)
        raise InputError(
            f"The linear model needs complete rows, and gaps in {gappy} leave {len(rows)}."
        )

    def again(self, complete: Sequence[Hashable] = ()) -> "Study":
        """A ``Preparer`` for rows that are already encoded, such as a saved fit's.

        Raises
        ------
        InputError
            If too few rows have a value in all the ``complete`` covariates.
        """
        schema = self.schema
        gappy = [j for j, c in enumerate(schema.covariates) if c.has_gaps and c.name in complete]
        if not gappy:
            return self
        if len(rows := self.complete_positions(gappy)) < min_rows(bool(self.instruments)):
            raise InputError(f"Too few rows: {len(rows)} have a value of {listed(complete)}.")
        columns = (
            replace(c, has_gaps=False) if c.name in complete else c for c in schema.covariates
        )
        study = self.subset(rows)
        return replace(
            study,
            schema=replace(schema, covariates=tuple(columns)),
            d=np.delete(study.d, schema.gaps(gappy), axis=1),
            complete=tuple(dict.fromkeys([*self.complete, *complete])),
            dropped={**self.dropped, f"no value of {listed(complete)}": self.rows - len(rows)},
        )
