"""What ``split="latent"`` learned: each latent's shape, loadings and implied effect."""

import numpy as np
import pandas as pd

from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.rarity import Rarity
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import BIN_EDGES, BOUNDED, Latents
from pyro_cocoiv.moments.jackknife import score_of
from pyro_cocoiv.moments.stated import Columns
from pyro_cocoiv.regression.intervals import hull
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.latents import latent_names
from pyro_cocoiv.roles.unmixing.search import Unmixing


def latents_of(estimation: Estimation, unmixing: Unmixing, level: float) -> Latents:
    """The tables about the latents of ``unmixing``, with intervals at ``level``."""
    study = estimation.specifications.study
    names = pd.Index(latent_names(unmixing.count), name="latent")
    values, weights = study.d[:, : len(names)], study.design.root**2 / study.rows
    shapes = {
        "candidate": np.arange(len(names)) < unmixing.candidates,
        "non_gaussianity": unmixing.non_gaussianity,
        "dependence": unmixing.dependence,
        "skewness": weights @ values**3,
        "kurtosis": weights @ values**4 - 3,
    }
    implied = [_implied(estimation, latent, level) for latent in range(unmixing.candidates)]
    effects = pd.DataFrame(implied, names[: len(implied)], BOUNDED, float)
    histograms = [_histogram(latent, weights) for latent in values.T]
    loadings = _loadings(estimation.study, values).set_axis(names, axis=1)
    return Latents(pd.DataFrame(shapes, names).join(effects), loadings, np.array(histograms))


def _histogram(latent: Array, weights: Array) -> Array:
    """Each bin's share. Runs of bins are joined until they have five rows, and share alike."""
    clipped = latent.clip(BIN_EDGES[0], BIN_EDGES[-1])
    counts, shares = (np.histogram(clipped, BIN_EDGES, weights=own)[0] for own in (None, weights))
    runs, held = np.zeros(len(counts), np.intp), 0
    for place, count in enumerate(counts):
        held += count
        if held >= MIN_POOLED_ROWS and counts[place + 1 :].sum() >= MIN_POOLED_ROWS:
            runs[place + 1 :], held = runs[place] + 1, 0
    return (np.bincount(runs, shares) / np.bincount(runs))[runs]


def _loadings(study: Study, latents: Array) -> pd.DataFrame:
    """Each mixed column's correlation with each latent. A category's is its strongest level's.

    A rare feature counts as uncorrelated, since its correlation would be its few rows' latents.
    """
    schema, design = study.schema, study.design
    columns, mixed = design.within(study.d), study.names(schema.positions - study.controls)
    correlations = columns.T @ design.within(latents) / design.rows
    correlations /= np.sqrt(np.mean(columns**2, axis=0)).clip(min=1e-12)[:, None]
    correlations[Rarity.of(study).features] = 0.0
    position = {name: j for j, name in enumerate(schema.names)}
    blocks = (correlations[schema.features([position[name]])] for name in mixed)
    strongest = [block[np.abs(block).argmax(axis=0), range(block.shape[1])] for block in blocks]
    return pd.DataFrame(strongest, pd.Index(mixed, name="column", tupleize_cols=False))


def _implied(estimation: Estimation, latent: int, level: float) -> Array:
    """The estimate and its interval's ends, if this latent were the only instrument."""
    study = estimation.specifications.study
    stage = Columns.of(study, frozenset([latent])).first_stage(study)
    score = score_of(stage.moments, stage.index)
    ends = hull(score.confidence_set(level))
    return np.multiply([score.estimates[0], *ends], study.schema.effect_unit)
