"""Score the default with its instrument declared, on real tables and on simulated ones."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from experiments.declared import real, simulated
from experiments.declared.simulated import ALL_DESIGNS
from experiments.declared.targets import target_table
from experiments.runner import Record, argument_parser, run_grid, write_table

_PARTS = ("real", "designs", "fits", "estimators", "invariance")
_DRAWS = {"designs": 200, "fits": 40, "estimators": 30, "invariance": 1}
# One draw of these costs as much as dozens of the others.
_MOST_DRAWS = {"many_judges": 3}
# The networks should help on the first two, and do no harm on the others.
_WITH_NETWORKS = ("ridge", "three_way_controls", "plain", "convex_controls")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real tables")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--designs", nargs="*", choices=ALL_DESIGNS, metavar="DESIGN")
    parser.add_argument("--tables", nargs="*", metavar="NAME", help="only these real tables")
    parser.add_argument("--screen", action="store_true", help="no networks on the real tables")
    parser.add_argument("--draws", type=int, help=f"of each design (default, by part: {_DRAWS})")
    parser.add_argument("--first-seed", type=int, default=5000)
    options = parser.parse_args(argv)
    results, tables = options.results / "declared", {}
    for part in options.parts:
        tables[part] = _table(part, options)
        write_table(tables[part], results, part)
    if len(targets := target_table(tables)):
        write_table(targets, results, "targets")


def _table(part: str, options: Namespace) -> pd.DataFrame:
    def run(work: Callable[..., Record], jobs: list[Record]) -> pd.DataFrame:
        folder = options.runs / "declared" / part
        return run_grid(work, jobs, folder, options.jobs, options.scheduler)

    def draws(designs: Iterable[str], **fixed: bool) -> list[Record]:
        count = options.draws or _DRAWS[part]
        return [
            {"design": design, **fixed, "seed": options.first_seed + number}
            for design in designs
            for number in range(min(count, _MOST_DRAWS.get(design, count)))
        ]

    usual = _WITH_NETWORKS if part == "fits" else ALL_DESIGNS
    designs = usual if options.designs is None else options.designs
    names = real.all_questions(options.data) if options.tables is None else options.tables
    if part == "real":
        jobs = [{"name": name, "networks": not options.screen} for name in names]
        return real.real_table(run(partial(real.analyse, data=options.data), jobs))
    if part == "estimators":
        jobs = draws(["strong", "paper/nonlinear"])
        return simulated.estimator_table(run(simulated.score_estimators, jobs))
    if part == "invariance":
        jobs = [{"design": name} for name in names]
        tables = run(partial(real.score_invariance, data=options.data), jobs)
        moves = pd.concat([run(simulated.score_invariance, draws(designs)), tables])
        return moves.groupby("design", sort=False)[["by_seed", "by_order"]].max()
    jobs = draws(designs, networks=part == "fits")
    return simulated.design_table(run(simulated.score_design, jobs))


if __name__ == "__main__":
    main()
