"""What a screening and a fit both give."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, get_args

import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects import tables
from pyro_cocoiv.effects.analysis import Analysis
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.effect import Effect
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.effects.instruments import Using
from pyro_cocoiv.effects.reconsidering import neighbouring_priors, prior_table
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.registry import require_known
from pyro_cocoiv.files.writing import FilePath, write_atomically
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.reporting import page
from pyro_cocoiv.reporting.summary import Account, Summary


class Answer(ABC):
    """The roles of the columns, and the effect that follows from them."""

    _noun = "Fit"

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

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

    def effect(self, estimator: str | None = None, *, using: Using = "both") -> Effect:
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
        """
        if (estimator, using) == (None, "both"):
            return self.analysis.headline()
        require_known(estimator := "2sls" if estimator is None else estimator)
        if using not in get_args(Using):
            raise InputError(f"using must be one of {get_args(Using)}, not {using!r}.")
        return self.analysis.effect(estimator, using)

    @property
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

    def response(self, grid: ArrayLike, estimator: str | None = None) -> pd.DataFrame:
        """The mean outcome if every row had each treatment in ``grid``, with a pointwise 95% band.

        The band covers the same doubts as the headline interval. Outside the observed range of
        a curved response, it is infinite. ``"poly2sls"`` and ``"kernel_iv"`` also give curves.
        """
        if estimator is None:
            return self.analysis.headline_band(grid)
        return self.analysis.band(grid, estimator, self.effect(estimator))

    def sensitivity(self, direct_effects: ArrayLike | None = None) -> pd.DataFrame:
        """The estimate and interval if the instruments had these direct effects on the outcome.

        A direct effect is in the outcome's units per standard deviation of the combined
        instrument, signed so that the instrument raises the treatment. The default grid reaches
        past the value that would cancel the estimate.
        """
        return tables.sensitivity_table(self.findings, direct_effects)

    def prior_sensitivity(self, priors: Mapping[str, Priors] | None = None) -> pd.DataFrame:
        """The verdict, estimate and interval under other priors, by name. Nothing is trained.

        The default varies the prior on the effect, and those on the roles if they were inferred.
        """
        if not isinstance(analysis := self.analysis, Checked):
            raise InputError("The paper's method has no priors to vary.")
        return prior_table(
            neighbouring_priors(analysis) if priors is None else priors, analysis.under
        )

    def summary(self) -> Summary:
        """The verdict in plain words, the numbers behind it and the assumptions that it needs."""
        return Account(self.findings).text()

    def to_dict(self) -> dict[str, Any]:
        """The summary as data that ``json`` can write. Infinite ends become None."""
        return Account(self.findings).to_dict()

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page with the findings, plots and how to repeat the run."""
        content = self._page().encode()
        with write_atomically(path) as file:
            file.write(content)

    @property
    def _rows(self) -> int:
        return self.study.rows

    @abstractmethod
    def _page(self) -> str: ...

    def __repr__(self) -> str:
        schema = self.study.schema
        question = f"{schema.outcome.name!r} on {schema.treatment.name!r}"
        return f"<{self._noun} of {question}, {self._rows:,} rows>"

    def _repr_html_(self) -> str:
        return page.fragment(self.findings)
