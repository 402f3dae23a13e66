"""What a screening and a fit both give."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.appendix.details import details_of
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects.analysis import Analysis
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.effect import Effect
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.effects.instruments import Using, require_using
from pyro_cocoiv.effects.reconsidering import neighbouring_priors, prior_table
from pyro_cocoiv.effects.sensitivity import sensitivity_table
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.diagnostics import ChiSquaredTest
from pyro_cocoiv.estimators.registry import require_known
from pyro_cocoiv.files.writing import FilePath, write_atomically
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.progress import reported
from pyro_cocoiv.regression.design import LEVEL
from pyro_cocoiv.reporting import page
from pyro_cocoiv.reporting.summary import Account, Summary
from pyro_cocoiv.writeup import WriteUp

# Columns to show the effect by, or tables that ``effect_by`` gave.
By: TypeAlias = Hashable | pd.DataFrame | list[Hashable | pd.DataFrame]


class Answer(WriteUp):
    """The roles of the columns, and the effect that follows from them."""

    _noun = "Fit"

    def __init__(self, analysis: Analysis, progress: bool = True) -> None:
        self._analysis, self.progress = analysis, progress

    @property
    def analysis(self) -> Analysis:
        """The estimate stage, with its rows."""
        return self._analysis

    @property
    def study(self) -> Study:
        """The question and its encoded rows."""
        return self.analysis.source

    @property
    def findings(self) -> Findings:
        """The numbers behind the summary and the report."""
        return self.analysis.findings

    @reported("Estimating")
    def effect(
        self, estimator: str | None = None, *, using: Using = "both", level: float = LEVEL
    ) -> Effect:
        """The effect, its interval and the verdict.

        Parameters
        ----------
        estimator
            ``"2sls"``, ``"gmm"``, ``"dml"``, ``"ortho"``, ``"poly2sls"`` or ``"kernel_iv"``.
            The default is 2SLS, or the posterior of the fit's outcome model if it has one.
        using
            ``"both"`` takes the instrument columns' fixed ``"terms"``, and those learned through
            ``"z"`` where they earn their place. Weak or rare instruments always use the terms.
            ``"linear"`` is the textbook model: the columns and linear controls, on complete rows.
        level
            That of the intervals, here and wherever it is an argument. It never changes a verdict.
        """
        analysis = self.analysis.at(level)
        if (estimator, using) == (None, "both"):
            return analysis.headline()
        require_known(estimator := "2sls" if estimator is None else estimator)
        return analysis.effect(estimator, require_using(using))

    @property
    @reported("Estimating")
    def roles(self) -> pd.DataFrame:
        """By covariate: ``instrument_probability``, ``role`` and whether it was ``declared``.

        The role is ``instrument``, ``control`` or ``unused``. The paper's method leaves the
        probability NaN and the role ``unchecked``. ``rank`` is 1 for the likeliest instrument.
        ``first_stage_f`` and ``implied_effect`` take the column as the only instrument, and
        ``predictability`` is the share of its variance that the other columns explain.
        """
        return self.analysis.roles.copy()

    @property
    def latents(self) -> pd.DataFrame:
        """By latent: whether it is a ``candidate`` and why, its shape and the effect it implies.

        ``non_gaussianity`` is the information about its direction, and ``dependence`` is how much
        of the other latents' curves and products it predicts. ``estimate``, ``lower`` and
        ``upper`` take a candidate as the only instrument. It needs ``split="latent"``.
        """
        return self.findings.require_latents().table.copy()

    @property
    def loadings(self) -> pd.DataFrame:
        """Each column's correlation with each latent. It needs ``split="latent"``."""
        return self.findings.require_latents().loadings.copy()

    @property
    def comparisons(self) -> pd.DataFrame:
        """OLS without and with the controls, and the estimate of ``using="linear"``."""
        return self.findings.comparisons.copy()

    @property
    def endogeneity(self) -> ChiSquaredTest | None:
        """Durbin, Wu and Hausman's robust test that the linear model's 2SLS and OLS agree."""
        return self.findings.endogeneity

    @reported("Estimating")
    def response(
        self, grid: ArrayLike, estimator: str | None = None, *, level: float = LEVEL
    ) -> pd.DataFrame:
        """The mean outcome if every row had each treatment in ``grid``, with a pointwise band.

        The band covers the same doubts as the headline interval. Outside the observed range of
        a curved response, it is infinite. ``"poly2sls"`` and ``"kernel_iv"`` also give curves.
        """
        if estimator is None:
            return self.analysis.at(level).headline_band(grid)
        return self.analysis.at(level).band(grid, estimator, self.effect(estimator, level=level))

    def sensitivity(
        self, direct_effects: ArrayLike | None = None, *, level: float = LEVEL
    ) -> pd.DataFrame:
        """The estimate and interval if the instruments had these direct effects on the outcome.

        A direct effect is in the outcome's units per standard deviation of the combined
        instrument, signed so that the instrument raises the treatment. The default grid reaches
        past the value that would cancel the estimate.
        """
        return sensitivity_table(self._shown(level), direct_effects)

    @reported("Trying other priors")
    def prior_sensitivity(
        self, priors: Mapping[str, Priors] | None = None, *, level: float = LEVEL
    ) -> pd.DataFrame:
        """The verdict, estimate and interval under other priors, by name. Nothing is trained.

        The default varies the prior on the effect, and those on the roles if they were inferred.
        """
        if not isinstance(analysis := self.analysis, Checked):
            raise InputError("The paper's method has no priors to vary.")
        return prior_table(
            neighbouring_priors(analysis) if priors is None else priors, analysis.under, level
        )

    def summary(self, *, level: float = LEVEL, by: By = None) -> Summary:
        """The verdict in plain words, the numbers behind it and the assumptions that it needs.

        ``by`` adds the effect by one or more columns, as it does in ``to_dict`` and ``report``.
        """
        return Account(self._shown(level, by)).text()

    def to_dict(self, *, level: float = LEVEL, by: By = None) -> dict[str, Any]:
        """The summary as data that ``json`` can write. Infinite ends become None."""
        return Account(self._shown(level, by)).to_dict()

    def report(self, path: FilePath, *, level: float = LEVEL, by: By = None) -> None:
        """Write one self-contained HTML page with the findings, plots and how to repeat the run."""
        content = self._page(self._detailed(self._shown(level, by))).encode()
        with write_atomically(path) as file:
            file.write(content)

    @property
    def _rows(self) -> int:
        return self.study.rows

    @abstractmethod
    def _page(self, findings: Findings) -> str: ...

    def _verdict(self) -> str:
        return self.effect().verdict

    @reported("Estimating")
    def _shown(self, level: float, by: By = None) -> Findings:
        findings = self.findings
        if level != LEVEL:
            findings = replace(self.analysis.at(level).findings, notes=findings.notes)
        if by is None or findings.effect.estimate is None:
            return findings
        groups = (
            own if isinstance(own, pd.DataFrame) else self.effect_by(own, level=level)
            for own in (by if isinstance(by, list) else [by])
        )
        return replace(findings, groups=tuple(groups))

    @reported("Estimating")
    def _detailed(self, findings: Findings) -> Findings:
        return replace(findings, details=details_of(self.analysis.at(findings.effect.level)))

    def __repr__(self) -> str:
        schema = self.study.schema
        question = f"{schema.outcome.name!r} on {schema.treatment.name!r}"
        return f"<{self._noun} of {question}, {self._rows:,} rows>"

    def _repr_html_(self) -> str:
        return page.fragment(self.findings)
