"""Open a saved fit."""

import warnings
from dataclasses import replace

import numpy as np

from pyro_cocoiv.api.fit import Fit
from pyro_cocoiv.api.reopening import reopened
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.findings.tables.leave_one_out import hinge
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.outcomes.posterior import OutcomePosterior
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.reporting.summary import Account
from pyro_cocoiv.storage import fits
from pyro_cocoiv.support.progress import working
from pyro_cocoiv.support.writing import FilePath

# In standard errors. Draws of Z on another device move an estimate by less.
_SAME_ANSWER = 0.25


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
        record = fits.load(path, model, guide, outcome_model, device)
        record = record if frame is None else record.with_rows(frame)
        if record.rows is None:
            return Fit(record, None, progress)
        estimation = reopened(record, record.rows, frame)
        if isinstance(posterior := estimation.posterior, OutcomePosterior):
            record = replace(record, rows=replace(record.rows, outcome_table=posterior.table))
        record = replace(record, findings=_named(record.findings, estimation))
        today = effect_of(estimation)
    if _differ(record.findings.effect, today):
        record = replace(record, findings=replace(record.findings, today=today))
        warnings.warn(Account(record.findings).revision, stacklevel=2)
    return Fit(record, estimation, progress)


def _named(findings: Findings, estimation: Estimation) -> Findings:
    """The findings with the name of the unit that they hang on, which a file without rows omits."""
    if estimation.others:
        others = tuple(map(_named, findings.others, estimation.others))
        findings = replace(findings, others=others)
    saved, default = findings.hangs_on, estimation.specifications.get()
    if saved is None or saved.name is not None or default is None:
        return findings
    today = hinge(estimation.study, default)
    if today is None or not np.isclose(today.estimate, saved.estimate, rtol=1e-3, equal_nan=True):
        return findings
    return replace(findings, hangs_on=replace(saved, name=today.name, rows=today.rows))


def _differ(reported: Effect, today: Effect) -> bool:
    if (reported.verdict, reported.instruments) != (today.verdict, today.instruments):
        return True
    old, new = ([effect.estimate or 0.0, *effect.interval] for effect in (reported, today))
    return not np.allclose(old, new, rtol=0, atol=_SAME_ANSWER * (reported.std_error or 0.0))
