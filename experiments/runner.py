"""Run a grid of jobs in parallel, keeping each result as it arrives so that a run can resume."""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed, parallel_config
from tqdm.auto import tqdm

RESULTS = Path(__file__).parent / "results"
RUNS = Path(__file__).parent / "runs"

Record = dict[str, Any]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """The options that every study takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one per core)")
    parser.add_argument("--runs", type=Path, default=RUNS, help="where finished jobs are kept")
    parser.add_argument("--results", type=Path, default=RESULTS, help="where tables are written")
    return parser


def run_grid(
    work: Callable[..., Record], jobs: Sequence[Record], folder: Path, processes: int
) -> pd.DataFrame:
    """One row for each job: its arguments, and what ``work(**job)`` returned.

    Jobs that already have a file in ``folder`` are not run again. Delete it to start afresh.
    """
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{'-'.join(map(str, job.values())).replace('/', '_')}.json" for job in jobs]
    pending = [(job, path) for job, path in zip(jobs, paths, strict=True) if not path.exists()]
    with parallel_config(backend="loky", inner_max_num_threads=1):
        parallel = Parallel(processes, return_as="generator_unordered", batch_size=1)
        finished = parallel(delayed(_run)(work, job, path) for job, path in pending)
        for _ in tqdm(
            finished, desc=folder.name, total=len(jobs), initial=len(jobs) - len(pending)
        ):
            pass
    return pd.DataFrame([json.loads(path.read_text()) for path in paths])


def write_table(table: pd.DataFrame, folder: Path, name: str) -> None:
    """Save a small result table and show it."""
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / f"{name}.csv", float_format="%.4g")
    print(f"\n{name}\n{table.to_string(float_format='{:.3g}'.format)}")


def _run(work: Callable[..., Record], job: Record, path: Path) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps({**job, **work(**job)}, default=lambda value: value.item()))
    partial.replace(path)
