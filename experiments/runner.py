"""Run a grid of jobs in parallel, keeping each result as it arrives so that a run can resume."""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from pyro_cocoiv.support.parallel import run_jobs
from pyro_cocoiv.support.writing import write_atomically

RESULTS = Path(__file__).parent / "results"
RUNS = Path(__file__).parent / "runs"

Record = dict[str, Any]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """The options that every study takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one per core)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    parser.add_argument("--runs", type=Path, default=RUNS, help="where finished jobs are kept")
    parser.add_argument("--results", type=Path, default=RESULTS, help="where tables are written")
    return parser


def run_grid(
    work: Callable[..., Record],
    jobs: Sequence[Record],
    folder: Path,
    processes: int,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """One row for each job: its arguments, and what ``work(**job)`` returned.

    Jobs that already have a file in ``folder`` are not run again. Delete it to start afresh.
    """
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{'-'.join(map(str, job.values())).replace('/', '_')}.json" for job in jobs]
    pending = [(job, path) for job, path in zip(jobs, paths, strict=True) if not path.exists()]
    finished = run_jobs([partial(work, **job) for job, _ in pending], processes, scheduler)
    for number, record in tqdm(finished, folder.name, len(jobs), initial=len(jobs) - len(pending)):
        job, path = pending[number]
        if record is not None:
            with write_atomically(path) as file:
                file.write(json.dumps(job | record, default=lambda value: value.item()).encode())
    if lost := [path.stem for path in paths if not path.exists()]:
        raise RuntimeError(f"These jobs killed their process: {', '.join(lost)}")
    return pd.DataFrame([json.loads(path.read_text()) for path in paths])


def write_table(table: pd.DataFrame, folder: Path, name: str) -> None:
    """Save a small result table and show it."""
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / f"{name}.csv", float_format="%.4g")
    print(f"\n{name}\n{table.to_string(float_format='{:.3g}'.format)}")
