"""Recognise the rows and the groups of a fit in a table that the user passes later."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.absorbing import recoded, singletons
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices

# Beside the fit's rows, a new one weighs so little that it sets only the effects that they lack.
_NEW_ROW_WEIGHT = 1e-6


def find_rows(study: Study, frame: pd.DataFrame, d: Array) -> Indices:
    """For each row of ``frame``, encoded as ``d``, its position in the study or −1."""
    known, groups = study.identities, study.grouping.hashes(frame)
    d = study.schema.identities(d, study.schema.fingerprints(frame))
    if groups is not None and study.groups is not None:
        d, known = np.hstack([d, groups]), np.hstack([known, study.groups])
    return match_rows(d, frame.index, known, study.index)


def match_rows(d: Array, index: pd.Index, known_d: Array, known_index: pd.Index) -> Indices:
    """For each row, the position of the same row among the known ones, or −1.

    Rows match by their covariates. Labels, and then order, choose among identical rows.
    """
    tables = []
    for values, labels in ((d, index), (known_d, known_index)):
        content = pd.util.hash_pandas_object(pd.DataFrame(values.round(9) + 0.0), index=False)
        label = pd.util.hash_pandas_object(labels.to_flat_index().astype(str), index=False)
        tables.append(pd.DataFrame({"content": content.to_numpy(), "label": label.to_numpy()}))
    source = np.full(len(d), -1)
    for keys in (["content", "label"], ["content"]):
        wanted, known = (
            table[keys].assign(turn=table.groupby(keys).cumcount()) for table in tables
        )
        found = pd.MultiIndex.from_frame(known).get_indexer(pd.MultiIndex.from_frame(wanted))
        source = np.where(source < 0, found, source)
    return source


def with_effects(
    compute: Callable[[SamplingDesign, int], Array],
    frame: pd.DataFrame,
    grouping: Grouping,
    study: Study | None,
) -> Array:
    """``compute(design, 0)`` for new rows, whose fixed effects are their own.

    A row that is alone in its group, as in one period of a panel, takes the study's effects.
    ``compute`` is then called again, with the number of the study's rows that precede the new ones.
    """
    unclustered = replace(grouping, cluster=(), time=None, frequency=None, unit=None)
    design = (unclustered if grouping.absorb else Grouping()).design(frame)
    values = compute(design, 0)
    if design.absorbed is None or study is None or study.groups is None:
        return values
    if (alone := singletons(design.absorbed)).any():
        groups = np.vstack([study.groups, np.asarray(grouping.hashes(frame))])
        weights = np.concatenate([study.design.root**2, _NEW_ROW_WEIGHT * design.root**2])
        joint = SamplingDesign.of(len(groups), (), weights, np.apply_along_axis(recoded, 0, groups))
        values[alone] = compute(joint, study.rows)[study.rows :][alone]
    return values
