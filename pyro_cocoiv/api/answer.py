"""What a screening and a fit both give."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.api.writeup import WriteUp, require_modifiers
from pyro_cocoiv.data.rarity import Rarity
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.registry import require_known
from pyro_cocoiv.findings.assembly import findings_of, illustrated, retabled
from pyro_cocoiv.findings.curves import response_by, response_table
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.findings.reconsidering import neighbouring_priors, prior_table, under
from pyro_cocoiv.findings.tables.groups import groups_of
from pyro_cocoiv.findings.tables.sensitivity import sensitivity_table
from pyro_cocoiv.methods.textbook import as_textbook, is_textbook
from pyro_cocoiv.moments.diagnostics import ChiSquaredTest
from pyro_cocoiv.moments.specification import Using, require_using
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.intervals import LEVEL, require_level
from pyro_cocoiv.reporting import page
from pyro_cocoiv.reporting.summary import Account, Summary
from pyro_cocoiv.support.progress import reported
from pyro_cocoiv.support.writing import FilePath, write_atomically

# Columns to show the effect by, or tables that ``effect_by`` gave.
By: TypeAlias = Hashable | pd.DataFrame | list[Hashable | pd.DataFrame]

NO_SURFACE = (
    "This needs the response h(x, w), which CoCoIV().fit learns for one treatment. There is none "
    'from screen(), CoCoIV.paper(), split="latent", another estimator or an earlier release.'
)


class Answer(WriteUp, ABC):
    """The roles of the columns, and the effect that follows from them."""

    @property
    def study(self) -> Study:
        """The question and its encoded rows."""
        return self.estimation.study

    @reported("Estimating")
    def effect(
        self,
        estimator: str | None = None,
        *,
        using: Using = "both",
        level: float = LEVEL,
        treatment: Hashable | None = None,
    ) -> Effect:
        """The effect, its interval and the verdict.

        Parameters
        ----------
        estimator
            ``"2sls"``, ``"gmm"``, ``"dml"``, ``"ortho"``, ``"poly2sls"``, ``"kernel_iv"``,
            ``"liml"`` or ``"ujive"``. The default is 2SLS on a left-out first stage, or the
            posterior of the fit's outcome model if it has one.
        using
            ``"both"`` weighs the fixed ``"terms"`` and the learned ``"z"`` by their evidence.
            ``"linear"`` is the textbook model: the columns and linear controls, on complete rows.
        level
            That of the intervals, here and wherever it is an argument. It never changes a verdict.
        treatment
            Which one, if there are several. The default is the first.
        """
        if treatment is not None:
            return self._about(treatment).effect(estimator, using=using, level=level)
        require_known("2sls" if estimator is None else estimator)
        headline = estimator is None or (estimator == "2sls" and not self.findings.outcome_model)
        if (require_using(using), require_level(level)) == ("both", LEVEL) and headline:
            return self._headline
        return effect_of(self.estimation, estimator, using, level)

    @property
    def roles(self) -> pd.DataFrame:
        """By covariate: ``instrument_probability``, ``role`` and whether it was ``declared``.

        The role is ``instrument``, ``control`` or ``unused``. The paper's method leaves the
        probability NaN and the role ``unchecked``. ``rank`` is 1 for the likeliest instrument.
        ``first_stage_f`` and ``implied_effect`` take the column as the only instrument, and
        ``predictability`` is the share of its variance that the other columns explain.
        """
        return self.findings.roles.copy()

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
        self,
        grid: ArrayLike,
        estimator: str | None = None,
        *,
        level: float = LEVEL,
        by: Hashable | None = None,
        bins: int | None = None,
        treatment: Hashable | None = None,
    ) -> pd.DataFrame:
        """The mean outcome if every row had each treatment in ``grid``, with a pointwise band.

        For a default fit it is the mean of ``predict`` over the fit's rows. The band covers the
        same doubts as the headline interval, and is infinite far beyond the observed treatments.

        Parameters
        ----------
        estimator
            ``"2sls"``, ``"poly2sls"`` or ``"kernel_iv"``, for that one's curve. The first is what a
            result without a fitted response gives, with any other treatments as they were observed.
        by, bins
            A control, and groups as in :meth:`effect_by`. Each gets the mean over its own rows,
            and the group is then the first level of the index.
        """
        require_known("2sls" if estimator is None else estimator)
        estimation, level = self._about(treatment).estimation, require_level(level)
        if by is None:
            return response_table(
                estimation, effect_of(estimation, estimator, level=level), grid, estimator
            )
        if estimation.surface is None or estimator is not None:
            missing = self.findings.effect.estimate is None
            raise self.findings.effect.missing() if missing else InputError(NO_SURFACE)
        require_modifiers(estimation, [by])
        groups = groups_of(estimation.study, by, bins, None)[:2]
        return response_by(estimation, effect_of(estimation, "2sls", level=level), grid, *groups)

    def sensitivity(
        self,
        direct_effects: ArrayLike | None = None,
        *,
        using: Using = "both",
        level: float = LEVEL,
        treatment: Hashable | None = None,
    ) -> pd.DataFrame:
        """The estimate and interval if the instruments had these direct effects on the outcome.

        A direct effect is in the outcome's units per standard deviation of the combined
        instrument, signed so that the instrument raises the treatment. The default grid reaches
        past the value that would cancel the estimate.
        """
        return sensitivity_table(self._about(treatment)._shown(level, using=using), direct_effects)

    @reported("Trying other priors")
    def prior_sensitivity(
        self, priors: Mapping[str, Priors] | None = None, *, level: float = LEVEL
    ) -> pd.DataFrame:
        """The verdict, estimate and interval under other priors, by name. Nothing is trained.

        The default varies the prior on the effect, and those on the roles if they were inferred.
        """
        if self.findings.others:
            raise InputError("Priors are compared for one treatment, and this fit has several.")
        level = require_level(level)
        priors = neighbouring_priors(self.study, self.effect()) if priors is None else priors
        return prior_table(priors, lambda other: effect_of(self._under(other), level=level))

    def summary(self, *, using: Using = "both", level: float = LEVEL, by: By = None) -> Summary:
        """The verdict in plain words, the numbers behind it and the assumptions that it needs.

        ``by`` adds the effect by one or more columns, and ``using="linear"`` shows textbook 2SLS in
        the default's place. ``to_dict`` and ``report`` take both.
        """
        return Account(self._shown(level, by, using)).text()

    def to_dict(
        self, *, using: Using = "both", level: float = LEVEL, by: By = None
    ) -> dict[str, Any]:
        """The summary as data that ``json`` can write. Infinite ends become None."""
        return Account(self._shown(level, by, using)).to_dict()

    def report(
        self, path: FilePath, *, using: Using = "both", level: float = LEVEL, by: By = None
    ) -> None:
        """Write one self-contained HTML page with the findings, plots and how to repeat the run.

        Nothing on it rests on fewer than five rows: rare levels are pooled, smaller groups are left
        out, and a bin is labelled by its mean.
        """
        # A fit that was saved without its rows has had its rare columns blanked already.
        rare = () if self._estimation is None else Rarity.of(self._estimation.study).columns
        findings = self._illustrated(self._shown(level, by, using)).anonymized(rare)
        content = self._page(findings).encode()
        with write_atomically(path) as file:
            file.write(content)

    @property
    def _headline(self) -> Effect:
        return self.findings.effect

    @abstractmethod
    def _page(self, findings: Findings) -> str: ...

    def _under(self, priors: Priors) -> Estimation:
        return under(self.estimation, priors)

    @reported("Estimating")
    def _shown(self, level: float, by: By = None, using: Using = "both") -> Findings:
        findings, level = self.findings, require_level(level)
        if is_textbook(using) and findings.effect.estimate is not None:
            findings = findings_of(as_textbook(self.estimation), level)
        elif level != LEVEL:
            findings = replace(findings_of(self.estimation, level), notes=findings.notes)
        if by is None or findings.effect.estimate is None:
            return findings

        def grouped(part: Findings) -> Findings:
            treatment, tables = part.question.schema.treatment.name, []
            for column in by if isinstance(by, list) else [by]:
                if not isinstance(column, pd.DataFrame):
                    column = self.effect_by(column, using=using, level=level, treatment=treatment)
                # A table is about the treatment that it was made for, or else the first.
                if column.attrs.get("treatment", first) == treatment:
                    tables.append(column)
            return replace(part, groups=tuple(tables))

        first = findings.question.schema.treatment.name
        return replace(grouped(findings), others=tuple(map(grouped, findings.others)))

    @reported("Estimating")
    def _illustrated(self, findings: Findings) -> Findings:
        # Every saved fit with an estimate has its curve, and keeps what its release drew.
        if findings.effect.estimate is None:
            return findings
        if findings.response is None:
            stages = as_textbook(self.estimation) if findings.textbook else self.estimation
            return illustrated(stages, findings)
        # An earlier release's tables have a row for every level.
        estimation = self._estimation
        rare = estimation is not None and Rarity.of(estimation.study)
        return retabled(estimation, findings) if estimation and rare else findings

    def __repr__(self) -> str:
        schema = self.findings.question.schema
        question = f"{schema.outcome.name!r} on {', '.join(map(repr, schema.targets[:-1]))}"
        return f"<{type(self).__name__} of {question}, {self.findings.rows:,} rows>"

    def _repr_html_(self) -> str:
        return page.fragment(self.findings)
