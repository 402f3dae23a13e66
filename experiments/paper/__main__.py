"""Regenerate the paper's Tables 3 to 5 and 8 to 12, Figures 2 and 3, and the fresh-draw study."""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from experiments.paper import figures, fresh, plan, tables
from experiments.paper.cases import COVARIATES, Sources
from experiments.paper.methods import DEFAULT
from experiments.paper.protocol import ESTIMATORS
from experiments.paper.replication import INFORMATION_PAIRS, replicate, replicate_default
from experiments.runner import RESULTS, argument_parser, run_grid, write_table
from pyro_cocoiv import InputError

Writer = Callable[[pd.DataFrame, Path, str], None]

_MEASURES = {
    "table_9": INFORMATION_PAIRS,
    "figure_3": tuple(f"influence {name}" for name in COVARIATES),
}
_FIGURES = {"figure_2": figures.draw_ablation, "figure_3": figures.draw_sweep}


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(argv)
    sources, counts = Sources(options.data, options.mnist, options.police), plan.Counts()
    runs, results = options.runs, options.results / "paper"
    if options.quick:
        sources, counts = replace(sources, rows=1000), plan.Counts(1, 1)
        runs = runs / "quick"
        # A smoke test must not overwrite the real tables.
        results = runs / "results" if options.results == RESULTS else results
    given = {name: getattr(options, name) for name in vars(counts)}
    counts = replace(counts, **{name: count for name, count in given.items() if count})
    grid = partial(run_grid, processes=options.jobs, scheduler=options.scheduler)

    parts = {name: cells for name, cells in plan.PARTS.items() if name in options.only}
    cells = [cell for own in parts.values() for cell in own]
    try:
        _check_data(sources, cells)
    except InputError as error:
        parser.error(str(error))
    write: Writer = tables.update_default if options.default_only else write_table
    if jobs := plan.replications(cells, sources, counts):
        shared = {"sources": sources, "quick": options.quick}
        jobs = [] if options.default_only else jobs
        single = grid(partial(replicate, **shared), jobs, runs / "replications")
        jobs = plan.default_batches(cells, sources, counts)
        batches = grid(partial(replicate_default, **shared), jobs, runs / "default_replications")
        finished = pd.concat([single, *map(pd.DataFrame, batches.get("runs", []))])
        for name, own in parts.items():
            if not (options.default_only and name in _FIGURES):
                _write(name, finished, own, results, write)
    if "fresh" in options.only:
        work = partial(fresh.score_draw, rows=sources.rows, quick=options.quick)
        jobs = plan.fresh_draws(counts, [DEFAULT] if options.default_only else fresh.ROWS)
        finished = grid(work, jobs, runs / "fresh")
        write(fresh.fresh_table(finished), results, "fresh")


def _parser() -> argparse.ArgumentParser:
    parser, parts = argument_parser(__doc__), [*plan.PARTS, "fresh"]
    add = parser.add_argument
    add("--data", type=Path, help="the authors' twelve files; without them, draws stand in")
    add("--mnist", type=Path, help="a folder of MNIST files, for Table 5")
    add("--police", type=Path, help="main_data_all.dta, for the right half of Table 3")
    add("--only", nargs="+", choices=parts, default=parts, metavar="PART", help=", ".join(parts))
    add("--quick", action="store_true", help="one seed and a moment's training, as a smoke test")
    add("--default-only", action="store_true", help="rerun the default, and keep the other cells")
    add("--seeds", type=_count, help="repeats of a CoCoIV cell, and fresh draws (default: 20)")
    add("--slow", type=_count, help="repeats for the slow cells and the default (5)")
    return parser


def _count(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a positive whole number, not {text!r}")
    return int(text)


def _check_data(sources: Sources, cells: Sequence[plan.Cell]) -> None:
    """Read every file now, so that a bad one does not end the run hours in."""
    for data in dict(cells):
        if sources.origin(data) is None:
            print(f"Skipping {data}: it needs --{data.split('_')[-1]}.", file=sys.stderr)
        else:
            sources.load(data)


def _write(
    name: str, runs: pd.DataFrame, cells: Sequence[plan.Cell], folder: Path, write: Writer
) -> None:
    measures = _MEASURES.get(name, tuple(ESTIMATORS))
    if name in _FIGURES:
        table = tables.summarized(runs, cells, measures)
        write_table(table, folder, name)
        _FIGURES[name](table, folder / f"{name}.png")
    elif runs["data"].isin(dict(cells)).any():
        write(tables.side_by_side(runs, cells, measures), folder, name)


if __name__ == "__main__":
    main()
