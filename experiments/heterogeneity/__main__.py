"""Score ``effect_by`` and ``conditional_effect``, on screenings with the instrument declared."""

from collections.abc import Callable, Iterable, Sequence

import pandas as pd

from experiments.designs import FIRST_SEED
from experiments.heterogeneity import studies
from experiments.heterogeneity.designs import GROUPED, SMOOTH
from experiments.runner import Record, argument_parser, run_grid, write_table


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--draws", type=int, default=200, help="for effects by group")
    parser.add_argument("--smooth-draws", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args(argv)
    runs, results = options.runs / "heterogeneity", options.results / "heterogeneity"

    def run(work: Callable[..., Record], designs: Iterable[str], count: int) -> pd.DataFrame:
        seeds = range(options.first_seed, options.first_seed + count)
        jobs: list[Record] = [{"design": own, "seed": seed} for own in designs for seed in seeds]
        draws = run_grid(work, jobs, runs / work.__name__, options.jobs, options.scheduler)
        return draws.drop(columns="seed")

    groups = run(studies.by_group, GROUPED, options.draws).groupby("design", sort=False)
    write_table(groups.mean(), results, "groups")
    groups = run(studies.conditional, SMOOTH, options.smooth_draws).groupby("design", sort=False)
    write_table(groups.median().assign(covered=groups["covered"].mean()), results, "smooth")


if __name__ == "__main__":
    main()
