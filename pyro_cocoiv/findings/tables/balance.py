"""Whether an instrument is related to the controls, as a random one would not be."""

import numpy as np
import pandas as pd

from pyro_cocoiv.data.rarity import hardly_varies
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.tables.coefficients import wald_table
from pyro_cocoiv.findings.tables.features import regressors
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
    tables = [_balance(z.to_numpy(), controls, design, level) for _, z in instruments.items()]
    table = pd.concat(tables).reset_index(names="covariate")
    table.insert(0, "instrument", instruments.columns.repeat(controls.shape[1]))
    return table.set_index(["instrument", "covariate"])


def _balance(
    instrument: Array, controls: pd.DataFrame, design: SamplingDesign, level: float
) -> pd.DataFrame:
    recorded = controls.notna().to_numpy(bool) & ~np.isnan(instrument)[:, None]
    whole, results = recorded.all(axis=0), np.full((4, controls.shape[1]), np.nan)
    for columns in (np.flatnonzero(whole), *np.flatnonzero(~whole)[:, None]):
        rows = np.flatnonzero(recorded[:, columns].all(axis=1))
        if len(columns) and len(rows) > 2 and (part := design.subset(rows)).units > 1:
            results[:, columns] = _slopes(
                instrument[rows], controls.to_numpy()[np.ix_(rows, columns)], part
            )
    means, correlations, slopes, variances = results
    table = wald_table(slopes, variances, design, controls.columns, level)
    table.insert(0, "mean", means)
    return table.assign(correlation=correlations)


def _slopes(instrument: Array, values: Array, design: SamplingDesign) -> Array:
    """Each column's mean, and its correlation with the instrument, slope on it and variance."""
    z, w = design.within(instrument), design.within(values)
    dof = max(1, design.rows - 1 - design.absorbed_dof)
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = z @ w / (z @ z)
        scores = z[:, None] * (w - np.outer(z, slopes)) / (z @ z)
        correlations = slopes * np.linalg.norm(z) / np.linalg.norm(w, axis=0)
    variances = design.squares([(slice(None), scores)]) * design.small_sample(dof)
    return np.array([design.mean(values), correlations, slopes, variances])
