"""Screen real tables with nothing declared: with their instruments, without, and in small parts."""

from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import pandas as pd

from experiments.designs import FIRST_SEED
from experiments.runner import Record
from experiments.studies import catalogue
from pyro_cocoiv import InputError, screen

SUBSAMPLE_ROWS = 500
_REDRAWS = 50


def whole_jobs(data: Path | None) -> list[Record]:
    """Each table as it is, and each IV table once more without its instruments."""
    return [
        {"name": name, "instruments": kept}
        for name, case in catalogue(data).items()
        for kept in (("kept", "dropped") if case.instruments else ("none",))
    ]


def subsample_jobs(whole: pd.DataFrame, subsamples: int) -> list[Record]:
    """The tables without an accepted instrument take turns."""
    large = whole[(whole["instruments"] != "kept") & (whole["rows"] > SUBSAMPLE_ROWS)]
    turns = zip(cycle(large["name"]), count(FIRST_SEED))
    return [{"name": name, "seed": seed} for name, seed in islice(turns, subsamples)]


def screen_whole(name: str, instruments: str, data: Path | None) -> Record:
    """The verdict, and where the accepted instruments rank. A refused table is a miss."""
    case = catalogue(data)[name]
    question = case.question(data, drop_instruments=instruments == "dropped")
    record = {"rows": len(question["frame"]), "accepted_alone": False}
    try:
        screening = screen(**question)
    except InputError:
        return record | {"verdict": "refused"}
    effect, roles = screening.effect(), screening.roles
    accepted = roles.index.isin(case.instruments)
    return record | {
        "verdict": effect.verdict,
        "rests_on": " ".join(map(str, effect.instruments)),
        "top_probability": roles["instrument_probability"].max(),
        "estimate": effect.estimate,
        "rank": roles["rank"][accepted].min(),
        "rank_by_f": roles["first_stage_f"].rank(ascending=False)[accepted].min(),
        "accepted_alone": set() < set(effect.instruments) <= set(case.instruments),
    }


def screen_subsample(name: str, seed: int, data: Path | None) -> Record:
    """The verdict on random rows. A draw that is refused, as with few treated, is made again."""
    question: dict[str, Any] = catalogue(data)[name].question(data, drop_instruments=True)
    frame = question.pop("frame")
    for attempt in range(_REDRAWS):
        rows = frame.sample(SUBSAMPLE_ROWS, random_state=seed * _REDRAWS + attempt)
        try:
            return {"verdict": screen(rows, **question).effect().verdict}
        except InputError:
            continue
    return {"verdict": "refused"}


def headlines(whole: pd.DataFrame, subsamples: pd.DataFrame) -> pd.DataFrame:
    """How often each thing happened, and out of how many."""
    kept, bare = (whole[(whole["instruments"] == "kept") == side] for side in (True, False))
    events = {
        "no accepted instrument: identified": bare["verdict"] == "identified",
        "subsamples: identified": subsamples["verdict"] == "identified",
        "IV studies: accepted ranks first": kept["rank"] == 1,
        "IV studies: accepted in the first three": kept["rank"] <= 3,
        "IV studies: accepted has the largest F": kept["rank_by_f"] == 1,
        "IV studies: accepted in the three largest F": kept["rank_by_f"] <= 3,
        "IV studies: estimate rests on accepted alone": kept["accepted_alone"],
    }
    table = pd.DataFrame({name: (own.sum(), len(own)) for name, own in events.items()})
    return table.set_axis(["count", "out_of"]).T.rename_axis("event")
