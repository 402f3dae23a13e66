"""Give the rows of any table their instruments, for use in another IV library."""

import numpy as np
import pandas as pd

from pyro_cocoiv.data.matching import find_rows, with_effects
from pyro_cocoiv.data.preparation import prepare_again
from pyro_cocoiv.data.rows import rows_with
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.moments.instrument_map import InstrumentMap
from pyro_cocoiv.moments.instruments import Instruments
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.storage.digests import covariates_digest
from pyro_cocoiv.storage.record import Record
from pyro_cocoiv.training import sampling
from pyro_cocoiv.training.representation import Representation


def instruments_of(record: Record, frame: pd.DataFrame, draws: int | None) -> pd.DataFrame:
    """Instruments on the index of a cleaned ``frame``. See :meth:`Fit.instruments`."""
    question, mapping = record.findings.question, record.instrument_map
    if mapping is None:
        return _posterior_z(record, frame, draws)
    if draws is not None:
        raise InputError(
            "These instruments are not draws of one Z. Only CoCoIV.paper() takes draws here, "
            "and to_arviz() gives any fit's draws of z, by fold."
        )
    record = _recognising(record, frame)
    values = np.full((len(frame), len(mapping.names)), np.nan)
    new = np.flatnonzero(rows_with(frame, question.complete))
    d = question.schema.encode(frame.iloc[new])
    if record.rows is not None and record.plan is not None:
        study, representation = record.rows.study, record.rows.representation
        known = (source := find_rows(study, frame.iloc[new], d)) >= 0
        if known.any():
            fitted = Instruments.of(study, record.plan, representation, record.networks.seed)
            values[new[known]] = fitted.net_of_controls[source[known]]
        new, d = new[~known], d[~known]
    if len(new):
        values[new] = _of_new_rows(record, mapping, frame.iloc[new], d)
    return pd.DataFrame(values, frame.index, list(mapping.names))


def _recognising(record: Record, frame: pd.DataFrame) -> Record:
    """The record with its rows, if it lacks them and ``frame`` holds them.

    Served as new rows, they would get values from networks that trained on them.
    """
    if record.digests is None or record.plan is None:
        return record
    question = record.findings.question
    try:
        d = prepare_again(question, frame).d
    except InputError:
        d = question.schema.encode(frame[rows_with(frame, question.complete)])
    if covariates_digest(d) != record.digests["covariates"]:
        return record
    try:
        return record.with_rows(frame)
    except InputError as error:
        raise InputError(
            "These are the fit's own rows. For their out-of-fold values, open it with "
            "load(path, frame=the_same_table)."
        ) from error


def _of_new_rows(record: Record, mapping: InstrumentMap, frame: pd.DataFrame, d: Array) -> Array:
    grouping, rows = record.findings.question.grouping, record.rows
    representation = Representation.empty(len(d))
    if mapping.z_columns:
        representation = sampling.mean_predictions(record.networks, d, record.references)

    def mapped(design: SamplingDesign, after: int) -> Array:
        if rows is None or not after:
            return mapping(d, representation, design.demeaned if grouping.absorb else np.asarray)
        both = np.vstack([rows.study.d, d]), rows.representation.followed_by(representation)
        return mapping(*both, design.demeaned)

    return with_effects(mapped, frame, grouping, None if rows is None else rows.study)


def _posterior_z(record: Record, frame: pd.DataFrame, draws: int | None) -> pd.DataFrame:
    z = sampling.posterior_z(record.networks, record.findings.question.schema.encode(frame), draws)
    if draws is None:
        return pd.DataFrame(z, frame.index).add_prefix("z")
    each = [pd.DataFrame(draw, frame.index).add_prefix("z") for draw in z]
    return pd.concat(each, axis=1, keys=range(draws), names=["draw", "coordinate"])
