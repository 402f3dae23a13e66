"""Fit several models, guides or kinds of inference over seeds, and score them on the same rows."""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from pyro_cocoiv.api.cocoiv import CoCoIV
from pyro_cocoiv.api.fit import Fit
from pyro_cocoiv.criticism.inference import posterior_scores
from pyro_cocoiv.criticism.observed import Observed
from pyro_cocoiv.criticism.scores import treatment_scores
from pyro_cocoiv.data.arguments import Names, as_names
from pyro_cocoiv.data.frames import Table, as_frame, with_levels
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.data.rows import repeats, rows_with
from pyro_cocoiv.data.schema import require_columns
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.nn.recipes import RECIPES
from pyro_cocoiv.outcomes.fitting import require_plain, with_posterior
from pyro_cocoiv.outcomes.inference.guided import GuideFactory
from pyro_cocoiv.outcomes.inference.sampling import Inference, Sampler
from pyro_cocoiv.outcomes.process.program import GaussianProcess
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.support.parallel import run_jobs
from pyro_cocoiv.training.crossfit import UNLEARNABLE, learnable
from pyro_cocoiv.training.devices import resolve_device

Row = dict[str, Any]

_HELD_OUT_PARTS = 5
_DRAWS = 50
_RANKING = ["rank", "treatment_score", "score_se", "gap_se"]
_DIED = {"seconds": np.nan, "failure": "Its process died."}
_LAST_COLUMNS = ["seconds", "failure"]


@dataclass(frozen=True)
class _Question:
    training: pd.DataFrame
    held_out: pd.DataFrame
    arguments: Mapping[str, Any]
    truth: float | None
    scores_networks: bool


def compare(
    frame: Table,
    treatment: Hashable | Names,
    outcome: Hashable,
    *,
    models: Sequence[type[Model]] | None = None,
    guides: Sequence[type[Guide]] | None = None,
    outcome_models: Sequence[Outcome | None] | None = None,
    inferences: Sequence[Sampler | GuideFactory] | None = None,
    seeds: Sequence[int] = (0,),
    estimator: CoCoIV | None = None,
    truth: float | None = None,
    jobs: int | None = -1,
    scheduler: str | None = None,
    **arguments: Any,
) -> pd.DataFrame:
    """One row for each combination. A fifth of the rows is held out from all of them.

    Clusters and runs of periods are held out whole. A row with a frequency counts as that many.

    Parameters
    ----------
    outcome_models, inferences
        Outcome models, with None for the moment condition, and ways to draw from them. A way is a
        value of ``inference``, or else an ``outcome_guide`` for SVI.
    estimator
        Supplies the settings, and whatever is not being varied.
    truth
        The true effect, if known, for the ``error`` column.
    jobs
        joblib's ``n_jobs``. The default is a process for each core, or just this one on CUDA.
    scheduler
        The address of a Dask scheduler, to run the fits on its workers.
    **arguments
        Passed to :meth:`CoCoIV.fit`.

    Returns
    -------
    DataFrame
        ``rank`` is 1 for the best ``treatment_score``: the held-out log p(x | z) per row, which is
        what Z is for. ``score_se`` is its standard error, and ``gap_se`` that of its gap to the
        best. Then come the held-out :meth:`Fit.score`, the learned instruments' ``first_stage_f``,
        the effect and the ``seconds``. A fit that failed has its message under ``failure``.
        With several treatments, the scores and the effect are the first one's.

        An outcome model also has the ``method`` that gave its draws, whether that ``holds``, its
        ``posterior_k``, the moment condition's ``doubt`` and the ``outcome_score``. Where NUTS is
        feasible, ``nuts_gap`` and ``nuts_spread`` compare the effect's mean and spread with NUTS's,
        and ``worst_gap`` is the distance at the ``worst_site``. Gaps are in NUTS's deviations.
    """
    estimator = estimator or CoCoIV()
    arguments |= {"treatment": treatment, "outcome": outcome}
    # Bad input is one error, not a table of failures.
    training, held_out = _split(as_frame(frame), _probe(frame, arguments).grouping)
    networks = learnable(_probe(training, arguments), RECIPES[estimator.settings.variant])
    ways = _ways(estimator, outcome_models, inferences)
    if not (networks or ways):
        raise InputError(
            f"There would be no networks to compare: the rows left for training have {UNLEARNABLE}."
        )
    question = _Question(training, held_out, arguments, truth, networks)
    choices: dict[str, Sequence[Any]] = {
        "model": models or [estimator.model],
        "guide": guides or [estimator.guide],
        "seed": seeds,
        "outcome_model": outcome_models or [estimator.outcome_model],
    }
    grid = [dict(zip(choices, chosen, strict=True)) for chosen in product(*choices.values())]
    if not grid:
        raise InputError("seeds is empty, so there is nothing to compare.")
    base: Row = {**estimator.get_params(), "progress": False}
    base |= {"inference": "auto", "outcome_guide": None} if ways else {}
    variants = [CoCoIV(**base | chosen) for chosen in grid]
    if jobs == -1 and scheduler is None and resolve_device(estimator.device).type == "cuda":
        # Each process would open a context of its own, and they would only queue for the card.
        jobs = 1
    work = [partial(_score, variant, ways, question) for variant in variants]
    done = dict(
        tqdm(
            run_jobs(work, jobs, scheduler), "Comparing", len(grid), disable=not estimator.progress
        )
    )
    table = pd.DataFrame(
        _labels(variant, bool(ways)) | row
        for number, variant in enumerate(variants)
        for row in done[number] or [_DIED]
    )
    by_unit = table.pop("by_unit") if "by_unit" in table else pd.Series(np.nan, table.index)
    ranking = _ranking(by_unit.dropna()).reindex(table.index)
    labels = table.filter(["model", "guide", "seed", "outcome_model", "inference"])
    table = pd.concat([labels, ranking, table.drop(columns=labels.columns)], axis=1)
    return table[[*table.columns.drop(_LAST_COLUMNS), *_LAST_COLUMNS]]


def _probe(table: Table, arguments: Mapping[str, Any]) -> Study:
    """The table's study, with noise in place of any pictures, since those would need training."""
    frame, images = as_frame(table).copy(deep=False), as_names(arguments.get("images"))
    require_columns(frame, images)
    for name, noise in zip(
        images, np.random.default_rng(0).random((len(images), len(frame))), strict=True
    ):
        frame[name] = noise
    return prepare(frame, **{name: own for name, own in arguments.items() if name != "images"})


def _ways(
    estimator: CoCoIV,
    outcome_models: Sequence[Outcome | None] | None,
    inferences: Sequence[Sampler | GuideFactory] | None,
) -> list[Inference]:
    """The kinds of inference to try. There are none unless outcome models are being compared."""
    if not inferences:
        return [Inference(estimator.inference, estimator.outcome_guide)] if outcome_models else []
    if not any(map(_has_posterior, outcome_models or [estimator.outcome_model])):
        raise InputError("inferences needs outcome_models, such as [outcomes.Normal()].")
    return [Inference(way) if isinstance(way, str) else Inference("svi", way) for way in inferences]


def _has_posterior(model: Outcome | None) -> bool:
    return not isinstance(model, GaussianProcess | None)


def _labels(estimator: CoCoIV, modelled: bool) -> Row:
    row = {
        "model": estimator.model.__name__,
        "guide": estimator.guide.__name__,
        "seed": estimator.seed,
    }
    return row | ({"outcome_model": repr(estimator.outcome_model)} if modelled else {})


def _split(frame: pd.DataFrame, grouping: Grouping) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to train on and those held out. Clusters and runs of periods stay whole."""
    if grouping.frequency is not None:
        # Holding out whole cells would score the fits on kinds of row that they never saw.
        frame = with_levels(frame, [grouping.frequency])
        frame = frame.iloc[repeats(frame, grouping)].copy()
        frame[grouping.frequency] = 1
    clusters = Grouping(grouping.cluster, time=grouping.time, unit=grouping.unit)
    held_out = clusters.design(with_levels(frame)).folds(_HELD_OUT_PARTS, seed=0) == 0
    return frame[~held_out], frame[held_out]


def _ranking(by_unit: pd.Series) -> pd.DataFrame:
    """From each fit's (scores, weights) by held-out row or cluster, which all the fits share."""
    table = pd.DataFrame(index=by_unit.index, columns=_RANKING, dtype=float)
    table["treatment_score"] = [scores.sum() / weights.sum() for scores, weights in by_unit]
    table["rank"] = table["treatment_score"].rank(method="min", ascending=False)

    def error(scores: Array, weights: Array) -> float:
        return float(
            np.std(scores - weights * scores.sum() / weights.sum(), ddof=1)
            * len(scores) ** 0.5
            / weights.sum()
        )

    for number, (scores, weights) in by_unit.items():
        best = by_unit[table["rank"].idxmin()][0]
        table.loc[number, ["score_se", "gap_se"]] = (
            error(scores, weights),
            error(scores - best, weights),
        )
    return table


def _held_out_treatment(fit: Fit, frame: pd.DataFrame) -> tuple[Array, Array]:
    study, frame = fit.study, fit.study.schema.cleaned(frame)
    frame = frame[rows_with(frame, study.required) & (study.grouping.read_weights(frame) > 0)]
    scores = treatment_scores(Observed.of(study, fit.networks, frame, len(frame)), _DRAWS)
    design = replace(study.grouping, absorb=()).design(frame)
    return design.sums(scores * design.root**2), design.sums(design.root**2)


def _score(estimator: CoCoIV, ways: Sequence[Inference], question: _Question) -> list[Row]:
    """The estimator's row or, on the same networks, one for each way to draw its outcome model."""
    model, row = estimator.outcome_model, dict[str, Any]()
    apart = bool(ways) and _has_posterior(model)
    with _attempt(row):
        plain = copy(estimator).set_params(outcome_model=None) if apart else estimator
        fit = plain.fit(question.training, **question.arguments)
        row |= _effect(fit.effect(), question.truth)
    with _attempt(scores := dict[str, Any]()):
        if not row["failure"] and question.scores_networks:
            row["first_stage_f"] = np.nan if np.isnan(row["estimate"]) else fit.learned_strength
            row["by_unit"] = _held_out_treatment(fit, question.held_out)
            row |= fit.score(question.held_out).to_dict()
    row["failure"] = row["failure"] or scores["failure"]
    if model is None or not apart or row["failure"] or np.isnan(row["estimate"]):
        return [row]
    return [row | own for own in _posteriors(fit, model, ways, question)]


def _posteriors(
    fit: Fit, model: Outcome, ways: Sequence[Inference], question: _Question
) -> list[Row]:
    """Each way's effect and scores. Its ``seconds`` are those of the posterior alone."""
    exact, fitted = Inference("nuts"), dict[Inference, Any]()
    rows: dict[Inference, Row] = {way: {"inference": _name(way)} for way in ways}
    for way, row in rows.items():
        row |= dict.fromkeys(["verdict", "estimate", "lower", "upper", "error"], np.nan)
        with _attempt(row):
            require_plain(fit.study, family=True)
            fitted[way] = with_posterior(fit.estimation, model, way, question.training)
            row |= _effect(effect_of(fitted[way]), question.truth)
    if exact not in rows and any(own.posterior.suits_nuts for own in list(fitted.values())[:1]):
        with _attempt({}):
            fitted[exact] = with_posterior(fit.estimation, model, exact, question.training)
    reference = fitted[exact].posterior if exact in fitted else None
    return [
        row | (posterior_scores(fitted[way].posterior, reference) if way in fitted else {})
        for way, row in rows.items()
    ]


def _name(way: Inference) -> str:
    guide = getattr(way.guide, "func", way.guide)
    return way.sampler if guide is None else getattr(guide, "__name__", repr(guide))


def _effect(effect: Effect, truth: float | None) -> Row:
    estimate = np.nan if effect.estimate is None else effect.estimate
    return {
        "verdict": effect.verdict,
        "estimate": estimate,
        "lower": effect.interval[0],
        "upper": effect.interval[1],
        "error": np.nan if truth is None else abs(estimate - truth),
    }


@contextmanager
def _attempt(row: Row) -> Iterator[None]:
    """Put the ``seconds`` of some work in the row, or its ``failure``."""
    row |= {"seconds": np.nan, "failure": None}
    start = time.perf_counter()
    try:
        yield
        row["seconds"] = time.perf_counter() - start
    except Exception as error:
        # A user's model can fail in any way, and must not take the other fits with it.
        row["failure"] = f"{type(error).__name__}: {error}"
