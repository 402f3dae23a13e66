"""Whether an instrument is related to the controls, as a random one would not be."""

from itertools import product

import numpy as np
import pandas as pd

from pyro_cocoiv.data.rarity import hardly_varies
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.tables.coefficients import wald_table
from pyro_cocoiv.findings.tables.features import by_gaps, regressors
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.terms import Split


def balance(study: Study, split: Split, level: float) -> pd.DataFrame:
    """Each control on each instrument alone, given any fixed effects and on its recorded rows."""
    controls = regressors(study, study.schema.positions - split, every_level=True)
    return _table(regressors(study, split), controls, study.design, level)


def pooled_balance(study: Study, split: Split, level: float, strongest: int) -> pd.DataFrame | None:
    """The :func:`balance` of the ``strongest`` instruments, with nothing that rests on few rows."""
    instruments = regressors(study, split, pooled=True)
    if not instruments.shape[1]:
        return None
    strength = instruments.corrwith(pd.Series(study.x)).abs().to_numpy()
    instruments = instruments.iloc[:, np.sort(np.argsort(-strength)[:strongest])]
    controls = regressors(study, study.schema.positions - split, every_level=True, pooled=True)
    # Gaps in one of the two can leave the other with few rows that differ.
    few = [
        np.isnan(z + w).any() and (hardly_varies(w + 0 * z) or hardly_varies(z + 0 * w))
        for z in instruments.to_numpy().T
        for w in controls.to_numpy().T
    ]
    return _table(instruments, controls, study.design, level)[~np.array(few, bool)]


def _table(
    instruments: pd.DataFrame, controls: pd.DataFrame, design: SamplingDesign, level: float
) -> pd.DataFrame:
    z, w = instruments.to_numpy(), controls.to_numpy()
    results = np.full((4, z.shape[1], w.shape[1]), np.nan)
    # Columns with the same gaps, such as a category's levels, share their rows and fixed effects.
    for (has_z, left), (has_w, right) in product(by_gaps(z), by_gaps(w)):
        rows = np.flatnonzero(has_z & has_w)
        if len(rows) > 2 and (part := design.subset(rows)).units > 1:
            blocks = z.T[np.ix_(left, rows)].T, w.T[np.ix_(right, rows)].T
            results[:, left[:, None], right] = _slopes(*blocks, part)
    means, correlations, slopes, variances = results.reshape(4, -1)
    pairs = [
        instruments.columns.repeat(w.shape[1]),
        controls.columns[np.tile(np.arange(w.shape[1]), z.shape[1])],
    ]
    index = pd.MultiIndex.from_arrays(pairs, names=["instrument", "covariate"])
    table = wald_table(slopes, variances, design, index, level)
    table.insert(0, "mean", means)
    return table.assign(correlation=correlations)


def _slopes(instruments: Array, values: Array, design: SamplingDesign) -> Array:
    """By instrument and column: the mean, the correlation, the slope and its variance."""
    z, w = design.within(instruments), design.within(values)
    dof = max(1, design.rows - 1 - design.absorbed_dof)
    sizes = np.einsum("ij,ij->j", z, z)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = z.T @ w / sizes
        correlations = slopes * np.sqrt(sizes) / np.linalg.norm(w, axis=0)
        squares = [
            design.squares([(slice(None), (own * (w.T - np.outer(slope, own))).T)])
            for own, slope in zip(z.T, slopes, strict=True)
        ]
        variances = np.array(squares) / sizes**2 * design.small_sample(dof)
    return np.array(np.broadcast_arrays(design.mean(values), correlations, slopes, variances))
