"""Score ``split="latent"`` on simulated mixtures, and on real tables that have been scrambled."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from experiments.designs import FIRST_SEED
from experiments.latent import studies
from experiments.latent.designs import DESIGNS, IDENTIFIED
from experiments.runner import Record, argument_parser, run_grid, write_table
from experiments.studies import catalogue

_PARTS = ("simulated", "real", "rivals")
_LOTTERIES = ("jobcorps", "jtpa", "pension")


def summarised(draws: pd.DataFrame) -> pd.DataFrame:
    """Median errors, and rates, for each design."""
    verdicts = ["identified", "unconfirmed", "ambiguous", "no_instrument"]
    draws = draws.assign(**{name: draws["verdict"] == name for name in verdicts})
    draws["identified_and_wrong"] = draws["identified"] & (draws["covered"] == 0)
    groups = draws.groupby("design", sort=False)
    table = groups[["ols_error", "oracle_error", "error"]].median()
    table.insert(0, "draws", groups.size())
    table["error_ratio"] = table["error"] / table["oracle_error"]
    return table.join(groups[["conditional_covered", *verdicts, "identified_and_wrong"]].mean())


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real tables")
    parser.add_argument("--mnist", type=Path, help="a folder of MNIST files; adds that design")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--draws", type=int, default=60)
    parser.add_argument("--image-draws", type=int, default=10)
    parser.add_argument("--rival-draws", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args(argv)
    results = options.results / "latent"

    def run(part: str, work: Callable[..., Record], jobs: list[Record]) -> pd.DataFrame:
        return run_grid(work, jobs, options.runs / "latent" / part, options.jobs, options.scheduler)

    def draws(designs: Sequence[str], count: int) -> list[Record]:
        seeds = range(options.first_seed, options.first_seed + count)
        return [{"design": design, "seed": seed} for design in designs for seed in seeds]

    if "simulated" in options.parts:
        jobs = draws(options.designs, options.draws)
        jobs += draws(["mnist"], options.image_draws) if options.mnist else []
        scores = run("simulated", partial(studies.latent_split, mnist=options.mnist), jobs)
        write_table(summarised(scores), results, "simulated")
    if "real" in options.parts:
        cases = catalogue(options.data)
        cells = [(name, "kept") for name in cases if name in _LOTTERIES]
        cells += [(name, "dropped" if own.instruments else "none") for name, own in cases.items()]
        jobs = [{"name": n, "instruments": k, "seed": options.first_seed} for n, k in cells]
        table = run("real", partial(studies.scrambled, data=options.data), jobs)
        write_table(table.drop(columns="seed").set_index("name"), results, "real")
    if "rivals" in options.parts:
        jobs = draws([own for own in options.designs if own in IDENTIFIED], options.rival_draws)
        groups = (
            run("rivals", studies.rivals, jobs).drop(columns="seed").groupby("design", sort=False)
        )
        write_table(groups.median(), results, "rivals")


if __name__ == "__main__":
    main()
