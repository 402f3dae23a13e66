"""The real tables that have an accepted instrument, beside two other libraries."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.declared.measures import bounded, effects, instability
from experiments.declared.oracles import textbook_answers
from experiments.runner import Record
from experiments.studies import Case, catalogue
from pyro_cocoiv import CoCoIV, Effect, InputError, screen


def questions(data: Path | None) -> dict[str, Case]:
    """The tables with instruments. Card's two are declared one at a time, as he used them."""
    cases = {name: case for name, case in catalogue(data).items() if case.instruments}
    card = cases.pop("card")
    each = {
        f"card, {z}": replace(card, instruments=(z,), controls="(?!near).*")
        for z in card.instruments
    }
    return cases | each


def all_questions(data: Path | None) -> dict[str, Case]:
    """:func:`questions`, and the tables whose ``treatment`` is several names, between spaces."""
    cases = questions(data)
    if data is not None:
        listed = pd.read_csv(data / "studies/several_treatments.csv").fillna("")
        for row in listed.to_dict("records"):
            cases[row["name"]] = Case(
                f"studies/{row['name']}.csv.gz",
                row["treatment"],
                row["outcome"],
                instruments=tuple(row["instruments"].split()),
                controls=tuple(row["controls"].split()),
                cluster=row["cluster"] or None,
                weights=row["weights"] or None,
                absorb=tuple(row["absorb"].split()),
            )
    return cases


def analyse(name: str, networks: bool, data: Path | None) -> Record:
    """By treatment: the default, the linear model, and its relative gaps to other libraries."""
    case = all_questions(data)[name]
    question, treatments = declared(case, data), case.treatment.split()
    try:
        answer = (
            CoCoIV(progress=False).fit(**question)
            if networks
            else screen(**question, progress=False)
        )
    except InputError as error:
        return {"scores": {x: {"refused": True, "reason": str(error)} for x in treatments}}
    default, linear = (effects(answer, treatments, using) for using in ("both", "linear"))
    scores = {x: _scores(default[x], linear[x]) for x in treatments}
    for library, estimates in textbook_answers(case, question).items():
        for x, theirs in estimates.items():
            ours = np.array([linear[x].estimate, linear[x].std_error], float)
            scores[x][library], scores[x][f"{library}_std_error"] = np.abs(ours / theirs - 1)
    return {"scores": scores}


def score_invariance(design: str, data: Path | None) -> Record:
    """How far another seed, and another order of the rows, move a table's screening."""
    return instability(declared(all_questions(data)[design], data))


def real_table(records: pd.DataFrame) -> pd.DataFrame:
    """A row for each table, or for each treatment where there are several."""
    return pd.DataFrame(
        {"name": name if len(by_treatment) == 1 else f"{name}: {treatment}", **scores}
        for name, by_treatment in zip(records["name"], records["scores"], strict=True)
        for treatment, scores in by_treatment.items()
    ).set_index("name")


def declared(case: Case, data: Path | None) -> dict[str, Any]:
    treatments = case.treatment.split()
    treatment = treatments if len(treatments) > 1 else case.treatment
    question = case.question(data) | {"treatment": treatment, "instruments": case.instruments}
    # An undeclared column that the instruments span would be set aside as a copy of them.
    controls = [name for name in question["covariates"] if name not in case.instruments]
    return question | {"controls": controls}


def _scores(default: Effect, linear: Effect) -> Record:
    """``gap`` is the default less the linear model, in the latter's standard errors."""
    estimate, textbook, std_error = np.array(
        [default.estimate, linear.estimate, linear.std_error], float
    )
    gap = (estimate - textbook) / std_error
    return {
        "refused": False,
        "verdict": default.verdict,
        "estimate": estimate,
        "confidence_set": " ".join(f"[{a:.4g}, {b:.4g}]" for a, b in default.confidence_set),
        "bounded": bounded(default),
        "first_stage_f": default.first_stage_f,
        "linear": textbook,
        "linear_std_error": std_error,
        "linear_bounded": bounded(linear),
        "linear_first_stage_f": linear.first_stage_f,
        "gap": gap,
        "reason": "" if abs(gap) <= 1 else default.reason,
    }
