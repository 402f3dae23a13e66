"""Screen real tables with nothing declared: with their instruments, without, and in small parts.

Each study gets the prior that was fitted without it. The textbooks' tables get the default.
"""

from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.designs import FIRST_SEED
from experiments.runner import Record
from experiments.studies import Case, catalogue, survey
from experiments.textbooks import TEXTBOOK_CASES
from pyro_cocoiv import InputError, Priors, screen

SUBSAMPLE_ROWS = 500
_REDRAWS = 50
_HIGH, _LIKELY = 0.8, 0.5


def cases(data: Path | None) -> dict[str, Case]:
    """The studies, and then the textbooks' questions."""
    return catalogue(data) | TEXTBOOK_CASES


def subsample_jobs(whole: pd.DataFrame, subsamples: int) -> list[Record]:
    """The tables without an accepted instrument take turns."""
    large = whole[(whole["instruments"] != "kept") & (whole["rows"] > SUBSAMPLE_ROWS)]
    turns = zip(cycle(large["name"]), count(FIRST_SEED))
    return [{"name": name, "seed": seed} for name, seed in islice(turns, subsamples)]


def screen_whole(name: str, instruments: str, data: Path | None, odds: pd.DataFrame) -> Record:
    """The verdict, and where the accepted instruments rank. A refused table is a miss."""
    case = cases(data)[name]
    question = case.question(data, drop_instruments=instruments == "dropped")
    record = {
        "set": "textbooks" if name in TEXTBOOK_CASES else "studies",
        "rows": len(question["frame"]),
        "accepted_alone": False,
    }
    try:
        screening = screen(**question, priors=_priors(name, odds))
    except InputError:
        return record | {"verdict": "refused"}
    effect, roles = screening.effect(), screening.roles
    accepted, probability = roles.index.isin(case.instruments), roles["instrument_probability"]
    return record | {
        "verdict": effect.verdict,
        "rests_on": " ".join(map(str, effect.instruments)),
        "top_probability": probability.max(),
        "estimate": effect.estimate,
        "rank": roles["rank"][accepted].min(),
        "rank_by_f": roles["first_stage_f"].rank(ascending=False)[accepted].min(),
        "accepted_alone": set() < set(effect.instruments) <= set(case.instruments),
        "likely": (probability >= _LIKELY).sum(),
        "likely_accepted": (probability[accepted] >= _LIKELY).sum(),
        "likely_expected": probability[probability >= _LIKELY].sum(),
    }


def screen_subsample(name: str, seed: int, data: Path | None, odds: pd.DataFrame) -> Record:
    """The verdict on random rows. A draw that is refused, as with few treated, is made again."""
    question: dict[str, Any] = cases(data)[name].question(data, drop_instruments=True)
    frame, priors = question.pop("frame"), _priors(name, odds)
    for attempt in range(_REDRAWS):
        rows = frame.sample(SUBSAMPLE_ROWS, random_state=seed * _REDRAWS + attempt)
        try:
            return {"verdict": screen(rows, **question, priors=priors).effect().verdict}
        except InputError:
            continue
    return {"verdict": "refused"}


def headlines(whole: pd.DataFrame, subsamples: pd.DataFrame) -> pd.DataFrame:
    """How often each thing happened in each set of tables, and out of how many."""
    sets = dict(zip(whole["name"], whole["set"], strict=True))
    parts = {
        name: _counts(own, subsamples[subsamples["name"].map(sets) == name])
        for name, own in whole.groupby("set")
    }
    return pd.concat(parts, names=["set", "event"])


def _counts(whole: pd.DataFrame, subsamples: pd.DataFrame) -> pd.DataFrame:
    kept, bare = (whole[(whole["instruments"] == "kept") == side] for side in (True, False))
    events = {
        "no accepted instrument: identified": bare["verdict"] == "identified",
        f"no accepted instrument: a column over {_HIGH}": bare["top_probability"] > _HIGH,
        "subsamples: identified": subsamples["verdict"] == "identified",
        "IV studies: accepted ranks first": kept["rank"] == 1,
        "IV studies: accepted in the first three": kept["rank"] <= 3,
        "IV studies: accepted has the largest F": kept["rank_by_f"] == 1,
        "IV studies: accepted in the three largest F": kept["rank_by_f"] <= 3,
        "IV studies: estimate rests on accepted alone": kept["accepted_alone"],
    }
    counts = {name: (own.sum(), len(own)) for name, own in events.items()}
    for name in ("accepted", "expected"):
        totals = whole[[f"likely_{name}", "likely"]].sum()
        counts[f"columns given {_LIKELY} or more: {name}"] = tuple(totals)
    return pd.DataFrame(counts, ["count", "out_of"]).T


def _priors(name: str, odds: pd.DataFrame) -> Priors:
    return Priors() if name in TEXTBOOK_CASES else Priors(odds=odds.loc[survey(name)])
