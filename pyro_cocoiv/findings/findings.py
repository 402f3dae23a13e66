"""Everything that a summary or a report shows. It holds no rows."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from math import inf

import numpy as np
import pandas as pd

from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.moments.diagnostics import ChiSquaredTest
from pyro_cocoiv.regression.intervals import Interval
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.release import RELEASE

BOUNDED = ["estimate", "lower", "upper"]
# The stated model's row among the comparisons.
TEXTBOOK = "2SLS, linear terms"
# Keys in the ``attrs`` of a table by groups: for each label's form in a report, and for whether
# a report has left groups out.
POOLED_LABELS, INCOMPLETE = "pooled_labels", "incomplete"
# In standard deviations of a latent. The outer bins also hold what lies beyond them.
BIN_EDGES = np.linspace(-4, 4, 41)


@dataclass(frozen=True)
class Contribution:
    """What the networks add to the estimate.

    Attributes
    ----------
    first_stage_f, refusal
        The effective F of Z alone and, if Z adds nothing to the first stage, why not.
    error_ratio
        The standard error with the networks, over that without them.
    first_stage_share, precision_share
        The share of the first stage's explained variance, and of one over the estimate's
        variance, that would be lost without them.
    """

    first_stage_f: float | None
    error_ratio: float | None
    refusal: str
    first_stage_share: float | None = None
    precision_share: float | None = None


@dataclass(frozen=True)
class Hinge:
    """A cluster or row that the answer hangs on, its size, and the estimate and F without it."""

    name: str | None
    rows: int
    estimate: float
    first_stage_f: float


@dataclass(frozen=True)
class Slopes:
    """What the response h(x, w) says of the effect.

    Attributes
    ----------
    mean_slope, interval
        Its slope in the treatment, or its step between the arms, averaged over the rows.
    weighted_slope
        The same as the instruments weigh the rows.
    doubt
        The probability that the control function fails, which widens the bands.
    modifier
        The control along which the slope differs most, if there are controls.
    """

    mean_slope: float
    interval: Interval
    weighted_slope: float
    doubt: float
    modifier: Hashable | None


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
        What the networks contributed. None with no instruments to compare them with.
    hangs_on
        The one cluster or row without which the answer would be another, if there is one.
    others
        With several treatments these findings are the first one's, and those are the others'.
    curved
        Whether the estimate allows for a curve in the treatment.
    shape
        What the fitted response says of the effect. None if no response was fitted.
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
    response_by
        That curve in groups of the ``shape``'s modifier, with the group as the first index.
    groups
        Any tables of ``effect_by`` that the user wants shown.
    textbook
        Whether these are the findings of ``using="linear"``.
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
    hangs_on: Hinge | None = None
    others: tuple["Findings", ...] = ()
    outcome_model: str | None = None
    notes: tuple[str, ...] = ()
    endogeneity: ChiSquaredTest | None = None
    latents: Latents | None = None
    response: pd.DataFrame | None = None
    details: Details | None = None
    shape: Slopes | None = None
    response_by: pd.DataFrame | None = None
    groups: tuple[pd.DataFrame, ...] = ()
    textbook: bool = False
    release: str = RELEASE
    today: Effect | None = None

    @property
    def by_treatment(self) -> tuple["Findings", ...]:
        """The findings about each treatment, in the user's order."""
        return self, *self.others

    def unnamed(self, fewest: float = inf) -> "Findings":
        """The same, without the name and size of what they hang on, if under ``fewest`` rows."""
        hinge, others = self.hangs_on, tuple(other.unnamed(fewest) for other in self.others)
        if hinge is not None and hinge.rows < fewest:
            hinge = replace(hinge, name=None, rows=0 if self.question.grouping.clustered_by else 1)
        return replace(self, hangs_on=hinge, others=others)

    def anonymized(self, rare: Collection[Hashable]) -> "Findings":
        """The same, with nothing that rests on fewer than five rows.

        ``rare`` names the covariates that vary in no more rows than that.
        """
        roles, question = self.roles.copy(), self.question
        blank = [name in rare for name in roles.index]
        roles.loc[blank, ["first_stage_f", "implied_effect", "predictability"]] = np.nan
        rivals = (own for own in self.effect.rivals if not set(own.columns) <= set(rare))
        groups = (_shareable(table) for table in self.groups)
        return replace(
            self.unnamed(MIN_POOLED_ROWS),
            question=replace(question, missing_codes=question.unquoted_codes),
            roles=roles,
            effect=replace(self.effect, rivals=tuple(rivals)),
            groups=tuple(table for table in groups if len(table)),
            others=tuple(other.anonymized(rare) for other in self.others),
        )

    def require_latents(self) -> Latents:
        """The latents, or an error if the columns were split."""
        if self.latents is None:
            raise InputError('Only a fit with split="latent" has latents and loadings.')
        return self.latents


def _shareable(table: pd.DataFrame) -> pd.DataFrame:
    """A table of ``effect_by`` without its small groups, and with labels that are nobody's."""
    large = table["rows"] >= MIN_POOLED_ROWS
    table = table[large]
    table.attrs[INCOMPLETE] = not large.all()
    # A table that has lost its attributes may have bins, whose ends are somebody's values.
    known = table.attrs.get(POOLED_LABELS, {})
    labels = [known.get(own, f"group {k}") for k, own in enumerate(table.index, 1)]
    return table.set_axis(pd.Index(labels, name=table.index.name))
