"""What a fit keeps, whether it has just been trained or has been read from a file."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.preparation import prepare_again
from pyro_cocoiv.data.schema import require_columns
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.moments.instrument_map import RowInstruments
from pyro_cocoiv.outcomes.posterior import OutcomeDraws
from pyro_cocoiv.outcomes.process.surface import Surface
from pyro_cocoiv.outcomes.table import OutcomeTable
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.simulation.program import TableModel
from pyro_cocoiv.storage import legacy
from pyro_cocoiv.storage.digests import (
    digests_of,
    not_the_rows,
    open_digests,
    require_same,
    secret_of,
)
from pyro_cocoiv.storage.sealing import unseal
from pyro_cocoiv.training.crossfit import Networks
from pyro_cocoiv.training.representation import Representation
from pyro_cocoiv.training.sampling import pooled_references, represent


@dataclass(frozen=True)
class FittedRows:
    """The rows that a fit was made from, what its networks made of them, and an outcome model's."""

    study: Study
    representation: Representation
    outcome_table: OutcomeTable | None = None


@dataclass(frozen=True)
class Sealed:
    """The whole fit but its rows, which only its table opens, and what can ``read`` it then.

    The ``content`` opens to no bytes if the open part of the file is already the whole fit.
    """

    content: bytes
    read: Callable[[bytes], "Record"]


@dataclass(frozen=True)
class Record:
    """Everything that a later release must not recompute by its own rules.

    Attributes
    ----------
    instrument_map, references
        What gives new rows their instruments: the map and, for each fold, some covariates
        (any, features) whose Z stands for that of a random row.
    outcome, surface
        The draws of the outcome model and the fitted response, if there are such.
    rows, digests
        The rows or, in their place, what recognises them.
    table_model
        What simulates tables, once something has needed it.
    sealed
        In a record that was read without rows, what was withheld from it.
    """

    findings: Findings
    networks: Networks
    instrument_map: RowInstruments | None
    references: Sequence[Array]
    outcome: OutcomeDraws | None
    surface: Surface | None
    rows: FittedRows | None
    digests: Mapping[str, str] | None = None
    table_model: TableModel | None = None
    sealed: Sealed | None = None

    def encode(self, table: Table, columns: Collection[int] | None = None) -> Array:
        """``d`` (rows, features) for any table. See :meth:`Schema.encode`."""
        return self.findings.question.schema.encode(table, columns)

    def image_draws(
        self, table: Table, draws: int, seed: int, columns: Collection[int] | None = None
    ) -> Array:
        """Draws (draws, rows, any) of ``d[:, schema.features(schema.images)]``, for new pictures.

        Their spread is the guides' calibrated scale, and the folds' disagreement. A row's draws do
        not depend on the other rows. Images that are not among the ``columns`` get zeros.
        """
        schema = self.findings.question.schema
        frame = schema.cleaned(table)
        blocks = [np.empty((draws, len(frame), 0))]
        for position, (name, coder) in zip(schema.images, schema.coders.items(), strict=True):
            if columns is None or position in columns:
                require_columns(frame, [name])
                blocks.append(coder.draws(coder.read(frame[name]), draws, seed))
            else:
                blocks.append(np.zeros((draws, len(frame), coder.width)))
        return np.concatenate(blocks, axis=-1)

    def anonymized(self) -> "Record":
        """The same record, with means of rows wherever the map for new rows held a row's value."""
        if self.rows is None or self.instrument_map is None:
            return self
        d, reads_z = self.rows.study.d, self.instrument_map.reads_networks
        references = pooled_references(self.networks, d) if reads_z else ()
        return replace(
            self, instrument_map=self.instrument_map.anonymized(d), references=references
        )

    def fold_of(self, study: Study) -> Indices:
        """The fold that each row of the fit's own ``study`` had."""
        return study.design.folds(len(self.networks.pairs) or 1, self.networks.seed)

    def without_rows(self) -> "Record":
        """The same record, with digests in place of its rows and no label of a row or cluster."""
        if self.rows is None:
            return self
        digests = digests_of(self.rows.study, self.networks.fold)
        # Newer maps were pooled when they were fitted, and a second pooling would move their steps.
        pooled = self.anonymized() if isinstance(self.instrument_map, legacy.Instruments) else self
        return replace(pooled, findings=self.findings.unnamed(), rows=None, digests=digests)

    def with_rows(self, frame: Table) -> "Record":
        """The record with the rows of ``frame``, and with all that was withheld from it.

        Raises
        ------
        InputError
            If those are not the fit's own rows, in their order.
        """
        if self.sealed is not None:
            return self._unsealed(self.sealed, frame).with_rows(frame)
        study = self._study_of(frame)
        fold = self.fold_of(study)
        known = self.digests if self.rows is None else digests_of(self.rows.study, fold)
        require_same(known or {}, digests_of(study, fold))
        if self.rows is not None:
            known_rows = replace(self.rows.study, source=study.source)
            return replace(self, rows=replace(self.rows, study=known_rows))
        networks = replace(self.networks, fold=fold)
        mapping = self.instrument_map
        mapping = mapping.refitted(study.d) if isinstance(mapping, legacy.Instruments) else mapping
        rows = FittedRows(study, represent(networks, study.d))
        return replace(self, networks=networks, instrument_map=mapping, rows=rows, digests=None)

    def _unsealed(self, sealed: Sealed, frame: Table) -> "Record":
        """The record that was sealed, still without rows."""
        cells = self.findings.question.schema.cleaned(frame).reset_index(drop=True)
        study = self._study_of(cells)
        require_same(self.digests or {}, open_digests(study))
        fold = self.fold_of(study)
        content = unseal(sealed.content, secret_of(study, fold, cells.iloc[study.index]))
        if content is None:
            raise not_the_rows("order, their design or a rare value")
        if not content:
            return replace(self, digests=digests_of(study, fold), sealed=None)
        return replace(sealed.read(content), table_model=self.table_model)

    def _study_of(self, frame: Table) -> Study:
        study = prepare_again(self.findings.question, frame)
        if study.rows != self.findings.rows:
            raise InputError(
                f"The frame does not hold the fit's rows: it has {study.rows:,} usable ones, and "
                f"the fit had {self.findings.rows:,}."
            )
        return study
