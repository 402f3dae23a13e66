"""Recognise the rows of a fit in a table that the user passes later."""

import numpy as np
import pandas as pd

from pyro_cocoiv.regression.linalg import Array, Indices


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
