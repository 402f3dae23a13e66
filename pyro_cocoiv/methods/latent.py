"""``split="latent"``: the instruments are causes that every column mixes with the confounders."""

from dataclasses import replace

import numpy as np

from pyro_cocoiv.data.preparation import Preparer
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.estimand import estimand
from pyro_cocoiv.findings.estimation import Estimation, Method
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.findings.latents import latents_of
from pyro_cocoiv.moments.diagnostics import endogeneity
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.heterogeneity import by_column
from pyro_cocoiv.moments.instrument_map import InstrumentMap, Regression
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.specification import Specification, Specifications
from pyro_cocoiv.moments.stated import Columns
from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.identification import Roles
from pyro_cocoiv.roles.latents import denoised, identify_latents, latent_names, latent_study
from pyro_cocoiv.roles.unmixing.search import Unmixing, learned_unmixing, unmix
from pyro_cocoiv.roles.unmixing.subspace import MAX_LATENTS
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.training.representation import Representation

_ONLY_Z = 'split="latent" chooses no columns, so it has only Z to use.'


class LatentSplit(Method):
    """Both encoders read the columns through one linear map, whose latents then take the roles."""

    outcome_model_refusal = 'split="latent" takes no outcome_model, as that takes Z for exact.'

    def identify(self, prepare: Preparer, unmixing: Unmixing | None = None) -> tuple[Study, Roles]:
        study = prepare()
        _require_mixed(study)
        # A filled-in value would leak the other causes into every latent.
        if gappy := [column.name for column in study.schema.covariates if column.has_gaps]:
            study = prepare(complete=gappy)
        if study.controls == study.schema.positions:
            raise InputError(
                'split="latent" needs columns to unmix, and all of these are controls.'
            )
        return study, identify_latents(study, unmixing or unmix(study))

    def network_spec(self, study: Study, roles: Roles, settings: Settings) -> Spec:
        return Spec.latent(study.schema, settings, study.controls, _unmixing(roles))

    def revise(self, study: Study, roles: Roles, representation: Representation) -> Roles:
        z, start = representation.instruments.to_numpy(), _unmixing(roles)
        return identify_latents(study, learned_unmixing(study, start, z)) if z.size else roles

    def specify(self, study: Study, roles: Roles, representation: Representation) -> Specifications:
        latents = latent_study(study, _unmixing(roles))
        if not roles.split:
            return Specifications.none(latents, roles.posterior.reason)
        stage = Columns.of(latents, roles.split).first_stage(latents)
        index = FirstStage(stage.moments.with_instruments(_by_precision(stage.moments))).index
        z = Specification.indexed(latents, roles.split, stage, index)
        compared = by_column(latents, roles.terms, roles.split)
        words = estimand(latents, roles.split, stage.moments, None)
        return Specifications.only_z(replace(z, by_column=compared, estimand=words), _ONLY_Z)

    def annotate(self, estimation: Estimation, findings: Findings) -> Findings:
        specifications, unmixing = estimation.specifications, _unmixing(estimation.roles)
        roles, default = findings.roles.copy(), specifications.get()
        roles.loc[latent_names(unmixing.count), "declared"] = False
        return replace(
            findings,
            roles=roles,
            endogeneity=None if default is None else endogeneity(default.moments),
            latents=latents_of(estimation, unmixing, findings.effect.level),
        )

    def instrument_map(self, estimation: Estimation) -> InstrumentMap | None:
        """The instrument, net of the other latents and the controls, as a linear function of d."""
        if (default := estimation.specifications.get()) is None:
            return None
        study, unmixing, moments = estimation.study, _unmixing(estimation.roles), default.moments
        latents = unmixing.weights @ denoised(unmixing(study.d), unmixing, study)
        controls = np.eye(study.schema.width)[:, study.schema.features(study.controls)]
        # It is linear in the latents and controls, so this regression is exact.
        net = moments.span.partial(moments.instruments)
        slopes = np.linalg.lstsq(moments.design.within(default.study.d), net, rcond=None)[0]
        weights = np.hstack([latents, controls]) @ slopes
        return InstrumentMap(("z",), Regression((), weights, -unmixing.center @ weights))


def _by_precision(moments: Moments) -> Array:
    """GMM's combination (n, 1) of the latents, whose directions are not all equally sure."""
    z, untreated = moments.z, moments.outcome - moments.treatments @ moments.slopes
    covariance = moments.design.drifted(z, untreated[:, None]) / len(z)
    covariance += moments.residuals.var() * np.eye(len(covariance))
    return moments.instruments @ moments.z_weights @ np.linalg.solve(covariance, z.T @ moments.x)


def _unmixing(roles: Roles) -> Unmixing:
    assert roles.unmixing is not None
    return roles.unmixing


def _require_mixed(study: Study) -> None:
    if study.instruments or study.candidates or study.believed:
        raise InputError(
            'split="latent" looks for instruments that no column holds, so columns cannot be '
            "declared, listed or favoured as instruments. It takes controls=."
        )
    if study.grouping.absorb:
        raise InputError('split="latent" absorbs no fixed effects. Name them among the controls.')
    for name in set(study.names(study.controls)).intersection(latent_names(MAX_LATENTS)):
        raise InputError(f"The control {name!r} has the name of a latent. Rename it.")
