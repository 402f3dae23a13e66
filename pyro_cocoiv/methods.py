"""The column split, the latent split and the paper's method, each as the stages of a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_cocoiv.data.matching import find_rows, with_effects
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.data.rows import rows_with
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects.analysis import Analysis, Unchecked
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.instruments import Projection
from pyro_cocoiv.effects.plan import Plan
from pyro_cocoiv.effects.unmixed import Unmixed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.identification import Identification, identify_on_safe_rows
from pyro_cocoiv.roles.latents import identify_latents, latent_names
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.training import sampling
from pyro_cocoiv.training.crossfit import Networks
from pyro_cocoiv.unmixing.search import Unmixing, learned_unmixing, unmix
from pyro_cocoiv.unmixing.subspace import MAX_LATENTS


@dataclass(frozen=True)
class Exporter:
    """What the default method needs, beside its networks, to give new rows their instruments."""

    projection: Projection
    references: Sequence[Array]


@dataclass(frozen=True)
class Served:
    """The parts of a fit that give rows their instruments. ``analysis`` is None without rows."""

    question: Question
    networks: Networks
    exporter: Exporter | None
    analysis: Analysis | None


@dataclass(frozen=True)
class Method:
    """The stages that differ between methods. Each takes what its own earlier ones gave."""

    identify: Callable[[Callable[..., Study]], tuple[Study, Any]]
    spec: Callable[[Study, Settings, Any], Spec]
    predict: Callable[[Networks, Array], Learned]
    analyse: Callable[[Study, Any, Learned, int, Plan | None], Analysis]
    exporter: Callable[[Any, Networks], Exporter | None]
    instruments: Callable[[Served, pd.DataFrame, int | None], pd.DataFrame]
    # What was found, once the networks have had their say.
    revise: Callable[[Study, Any, Learned], Any] = lambda study, found, learned: found
    # Why it takes no outcome model, if it does not.
    unmodelled: str = ""

    def estimate(self, study: Study, found: Any, networks: Networks) -> Analysis:
        """Hand what the networks make of the study's rows to the estimators."""
        learned = self.predict(networks, study.d)
        return self.analyse(study, self.revise(study, found, learned), learned, networks.seed, None)


def _pooled_exporter(analysis: Checked, networks: Networks) -> Exporter | None:
    """An exporter built from means of rows, so that a saved fit can keep it without them."""
    if not analysis.found.split:
        return None
    projection, d = analysis.instruments.projection, analysis.study.d
    regressors = projection.regressors.changed(lambda term: term.pooled(d))
    references = sampling.pooled_references(networks, d) if projection.z_columns else []
    return Exporter(replace(projection, regressors=regressors), references)


def _cross_fitted_instruments(fit: Served, frame: pd.DataFrame, draws: int | None) -> pd.DataFrame:
    if draws is not None:
        raise InputError(
            "Each fold has its own Z, so draws of it cannot be pooled; to_arviz() gives them "
            "by fold. Only CoCoIV.paper() takes draws here."
        )
    assert fit.exporter is not None
    values = np.full((len(frame), len(fit.exporter.projection.names)), np.nan)
    new = np.flatnonzero(rows_with(frame, fit.question.complete))
    d = fit.question.schema.encode(frame.iloc[new])
    if isinstance(fit.analysis, Checked):
        source = find_rows(fit.analysis.study, frame.iloc[new], d)
        values[new[source >= 0]] = fit.analysis.instruments.net_of_controls[source[source >= 0]]
        new, d = new[source < 0], d[source < 0]
    if len(new):
        values[new] = _new_instruments(fit, fit.exporter, frame.iloc[new], d)
    return pd.DataFrame(values, frame.index, fit.exporter.projection.names)


def _new_instruments(fit: Served, exporter: Exporter, frame: pd.DataFrame, d: Array) -> Array:
    projection, grouping, analysis = exporter.projection, fit.question.grouping, fit.analysis
    learned = Learned.nothing(len(d))
    if projection.z_columns:
        learned = sampling.mean_predictions(fit.networks, d, exporter.references)

    def project(design: SamplingDesign, after: int) -> Array:
        if analysis is None or not after:
            return projection(d, learned, design.demeaned if grouping.absorb else np.asarray)
        both = np.vstack([analysis.study.d, d]), analysis.learned.followed_by(learned)
        return projection(*both, design.demeaned)

    return with_effects(project, frame, grouping, None if analysis is None else analysis.study)


def _take_on_trust(prepare: Callable[[], Study]) -> tuple[Study, None]:
    study = prepare()
    if study.instruments or study.candidates or study.priors.changes:
        raise InputError(
            "The paper's method takes no declared instruments, candidates or priors; CoCoIV() does."
        )
    return study, None


def _start_unmixing(prepare: Callable[..., Study]) -> tuple[Study, Unmixing]:
    study = prepare()
    if study.instruments or study.candidates or study.believed:
        raise InputError(
            'split="latent" looks for instruments that no column holds, so columns cannot be '
            "declared, listed or favoured as instruments. It takes controls=."
        )
    if study.grouping.absorb:
        raise InputError('split="latent" absorbs no fixed effects. Name them among the controls.')
    for name in set(study.names(study.controls)).intersection(latent_names(MAX_LATENTS)):
        raise InputError(f"The control {name!r} has the name of a latent. Rename it.")
    # A filled-in value would leak the other causes into every latent.
    if gappy := [column.name for column in study.schema.covariates if column.has_gaps]:
        study = prepare(complete=gappy)
    if study.controls == study.schema.positions:
        raise InputError('split="latent" needs columns to unmix, and all of these are controls.')
    return study, unmix(study)


def _identify_trained(study: Study, start: Unmixing, learned: Learned) -> Identification:
    z = learned.instruments.to_numpy()
    return identify_latents(study, learned_unmixing(study, start, z) if z.size else start)


def _mapped_instruments(fit: Served, frame: pd.DataFrame, draws: int | None) -> pd.DataFrame:
    if draws is not None:
        raise InputError('Under split="latent", to_arviz() gives the draws of z.')
    assert fit.exporter is not None
    values, usable = np.full(len(frame), np.nan), rows_with(frame, fit.question.complete)
    d = fit.question.schema.encode(frame[usable])
    values[usable] = fit.exporter.projection(d, Learned.nothing(len(d)), np.asarray)[:, 0]
    return pd.DataFrame({"z": values}, frame.index)


def _posterior_mean(networks: Networks, d: Array) -> Learned:
    if not networks.pairs:
        return Learned.nothing(len(d))
    z = pd.DataFrame(sampling.posterior_z(networks, d)).add_prefix("z")
    return replace(Learned.nothing(len(d)), instruments=z)


def _posterior_instruments(fit: Served, frame: pd.DataFrame, draws: int | None) -> pd.DataFrame:
    d = fit.question.schema.encode(frame)
    if draws is None:
        return _posterior_mean(fit.networks, d).instruments.set_axis(frame.index)
    z = sampling.posterior_z(fit.networks, d, draws)
    each = [pd.DataFrame(draw, frame.index).add_prefix("z") for draw in z]
    return pd.concat(each, axis=1, keys=range(draws), names=["draw", "coordinate"])


METHODS = {
    "roles": Method(
        identify=identify_on_safe_rows,
        spec=lambda study, settings, found: Spec.split(study.schema, settings, found.split),
        predict=sampling.out_of_fold_predictions,
        analyse=Checked,
        exporter=_pooled_exporter,
        instruments=_cross_fitted_instruments,
    ),
    "latent": Method(
        identify=_start_unmixing,
        spec=lambda study, settings, start: Spec.latent(
            study.schema, settings, study.controls, start
        ),
        predict=_posterior_mean,
        revise=_identify_trained,
        analyse=Unmixed,
        exporter=lambda own, networks: Exporter(own.projection, []) if own.found.split else None,
        instruments=_mapped_instruments,
        unmodelled='split="latent" takes no outcome_model, as that takes Z for exact.',
    ),
    "paper": Method(
        identify=_take_on_trust,
        spec=lambda study, settings, found: Spec.shared(study.schema, settings),
        predict=_posterior_mean,
        analyse=lambda study, found, learned, seed, plan: Unchecked(study, learned, seed),
        exporter=lambda analysis, networks: None,
        instruments=_posterior_instruments,
        unmodelled="The paper's method takes no outcome_model; CoCoIV() does.",
    ),
}
