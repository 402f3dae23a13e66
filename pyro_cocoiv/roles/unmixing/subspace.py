"""The directions of a table that carry signal, and how much measurement noise is in them."""

from dataclasses import dataclass

import numpy as np
import scipy

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import RANK_TOLERANCE, Array, principal_axes
from pyro_cocoiv.regression.span import Span

MAX_LATENTS = 40
_ROWS_PER_LATENT = 25
_ROUNDS = 40
_NOISE_MOVES_TREATMENT = 1e-3


@dataclass(frozen=True)
class Subspace:
    """Uncorrelated coordinates ``(d − center) @ weights``, of variance one and net of controls.

    ``denoising`` is (I − N)⁻¹, where N is the covariance of the coordinates' measurement noise.
    """

    center: Array
    weights: Array
    denoising: Array

    def __call__(self, d: Array) -> Array:
        return d @ self.weights - self.center @ self.weights


def signal_subspace(study: Study) -> Subspace:
    """The common factors, if independent noise explains the rest. Otherwise every direction."""
    design, schema = study.design, study.schema
    held = schema.features(study.controls)
    mixed = np.delete(np.arange(schema.width), held)
    controls = Span.of(design, study.d[:, held])
    columns = design.within(study.d[:, mixed])
    slopes = controls.slopes(columns)
    columns -= controls.combine(slopes)
    covariance = columns.T @ columns / study.rows
    scale = np.sqrt(np.diag(covariance).clip(min=RANK_TOLERANCE))
    correlation = covariance / np.outer(scale, scale)

    basis = principal_axes(correlation, RANK_TOLERANCE**1.5)
    signal = np.ones(basis.shape[1])
    if basis.shape[1] == len(mixed) and (factors := _factors(correlation, study)) is not None:
        directions, shares = factors
        noise = columns @ (directions[:, len(shares) :] / scale[:, None])
        if not _moves_treatment(noise, study, controls):
            basis, signal = directions, shares
    count = min(len(signal), MAX_LATENTS, max(2, study.rows // _ROWS_PER_LATENT))
    weights = np.zeros((schema.width, count))
    weights[mixed] = basis[:, :count] / scale[:, None]
    weights[held] = -(slopes / controls.scale[:, None]) @ weights[mixed]
    return Subspace(design.mean(study.d), weights, np.diag(1 / signal[:count]))


def _factors(correlation: Array, study: Study) -> tuple[Array, Array] | None:
    """Factor analysis: whitening directions, strongest first, and each factor's signal share.

    In units of each column's noise, the eigenvalues that are noise lie within Marchenko and
    Pastur's edges, and those above them are the factors. None if that does not come about.
    """
    width, rows = len(correlation), study.rows / np.mean(study.design.root**4)
    # Twice the ratio leaves room for the noise levels being estimates too.
    low, high = (1 + np.array([-1, 1]) * min(1.0, np.sqrt(2 * width / rows))) ** 2
    # With more factors than this, the noise levels cannot be told from them.
    most = (width - 1) // 2
    unexplained = 1 / np.diag(np.linalg.inv(correlation)) * study.rows / (study.rows - width)
    noise = unexplained
    for _ in range(_ROUNDS):
        values, vectors = np.linalg.eigh(correlation / np.sqrt(np.outer(noise, noise)))
        values, vectors, scale = values[::-1], vectors[:, ::-1], np.sqrt(noise)
        count = min(most, int(np.sum(values > high)))
        noise = unexplained * (1 - vectors[:, :count] ** 2 @ (1 - 1 / values[:count])).clip(
            min=1e-3
        )
        if np.allclose(noise, scale**2, rtol=1e-4, atol=0):
            break
    if not count or values[count] > high or values[-1] < max(low, RANK_TOLERANCE):
        return None
    return vectors / np.sqrt(values) / scale[:, None], 1 - 1 / values[:count]


def _moves_treatment(noise: Array, study: Study, controls: Span) -> bool:
    """Whether ``noise`` (rows, k) predicts x, and so holds a cause that only one column has."""
    x = controls.partial(study.x)
    statistic, rank = study.design.score_statistic(noise * x[:, None])
    return bool(scipy.stats.chi2.sf(statistic, rank) < _NOISE_MOVES_TREATMENT)
