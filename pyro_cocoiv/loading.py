"""Open a saved fit."""

import warnings
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.rows import rows_with
from pyro_cocoiv.data.study import Study, prepare_again
from pyro_cocoiv.effects.analysis import Analysis
from pyro_cocoiv.effects.effect import Effect
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.effects.instruments import Using
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.files.writing import FilePath
from pyro_cocoiv.fit import Fit
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.progress import working
from pyro_cocoiv.regression.design import LEVEL
from pyro_cocoiv.reporting.summary import Account
from pyro_cocoiv.storage import fits
from pyro_cocoiv.storage.digests import covariates_digest
from pyro_cocoiv.storage.today import todays_effect

# In standard errors. Draws of Z on another device move an estimate by less.
_SAME_ANSWER = 0.25


class LoadedFit(Fit):
    """A fit whose findings are those that were reported, and which may lack its rows."""

    def __init__(self, saved: fits.Saved, progress: bool) -> None:
        self._parts, self._served, self.networks = saved, saved.served, saved.served.networks
        self.progress = progress

    @property
    def analysis(self) -> Analysis:
        if self._served.analysis is None:
            raise InputError(
                "This needs the fit's rows, and it was saved without them. Open it with "
                "load(path, frame=the_same_table), or save it with rows=True."
            )
        return self._served.analysis

    @property
    def study(self) -> Study:
        """The study or, without the rows, only its question."""
        analysis = self._served.analysis
        return cast(Study, self._served.question) if analysis is None else analysis.source

    @property
    def findings(self) -> Findings:
        return self._parts.findings

    @property
    def roles(self) -> pd.DataFrame:
        return self.findings.roles.copy()

    def effect(
        self, estimator: str | None = None, *, using: Using = "both", level: float = LEVEL
    ) -> Effect:
        headline = (None,) if self.findings.outcome_model else (None, "2sls")
        if estimator in headline and using == "both" and level == LEVEL:
            return self.findings.effect
        return super().effect(estimator, using=using, level=level)

    def instruments(self, frame: Table, draws: int | None = None) -> pd.DataFrame:
        # Served as new rows, the fit's own would get values from networks that trained on them.
        if self._served.analysis is None and self._served.exporter and self._was_fitted_to(frame):
            try:
                whole = LoadedFit(self._parts.with_rows(frame), self.progress)
                return whole.instruments(frame, draws)
            except InputError as error:
                raise InputError(
                    "These are the fit's own rows. For their out-of-fold values, open it with "
                    "load(path, frame=the_same_table)."
                ) from error
        return super().instruments(frame, draws)

    @property
    def _rows(self) -> int:
        return self.findings.rows

    def _detailed(self, findings: Findings) -> Findings:
        # Today's details would not go with findings that another release reported.
        return findings if findings.effect.level == LEVEL else super()._detailed(findings)

    def _was_fitted_to(self, frame: Table) -> bool:
        question = self._served.question
        frame = question.schema.cleaned(frame)
        try:
            d = prepare_again(question, frame).d
        except InputError:
            d = question.schema.encode(frame[rows_with(frame, question.complete)])
        return covariates_digest(d) == self._parts.digests["covariates"]

    def _saved(self, rows: bool) -> fits.Saved:
        if rows == (self._served.analysis is not None):
            return self._parts
        # A fresh exporter, since one from format 1 or 2 is made of the rows themselves.
        served = Fit(self.analysis, self.networks)._served
        return fits.Saved.of(self.findings, self.analysis, served, rows)


def load(
    path: FilePath,
    *,
    frame: Table | None = None,
    model: type[Model] | None = None,
    guide: type[Guide] | None = None,
    outcome_model: type[Outcome] | None = None,
    device: str = "cpu",
    progress: bool = True,
) -> Fit:
    """Open a saved fit. Nothing is trained, and no code in the file is run.

    Parameters
    ----------
    frame
        The table that was fitted, for a file that holds no rows. Any other table is refused.
    model, guide, outcome_model
        A custom class. One that is already imported is found by name.
    progress
        Whether a step of over a few seconds, here or in the fit's methods, is named on standard
        error.

    Warns
    -----
    UserWarning
        If the fit has its rows, and today's rules give other findings than those reported.
    """
    with working("Opening the fit", progress):
        saved = fits.load(path, model, guide, outcome_model, device)
        if frame is not None:
            saved = saved.with_rows(frame)
        analysis = saved.served.analysis
        today = None if analysis is None else todays_effect(analysis)
    if today is not None and _differ(saved.findings.effect, today):
        saved = replace(saved, findings=replace(saved.findings, today=today))
        warnings.warn(Account(saved.findings).revision, stacklevel=2)
    return LoadedFit(saved, progress)


def _differ(reported: Effect, today: Effect) -> bool:
    if (reported.verdict, reported.instruments) != (today.verdict, today.instruments):
        return True
    old, new = ([effect.estimate or 0.0, *effect.interval] for effect in (reported, today))
    return not np.allclose(old, new, rtol=0, atol=_SAME_ANSWER * (reported.std_error or 0.0))
