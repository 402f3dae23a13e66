"""The last stage: from the values of the others to the findings."""

from dataclasses import replace

import pandas as pd

from pyro_cocoiv.findings.candidates import roles_table
from pyro_cocoiv.findings.comparisons import comparisons_table
from pyro_cocoiv.findings.curves import central_grid, response_by_modifier, response_table
from pyro_cocoiv.findings.draws import effect_draws
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import Details, Findings
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.findings.tables.balance import pooled_balance
from pyro_cocoiv.findings.tables.coefficients import LinearModel
from pyro_cocoiv.regression.intervals import LEVEL

_BALANCED_INSTRUMENTS = 3
_DRAWS = 400


def findings_of(
    estimation: Estimation, level: float = LEVEL, headline: Effect | None = None
) -> Findings:
    """The ``headline``, unless it is at hand, and the numbers that a summary shows beside it."""
    study, specifications = estimation.study, estimation.specifications
    default, posterior, surface = specifications.get(), estimation.posterior, estimation.surface
    effect = headline or effect_of(estimation, level=level)
    findings = Findings(
        question=study,
        rows=study.rows,
        units=tuple(way.units for way in study.design.ways),
        dropped=study.dropped,
        effect=effect,
        roles=roles_table(specifications.study, estimation.roles),
        comparisons=comparisons_table(specifications, effect),
        curved=default is not None and bool(default.shift),
        shape=None
        if surface is None
        else surface.shape(effect_of(estimation, "2sls", level=level)),
        spread=None if default is None else default.instrument_spread,
        outcome_model=None if posterior is None else posterior.name,
        notes=() if posterior is None else posterior.notes,
        others=tuple(findings_of(other, level) for other in estimation.others),
    )
    return estimation.method.annotate(estimation, findings)


def illustrated(estimation: Estimation, findings: Findings) -> Findings:
    """Findings that have an estimate, with the curve and the tables that a report adds."""
    study, level = estimation.specifications.study, findings.effect.level
    details = Details(*_tables(estimation, level), effect_draws(estimation, _DRAWS, level).effect)
    response = response_table(estimation, findings.effect, central_grid(study))
    others = tuple(map(illustrated, estimation.others, findings.others))
    by = response_by_modifier(estimation, findings)
    return replace(findings, response=response, response_by=by, details=details, others=others)


def retabled(estimation: Estimation, findings: Findings) -> Findings:
    """Findings that were illustrated before, with the first stage and balance made again."""
    details = findings.details
    if details is not None:
        details = Details(*_tables(estimation, findings.effect.level), details.draws)
    others = tuple(map(retabled, estimation.others, findings.others)) or findings.others
    return replace(findings, details=details, others=others)


def _tables(
    estimation: Estimation, level: float
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """The instruments' first stage and their balance, with rare levels pooled."""
    study, roles = estimation.specifications.study, estimation.roles
    first_stage = balanced = None
    if roles.split and (stated := estimation.specifications.get(estimation.specifications.tabled)):
        model = LinearModel(stated.study, stated.split, level, pooled=True)
        if model.instruments.shape[1]:
            first_stage = model.first_stage().query("role == 'instrument'").drop(columns="role")
    # Latents are uncorrelated by construction.
    if roles.split and roles.unmixing is None:
        balanced = pooled_balance(study, roles.split, level, _BALANCED_INSTRUMENTS)
    return first_stage, balanced
