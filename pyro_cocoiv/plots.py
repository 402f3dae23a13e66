"""Plots of a fit. Each draws on ``ax`` or on a new figure, and returns the axes.

Of several treatments, a plot shows the one named by ``treatment``, or else the first.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pyro_cocoiv.api.answer import Answer
from pyro_cocoiv.api.fit import Fit
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.curves import central_grid
from pyro_cocoiv.findings.draws import effect_draws
from pyro_cocoiv.findings.tables.conditional import ConditionalEffect
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.reporting import figures, latent_figure

_DRAWS = 400


def history(fit: Fit, ax: Axes | None = None) -> Axes:
    """Each term of the loss by epoch, and each fold's held-out loss with its chosen epoch."""
    fit.networks.require_trained()
    return figures.history(fit.history, ax)


def roles(fit: Answer, ax: Axes | None = None) -> Axes:
    """Each column's probability of being an instrument."""
    return figures.roles(fit.findings, ax)


def influence(fit: Fit, ax: Axes | None = None) -> Axes:
    """How much Z moves with each column (the paper's Figure 3)."""
    return figures.influence(fit.findings, fit.influence(), ax)


def effect(fit: Answer, ax: Axes | None = None, *, treatment: Hashable | None = None) -> Axes:
    """The estimate and its interval, beside its rivals and OLS."""
    return figures.effect(fit._about(treatment).findings, ax)


def response(
    fit: Answer,
    ax: Axes | None = None,
    *,
    by: Hashable | None = None,
    bins: int | None = None,
    treatment: Hashable | None = None,
) -> Axes:
    """The response curve and its band, or one for each group of the control ``by``."""
    fit = fit._about(treatment)
    findings = fit.findings
    if by is not None:
        grid = central_grid(fit.estimation.study)
        return figures.response_by(findings, fit.response(grid, by=by, bins=bins), ax)
    if findings.response is None and findings.effect.estimate is not None:
        findings = replace(findings, response=fit.response(central_grid(fit.study)))
    return figures.response(findings, ax)


def density(fit: Answer, ax: Axes | None = None, *, treatment: Hashable | None = None) -> Axes:
    """The density of the effect's draws."""
    fit = fit._about(treatment)
    if fit.effect().estimate is None:
        raise fit.effect().missing()
    return figures.density(fit.findings, effect_draws(fit.estimation, _DRAWS).effect, ax)


def effect_by(fit: Answer, column: Hashable, ax: Axes | None = None, **options: Any) -> Axes:
    """The effect in each group. The options are those of ``fit.effect_by``."""
    fit = fit._about(options.pop("treatment", None))
    return figures.groups(fit.findings, fit.effect_by(column, **options), ax)


def conditional_effect(
    effect: ConditionalEffect, column: Hashable | None = None, ax: Axes | None = None
) -> Axes:
    """A smooth effect along one of its columns, by default the first."""
    return figures.conditional(effect.along(column), effect.schema, effect.level, ax)


def unmixing(fit: Answer) -> Figure:
    """Under ``split="latent"``, each latent's loadings, distribution and effect, as a figure."""
    from matplotlib import pyplot

    return latent_figure.draw(fit.findings, pyplot.figure)


def prior_sensitivity(
    fit: Answer, ax: Axes | None = None, *, priors: Mapping[str, Priors] | None = None
) -> Axes:
    """The estimate and its interval under other priors."""
    return figures.prior_sensitivity(fit.findings, fit.prior_sensitivity(priors), ax)


def latents(fit: Fit, ax: Axes | None = None, *, fold: int = 0, site: str = "c") -> Axes:
    """One draw of a latent for one fold's rows, on its two main axes, coloured by component."""
    fit.networks.require_trained()
    if fold not in range(len(fit.models)):
        raise InputError(f"fold must be from 0 to {len(fit.models) - 1}, not {fold!r}.")
    posterior = fit.to_arviz(draws=1, stage="networks", max_rows=1500 * len(fit.models)).posterior
    in_fold = posterior["fold"].to_numpy() == fold
    values, component = (posterior[name].to_numpy()[0, 0, in_fold] for name in (site, "component"))
    centered = values - values.mean(axis=0)
    axes = centered @ np.linalg.svd(centered, full_matrices=False)[2].T
    points = np.column_stack([axes, np.zeros(len(axes))])[:, :2]
    return figures.latents(points, component, f"Latent {site}, fold {fold}", ax)
