"""Whole fits on real data with the instrument declared, and on the authors' files with none.

``--data`` is the folder that ``experiments/studies.py`` describes, with the authors' simulated
files in ``paper/``.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.runner import Record, argument_parser, run_grid, write_table
from experiments.studies import CASES, Case, available
from pyro_cocoiv import CoCoIV

FITS = {
    **{name: case for name, case in CASES.items() if name != "card"},
    **{
        f"card, {name}": replace(CASES["card"], instruments=(name,), controls="(?!near).*")
        for name in CASES["card"].instruments
    },
    **{
        f"authors, {shape}": Case(
            f"paper/continuous_{shape}_independent.csv.gz", "X", "Y", (), "D.*"
        )
        for shape in ("linear", "nonlinear")
    },
}


def analyse(name: str, data: Path) -> Record:
    """Fit one case with the defaults."""
    case = FITS[name]
    question, start = case.question(data), time.perf_counter()
    fit = CoCoIV(progress=False).fit(**question, instruments=case.instruments)
    effect, probability = fit.effect(), fit.roles["instrument_probability"]
    record = {
        "verdict": effect.verdict,
        "instruments": " ".join(f"{c}={probability[c]:.2f}" for c in effect.instruments),
        "estimate": effect.estimate,
        "std_error": effect.std_error,
        "confidence_set": " ".join(f"[{a:.4g}, {b:.4g}]" for a, b in effect.confidence_set),
        "first_stage_f": effect.first_stage_f,
        "ols": fit.comparisons["estimate"]["OLS, plain"],
        "linear_2sls": fit.comparisons["estimate"].get("2SLS, linear terms"),
        "seconds": time.perf_counter() - start,
    }
    if "nonlinear" in name:
        x = question["frame"][case.treatment].to_numpy()
        record["curve_error"] = np.abs(
            fit.response(x)["estimate"].to_numpy() - np.exp(x / 2)
        ).mean()
    return record


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--data", type=Path)
    options = parser.parse_args(argv)
    jobs = [{"name": n} for n in available(FITS, options.data)]
    work = partial(analyse, data=options.data)
    table: pd.DataFrame = run_grid(
        work, jobs, options.runs / "real_data", options.jobs, options.scheduler
    )
    write_table(table.set_index("name"), options.results, "real_data")


if __name__ == "__main__":
    main()
