"""The part of a fit that anyone may read: nothing in it rests on fewer than five rows."""

from dataclasses import replace
from typing import cast

import numpy as np

from pyro_cocoiv.data.rarity import Rarity
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.moments.instrument_map import InstrumentMap
from pyro_cocoiv.outcomes.process.fitted import without_rare_sites
from pyro_cocoiv.storage.record import FittedRows, Record
from pyro_cocoiv.training.blinding import blinded, without_heads
from pyro_cocoiv.training.image_coder import ImageNetworks


def withheld(record: Record, rows: FittedRows) -> Record:
    """A record without rows, less whatever rests on a few of its ``rows``.

    It is the same object if there is nothing to withhold.

    Raises
    ------
    InputError
        If it has rare values, and instruments of a format that cannot be pooled.
    """
    findings, rarity = record.findings, Rarity.of(rows.study)
    if not (rarity or record.outcome or findings.question.missing_codes):
        return record
    record = replace(record, findings=findings.anonymized(rarity.columns))
    if record.outcome is not None:
        # A site may have a value for each group or level, and no draw is of use without the rows.
        record = replace(record, outcome=replace(record.outcome, latents={}, derived={}))
    return _pooled(record, rows, rarity) if rarity else record


def _pooled(record: Record, rows: FittedRows, rarity: Rarity) -> Record:
    mapping, surface, study = record.instrument_map, record.surface, rows.study
    if isinstance(mapping, InstrumentMap):
        mapping = mapping.pooled(study, rows.representation.table, rarity)
    elif mapping is not None:
        raise InputError(
            f"Release {record.findings.release} gave this fit's instruments a coefficient for "
            "values that fewer than five rows have. To share it, fit it again. To keep it as it "
            "is, save it with rows=True."
        )
    if surface is not None:
        surface = without_rare_sites(surface, study, rows.representation.controls)
    columns = (
        replace(own, coder=own.coder and without_heads(cast(ImageNetworks, own.coder)))
        for own in rarity.schema.covariates
    )
    question = replace(
        record.findings.question, schema=replace(rarity.schema, covariates=tuple(columns))
    )
    # A reference is the mean of rows with similar Z, so a share of a level would place its rows.
    kept = np.ones(study.schema.width)
    for own in rarity.categories:
        kept[own] = np.isin(own, record.networks.spec.z_features)
    kept[rarity.features] = 0.0
    return replace(
        record,
        findings=replace(record.findings, question=question),
        networks=blinded(record.networks, rarity),
        instrument_map=mapping,
        references=[reference * kept for reference in record.references],
        surface=surface,
    )
