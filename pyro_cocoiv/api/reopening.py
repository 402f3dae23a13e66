"""Run the stages again on a saved fit's rows, by today's rules and with its own networks."""

from dataclasses import replace

from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.methods import METHODS
from pyro_cocoiv.moments.specification import Specifications
from pyro_cocoiv.outcomes.fitting import observed, tabulated
from pyro_cocoiv.outcomes.posterior import OutcomePosterior
from pyro_cocoiv.outcomes.process.fitted import FittedSurface
from pyro_cocoiv.outcomes.process.surface import Surface
from pyro_cocoiv.outcomes.tabulating import covariates_table
from pyro_cocoiv.roles.identification import Roles
from pyro_cocoiv.storage import legacy
from pyro_cocoiv.storage.record import FittedRows, Record
from pyro_cocoiv.training.representation import Representation


def reopened(record: Record, rows: FittedRows, frame: Table | None = None) -> Estimation:
    """The stages' values for the record's ``rows``, with its saved response and draws.

    ``frame`` is the table that they came from, if they were not in the file.
    """
    estimation = _with_surface(_stages(record, rows), record.surface)
    draws, mapping, study = record.outcome, record.instrument_map, rows.study
    if draws is None:
        return estimation
    table = rows.outcome_table
    if table is None and isinstance(mapping, legacy.Instruments):
        given = study.d, study.x, rows.representation.table, study.design, estimation.seed
        instruments, controls = mapping.outcome_design(*given, draws.model.linear)
        table = replace(covariates_table(study), instruments=instruments, controls=controls)
    table = table or tabulated(estimation, draws.model, frame)
    posterior = OutcomePosterior.of(draws, table, observed(table, study), estimation.seed)
    return replace(estimation, posterior=posterior)


def _with_surface(estimation: Estimation, surface: Surface | None) -> Estimation:
    """The saved response, unless today's rules have chosen other controls than it reads."""
    if surface is None or estimation.specifications.model is None:
        return estimation
    inputs, study = surface.inputs, estimation.study
    same = inputs.columns == study.schema.positions - estimation.roles.split
    if not same or not set(inputs.learned) <= set(estimation.representation.controls):
        return estimation
    return replace(estimation, surface=FittedSurface.of(surface, estimation))


def _stages(record: Record, rows: FittedRows) -> Estimation:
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
