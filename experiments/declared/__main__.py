"""Score the default with its instrument declared, on real tables and on simulated ones."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from experiments.declared import real, simulated
from experiments.declared.designs import DESIGNS
from experiments.designs import FIRST_SEED
from experiments.runner import Record, argument_parser, run_grid, write_table

_PARTS = ("real", "designs", "estimators")
# These are whole fits, and the other designs are screened.
_WITH_NETWORKS = (
    "missing_control",
    "missing_instrument",
    "convex_controls",
    "curved_instrument",
    "uneven_judges",
)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real tables")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--draws", type=int, default=60)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args(argv)
    seeds = range(options.first_seed, options.first_seed + options.draws)
    results = options.results / "declared"

    def run(part: str, work: Callable[..., Record], jobs: list[Record]) -> pd.DataFrame:
        return run_grid(
            work, jobs, options.runs / "declared" / part, options.jobs, options.scheduler
        )

    if "real" in options.parts:
        names = [{"name": name} for name in real.questions(options.data)]
        table = run("real", partial(real.analyse, data=options.data), names)
        write_table(table.set_index("name"), results, "real")
    if "designs" in options.parts:
        jobs = [
            {"design": design, "networks": design in _WITH_NETWORKS, "seed": seed}
            for design in options.designs
            for seed in seeds
        ]
        write_table(
            simulated.design_table(run("designs", simulated.score_design, jobs)), results, "designs"
        )
    if "estimators" in options.parts:
        designs = "strong", "paper/nonlinear"
        jobs = [{"design": design, "seed": seed} for design in designs for seed in seeds]
        draws = run("estimators", simulated.score_estimators, jobs)
        write_table(simulated.estimator_table(draws), results, "estimators")


if __name__ == "__main__":
    main()
