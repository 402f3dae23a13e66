"""Everything that a summary or a report shows. It holds no rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyro_cocoiv.data.question import Question
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.moments.diagnostics import ChiSquaredTest
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.release import RELEASE

BOUNDED = ["estimate", "lower", "upper"]
# The stated model's row among the comparisons.
TEXTBOOK = "2SLS, linear terms"
# In standard deviations of a latent. The outer bins also hold what lies beyond them.
BIN_EDGES = np.linspace(-4, 4, 41)


@dataclass(frozen=True)
class Contribution:
    """Z's own effective F, its factor on the standard error, and any reason to leave it out."""

    first_stage_f: float | None
    error_ratio: float | None
    refusal: str


@dataclass(frozen=True)
class Latents:
    """What ``split="latent"`` learned: a row for each latent, a column for each, and histograms."""

    table: pd.DataFrame
    loadings: pd.DataFrame
    histograms: Array


@dataclass(frozen=True)
class Details:
    """For a report: the instruments' first stage, their balance, and draws of the effect."""

    first_stage: pd.DataFrame | None
    balance: pd.DataFrame | None
    draws: Array


@dataclass(frozen=True)
class Findings:
    """The numbers that answer a question. A fresh fit and a loaded one show them alike.

    Attributes
    ----------
    units
        The number of independent rows or clusters, under each way of clustering.
    dropped
        How many rows were not used, by what they had.
    additions
        What the default added to the stated model: each ``kind`` and ``term``, the ``shift`` that
        it gave the estimate, and whether it is ``responsible`` for a gap of over a standard error.
    learned
        What Z contributed. None for a screening, or with no instruments to compare it with.
    curved
        Whether the response bends.
    spread
        How far one standard deviation of the combined instrument moves the treatment.
    outcome_model, notes
        The one that gave the effect, if any, and what the summary should say of the models.
    endogeneity
        The test that the linear model's 2SLS and OLS give the same effect.
    latents
        Those that ``roles`` and the effect's ``instruments`` are about, if they are not columns.
    response, details
        What a report adds, once one asks: the curve and its band over the central 98% of the
        treatment, and further tables. Both stay None without an estimate.
    groups
        Any tables of ``effect_by`` that the user wants shown.
    release
        The release that reported these findings.
    today
        For a loaded fit, the answer under this release's rules if it is another one.
    """

    question: Question
    rows: int
    units: tuple[int, ...]
    dropped: Mapping[str, int]
    effect: Effect
    roles: pd.DataFrame
    comparisons: pd.DataFrame
    curved: bool
    spread: float | None
    additions: pd.DataFrame | None = None
    learned: Contribution | None = None
    outcome_model: str | None = None
    notes: tuple[str, ...] = ()
    endogeneity: ChiSquaredTest | None = None
    latents: Latents | None = None
    response: pd.DataFrame | None = None
    details: Details | None = None
    groups: tuple[pd.DataFrame, ...] = ()
    release: str = RELEASE
    today: Effect | None = None

    def require_latents(self) -> Latents:
        """The latents, or an error if the columns were split."""
        if self.latents is None:
            raise InputError('Only a fit with split="latent" has latents and loadings.')
        return self.latents
