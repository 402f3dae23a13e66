"""Fit several models or guides over seeds, and score them on the same held-out rows."""

import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from pyro_cocoiv.api.cocoiv import CoCoIV
from pyro_cocoiv.api.fit import Fit
from pyro_cocoiv.criticism.observed import Observed
from pyro_cocoiv.criticism.scores import treatment_scores
from pyro_cocoiv.data.arguments import Names
from pyro_cocoiv.data.frames import Table, as_frame, with_levels
from pyro_cocoiv.data.grouping import Grouping
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.data.rows import repeats, rows_with
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.nn.recipes import RECIPES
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


def compare(
    frame: Table,
    treatment: Hashable | Names,
    outcome: Hashable,
    *,
    models: Sequence[type[Model]] | None = None,
    guides: Sequence[type[Guide]] | None = None,
    seeds: Sequence[int] = (0,),
    estimator: CoCoIV | None = None,
    truth: float | None = None,
    jobs: int | None = -1,
    scheduler: str | None = None,
    **arguments: Any,
) -> pd.DataFrame:
    """One row for each model, guide and seed. A fifth of the rows is held out from all of them.

    Clusters and runs of periods are held out whole. A row with a frequency counts as that many.

    Parameters
    ----------
    estimator
        Supplies the settings, and the model or guide that is not being varied.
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
    """
    estimator = estimator or CoCoIV()
    arguments |= {"treatment": treatment, "outcome": outcome}
    # Bad input is one error, not a table of failures.
    training, held_out = _split(as_frame(frame), prepare(frame, **arguments).grouping)
    if not learnable(prepare(training, **arguments), RECIPES[estimator.settings.variant]):
        raise InputError(
            f"There would be no networks to compare: the rows left for training have {UNLEARNABLE}."
        )
    question = _Question(training, held_out, arguments, truth)
    grid = list(product(models or [estimator.model], guides or [estimator.guide], seeds))
    if not grid:
        raise InputError("seeds is empty, so there is nothing to compare.")
    base = {**estimator.get_params(), "progress": False}
    variants = [CoCoIV(**{**base, "model": m, "guide": g, "seed": s}) for m, g, s in grid]
    if jobs == -1 and scheduler is None and resolve_device(estimator.device).type == "cuda":
        # Each process would open a context of its own, and they would only queue for the card.
        jobs = 1
    finished = run_jobs(
        [partial(_score, variant, question) for variant in variants], jobs, scheduler
    )
    rows = dict(tqdm(finished, "Comparing", len(grid), disable=not estimator.progress))
    table = pd.DataFrame(
        {"model": model.__name__, "guide": guide.__name__, "seed": seed, **(rows[number] or _DIED)}
        for number, (model, guide, seed) in enumerate(grid)
    )
    by_unit = table.pop("by_unit") if "by_unit" in table else pd.Series(np.nan, table.index)
    ranking = _ranking(by_unit.dropna()).reindex(table.index)
    table = pd.concat([table.iloc[:, :3], ranking, table.iloc[:, 3:]], axis=1)
    return table[[*table.columns.drop(_LAST_COLUMNS), *_LAST_COLUMNS]]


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
    table["rank"] = table["treatment_score"].rank(method="first", ascending=False)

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


def _score(estimator: CoCoIV, question: _Question) -> Row:
    row: Row = {"seconds": np.nan, "failure": None}
    try:
        start = time.perf_counter()
        fit = estimator.fit(question.training, **question.arguments)
        row["seconds"] = time.perf_counter() - start
        effect = fit.effect()
        estimate = np.nan if effect.estimate is None else effect.estimate
        row |= {
            "verdict": effect.verdict,
            "estimate": estimate,
            "lower": effect.interval[0],
            "upper": effect.interval[1],
            "error": np.nan if question.truth is None else abs(estimate - question.truth),
            "first_stage_f": np.nan if effect.estimate is None else fit.learned_strength,
        }
        row["by_unit"] = _held_out_treatment(fit, question.held_out)
        row |= fit.score(question.held_out).to_dict()
    except Exception as error:
        # A user's model can fail in any way, and must not take the other fits with it.
        row["failure"] = f"{type(error).__name__}: {error}"
    return row
