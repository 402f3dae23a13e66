"""Give the rows of any table their instruments, for use in another IV library."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pyro_cocoiv.api.reopening import reopened
from pyro_cocoiv.data.matching import find_rows, with_effects
from pyro_cocoiv.data.preparation import prepare_again
from pyro_cocoiv.data.rows import repeats, rows_with
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.moments.instrument_map import RowInstruments
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.gaussian import totals
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.storage import legacy
from pyro_cocoiv.storage.digests import sorted_digest
from pyro_cocoiv.storage.record import FittedRows, Record
from pyro_cocoiv.training import sampling
from pyro_cocoiv.training.representation import Representation


def instruments_of(
    record: Record, estimation: Estimation | None, frame: pd.DataFrame, draws: int | None
) -> pd.DataFrame:
    """Instruments on the index of a cleaned ``frame``. See :meth:`Fit.instruments`."""
    question, mapping = record.findings.question, record.instrument_map
    if mapping is None:
        return _posterior_z(record, frame, draws)
    if draws is not None:
        raise InputError(
            "These instruments are not draws of one Z. Only CoCoIV.paper() takes draws here, "
            "and to_arviz() gives any fit's draws of z, by fold."
        )
    if record.rows is None and (whole := _recognised(record, frame)).rows is not None:
        record, estimation = whole, reopened(replace(whole, outcome=None), whole.rows)
        mapping = record.instrument_map or mapping
    if record.rows is None and _all_withheld(record):
        raise InputError(
            "The instruments vary in so few rows that the file withholds them. Open it with "
            "load(path, frame=the_same_table)."
        )
    # A row with a frequency gets the mean of its copies, which may lie in different folds.
    copies = repeats(frame, question.grouping, least=1)
    values = _of_rows(record, estimation, mapping, frame.iloc[copies])
    means = totals(values, copies) / np.bincount(copies)[:, None]
    return pd.DataFrame(means, frame.index, list(mapping.names))


def _of_rows(
    record: Record, estimation: Estimation | None, mapping: RowInstruments, frame: pd.DataFrame
) -> Array:
    """The instruments (rows, names), whether the rows are the fit's or new."""
    question = record.findings.question
    values = np.full((len(frame), len(mapping.names)), np.nan)
    new = np.flatnonzero(rows_with(frame, question.complete))
    d = question.schema.encode(frame.iloc[new])
    if record.rows is not None and estimation is not None and mapping.leaves_out:
        known = (source := find_rows(record.rows.study, frame.iloc[new], d)) >= 0
        if known.any():
            values[new[known]] = _of_fitted_rows(record, record.rows, estimation)[source[known]]
        new, d = new[~known], d[~known]
    if len(new):
        values[new] = _of_new_rows(record, mapping, frame.iloc[new], d)
    return values


def _all_withheld(record: Record) -> bool:
    """Whether no instrument has two values left to tell apart."""
    names, columns = record.findings.effect.instruments, record.findings.question.schema.covariates
    used = [column for column in columns if column.name in names]
    return bool(used) and all(
        own.withheld and len(own.levels) < len(own.withheld) + 2 for own in used
    )


def _recognised(record: Record, frame: pd.DataFrame) -> Record:
    """The record with its rows, if it lacks them and ``frame`` holds them.

    Served as new rows, they would get values from networks that trained on them.
    """
    if record.digests is None or not (record.instrument_map and record.instrument_map.leaves_out):
        return record
    question = record.findings.question
    try:
        identities = prepare_again(question, frame).identities
    except InputError:
        schema, rows = question.schema, frame[rows_with(frame, question.complete)]
        identities = schema.identities(schema.encode(rows), schema.fingerprints(rows))
    if sorted_digest(identities) != record.digests["covariates"]:
        return record
    try:
        return record.with_rows(frame)
    except InputError as error:
        raise InputError(
            "These are the fit's own rows. For their out-of-fold values, open it with "
            "load(path, frame=the_same_table)."
        ) from error


def _of_fitted_rows(record: Record, rows: FittedRows, estimation: Estimation) -> Array:
    """The left-out instruments (n, any) of the fit's own rows."""
    study, mapping = rows.study, record.instrument_map
    if isinstance(mapping, legacy.Instruments):
        learned = rows.representation.table
        return mapping.fitted(study.d, study.x, learned, study.design, estimation.seed)
    moments = estimation.specifications["both"].moments
    return (
        moments.layer.residual(study.design.within(moments.instruments))
        / study.design.root[:, None]
    )


def _of_new_rows(record: Record, mapping: RowInstruments, frame: pd.DataFrame, d: Array) -> Array:
    grouping, rows = record.findings.question.grouping, record.rows
    learned = Representation.empty(len(d)).table
    if mapping.reads_networks:
        learned = sampling.mean_predictions(record.networks, d, record.references).table

    def mapped(design: SamplingDesign, after: int) -> Array:
        if rows is None or not after:
            return mapping(d, learned, design.demeaned if grouping.absorb else np.asarray)
        both = pd.concat([rows.representation.table, learned], ignore_index=True)
        return mapping(np.vstack([rows.study.d, d]), both, design.demeaned)

    return with_effects(mapped, frame, grouping, None if rows is None else rows.study)


def _posterior_z(record: Record, frame: pd.DataFrame, draws: int | None) -> pd.DataFrame:
    z = sampling.posterior_z(record.networks, record.findings.question.schema.encode(frame), draws)
    if draws is None:
        return pd.DataFrame(z, frame.index).add_prefix("z")
    each = [pd.DataFrame(draw, frame.index).add_prefix("z") for draw in z]
    return pd.concat(each, axis=1, keys=range(draws), names=["draw", "coordinate"])
