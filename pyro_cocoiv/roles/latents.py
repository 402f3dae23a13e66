"""The role posterior over latents, which stand where the columns otherwise would."""

from dataclasses import replace

import numpy as np

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.drift import Drift
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.blocks import Dependence
from pyro_cocoiv.roles.identification import Roles, infer_roles
from pyro_cocoiv.roles.selection import linear_term
from pyro_cocoiv.roles.unmixing.search import Unmixing
from pyro_cocoiv.roles.unmixing.shape import Shape


def latent_names(count: int) -> list[str]:
    """What the latents are called in every table."""
    return [f"latent {number + 1}" for number in range(count)]


def identify_latents(study: Study, unmixing: Unmixing) -> Roles:
    """The posterior over which independent latents are instruments. The rest are controls."""
    latents = latent_study(study, unmixing)
    terms = [linear_term(latents, j) for j in sorted(latents.schema.positions)]
    roles = infer_roles(latents, Dependence.independent(unmixing.candidates), terms)
    if not roles.split:
        roles = replace(roles, posterior=replace(roles.posterior, reason=_no_instrument(unmixing)))
    return replace(roles, unmixing=unmixing)


def latent_study(study: Study, unmixing: Unmixing) -> Study:
    """The same rows, with the latents and the declared controls for covariates."""
    design, schema, count = study.design, study.schema, unmixing.candidates
    raw = unmixing(study.d)
    values = raw @ denoised(raw, unmixing, study)
    pulls = [Shape(latent, design).pull for latent in raw.T[:count]]
    parts = values[:, :count], np.reshape(pulls, (count, study.rows)).T
    others = raw[:, count:], raw @ unmixing.denoising[:, count:]
    latents, pulled, rest, readers = (part * design.root[:, None] for part in (*parts, *others))
    rank = unmixing.surest_first.argsort()[:count]
    surer, spread = np.less.outer(rank, rank), np.sqrt(unmixing.inflation[:count])
    drift = Drift(latents, pulled, rest, readers, surer, spread)
    columns = [Column(name, "continuous") for name in latent_names(unmixing.count)]
    columns += [schema.covariates[j] for j in sorted(study.controls)]
    return replace(
        study,
        schema=replace(schema, covariates=tuple(columns)),
        d=np.hstack([values, study.d[:, schema.features(study.controls)]]),
        design=replace(design, drift=drift),
        controls=frozenset(range(count, len(columns))),
        covariates=tuple(column.name for column in columns),
        unused={},
    )


def denoised(raw: Array, unmixing: Unmixing, study: Study) -> Array:
    """The combinations of the ``raw`` latents in which measurement noise leaks no confounder.

    The best guess at a noisy latent borrows from the others, and so is no instrument. Bartlett's
    unbiased score does not. Each latent is then made uncorrelated with those that are surer.
    """
    count, order = unmixing.candidates, unmixing.surest_first
    unbiased = np.hstack([unmixing.denoising[:, :count], np.eye(unmixing.count)[:, count:]])
    unbiased = unbiased[:, order]
    values = study.design.within(raw @ unbiased)
    factor = np.linalg.cholesky(values.T @ values / study.rows)
    return np.linalg.solve(factor, unbiased.T).T[:, order.argsort()]


def _no_instrument(unmixing: Unmixing) -> str:
    if unmixing.lost:
        return (
            f"The columns hold {unmixing.lost} independent latent{'s' * (unmixing.lost > 1)} that "
            "the trained Z does not, so the model or the guide has failed to learn an instrument."
        )
    if unmixing.candidates:
        return (
            "No latent stands out as an instrument. The independent ones do not move the "
            "treatment, or seem to reach the outcome another way too."
        )
    if np.isnan(unmixing.dependence).all():
        return "Every direction of the columns is close to Gaussian, so they cannot be unmixed."
    return "The latents that are clearly not Gaussian all depend on the others."
