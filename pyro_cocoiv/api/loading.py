"""Open a saved fit."""

import warnings
from dataclasses import replace

import numpy as np

from pyro_cocoiv.api.fit import Fit
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.methods import METHODS
from pyro_cocoiv.model import Model
from pyro_cocoiv.moments.instruments import Instruments
from pyro_cocoiv.moments.specification import Specifications
from pyro_cocoiv.outcomes.fitting import observations
from pyro_cocoiv.outcomes.posterior import OutcomePosterior
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.reporting.summary import Account
from pyro_cocoiv.roles.identification import Roles
from pyro_cocoiv.storage import fits
from pyro_cocoiv.storage.record import FittedRows, Record
from pyro_cocoiv.support.progress import working
from pyro_cocoiv.support.writing import FilePath
from pyro_cocoiv.training.representation import Representation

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
        estimation = _todays_stages(record, record.rows)
        estimation = replace(estimation, posterior=_saved_posterior(record, record.rows))
        today = effect_of(estimation)
    if _differ(record.findings.effect, today):
        record = replace(record, findings=replace(record.findings, today=today))
        warnings.warn(Account(record.findings).revision, stacklevel=2)
    return Fit(record, estimation, progress)


def _todays_stages(record: Record, rows: FittedRows) -> Estimation:
    """The stages of a fit again, with the saved networks in place of training."""
    spec, seed, representation = record.networks.spec, record.networks.seed, rows.representation
    method = METHODS[spec.settings.variant]
    try:
        study, roles = method.identify(rows.study.again, spec.unmixing)
        # Networks that were trained on another split would let its controls into Z.
        same_inputs = method.network_spec(study, roles, spec.settings).z_features == spec.z_features
        if not same_inputs or study.rows != rows.study.rows:
            representation = Representation.empty(study.rows)
        roles = method.revise(study, roles, representation)
        return Estimation.of(method, study, roles, representation, seed)
    except InputError as refusal:
        study, reason = rows.study, str(refusal)
        roles, nothing = Roles.unchecked(study, reason), Specifications.none(study, reason)
        return Estimation(method, study, roles, rows.representation, nothing, seed)


def _saved_posterior(record: Record, rows: FittedRows) -> OutcomePosterior | None:
    """The outcome model's draws, beside the design matrices that they were drawn for."""
    if record.outcome is None or record.plan is None:
        return None
    seed, model = record.networks.seed, record.outcome.model
    instruments = Instruments.of(rows.study, record.plan, rows.representation, seed)
    return OutcomePosterior(
        record.outcome, observations(rows.study, instruments, model, seed), seed
    )


def _differ(reported: Effect, today: Effect) -> bool:
    if (reported.verdict, reported.instruments) != (today.verdict, today.instruments):
        return True
    old, new = ([effect.estimate or 0.0, *effect.interval] for effect in (reported, today))
    return not np.allclose(old, new, rtol=0, atol=_SAME_ANSWER * (reported.std_error or 0.0))
