"""The default method and the paper's, as two values that each supply the stages of a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_cocoiv.data.matching import match_rows
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects.analysis import Analysis, Checked, Unchecked
from pyro_cocoiv.effects.instruments import Projection
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.learned import Learned
from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.identification import identify
from pyro_cocoiv.roles.terms import pooled_terms
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.training import sampling
from pyro_cocoiv.training.crossfit import Networks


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

    identify: Callable[[Study], Any]
    spec: Callable[[Study, Settings, Any], Spec]
    predict: Callable[[Networks, Array], Learned]
    analyse: Callable[[Study, Any, Learned, int], Analysis]
    exporter: Callable[[Any, Networks], Exporter | None]
    instruments: Callable[[Served, pd.DataFrame, int | None], pd.DataFrame]

    def estimate(self, study: Study, found: Any, networks: Networks) -> Analysis:
        """Hand what the networks make of the study's rows to the estimators."""
        return self.analyse(study, found, self.predict(networks, study.d), networks.seed)


def _pooled_exporter(analysis: Checked, networks: Networks) -> Exporter | None:
    """An exporter built from means of rows, so that a saved fit can keep it without them."""
    if not analysis.found.split:
        return None
    projection, d = analysis.instruments.projection, analysis.study.d
    fixed = projection.regressors
    instruments, controls = (
        pooled_terms(terms, d) for terms in (fixed.instruments, fixed.controls)
    )
    regressors = replace(fixed, instruments=instruments, controls=controls)
    references = sampling.pooled_references(networks, d)
    return Exporter(replace(projection, regressors=regressors), references)


def _cross_fitted_instruments(fit: Served, frame: pd.DataFrame, draws: int | None) -> pd.DataFrame:
    if draws is not None:
        raise InputError(
            "Each fold has its own Z, so draws of it cannot be pooled; to_arviz() gives them "
            "by fold. Only CoCoIV.paper() takes draws here."
        )
    assert fit.exporter is not None
    d, parts = fit.question.schema.encode(frame), []
    source = np.full(len(d), -1)
    if isinstance(fit.analysis, Checked):
        source = match_rows(d, frame.index, fit.analysis.study.d, fit.analysis.study.index)
        if len(known := np.flatnonzero(source >= 0)):
            parts.append(fit.analysis.instruments.of_rows(source[known]).set_axis(known))
    if len(new := np.flatnonzero(source < 0)):
        learned = sampling.mean_predictions(fit.networks, d[new], fit.exporter.references)
        parts.append(fit.exporter.projection(d[new], learned).set_axis(new))
    table, grouping = pd.concat(parts).sort_index().set_axis(frame.index), fit.question.grouping
    if grouping.absorb:
        # The fixed effects are those of this frame, which may have groups of its own.
        table[:] = replace(grouping, cluster=None).design(frame).demeaned(table.to_numpy())
    return table


def _refuse_declared(study: Study) -> None:
    if study.instruments or study.candidates or study.priors.changes:
        raise InputError(
            "The paper's method takes no declared instruments, candidates or priors; CoCoIV() does."
        )


def _posterior_mean(networks: Networks, d: Array) -> Learned:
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
        identify=identify,
        spec=lambda study, settings, found: Spec.split(study.schema, settings, found.split),
        predict=sampling.out_of_fold_predictions,
        analyse=Checked,
        exporter=_pooled_exporter,
        instruments=_cross_fitted_instruments,
    ),
    "paper": Method(
        identify=_refuse_declared,
        spec=lambda study, settings, found: Spec.shared(study.schema, settings),
        predict=_posterior_mean,
        analyse=lambda study, found, learned, seed: Unchecked(study, learned, seed),
        exporter=lambda analysis, networks: None,
        instruments=_posterior_instruments,
    ),
}
