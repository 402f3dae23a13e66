"""Score the outcome models: coverage, calibration, and agreement with NUTS and with 2SLS."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
from scipy import stats

from experiments.declared.real import questions
from experiments.designs import FIRST_SEED
from experiments.outcomes import studies
from experiments.outcomes.cases import CASES
from experiments.outcomes.designs import FAMILIES, TREATMENTS
from experiments.runner import Record, argument_parser, run_grid, write_table

_PARTS = ("cases", "coverage", "calibration", "nuts", "real")
_CELL = ["family", "treatment"]


def uniformity(ranks: pd.Series) -> float:
    """The p-value for ranks being uniform."""
    return float(stats.kstest((ranks + 0.5) / studies.RANKS, "uniform").pvalue)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--data", type=Path, help="the folder of real tables")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--treatments", nargs="+", choices=TREATMENTS, default=TREATMENTS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--draws", type=int, default=60)
    parser.add_argument("--ranks", type=int, default=60, help="tables for each calibration")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args(argv)
    cells = list(product(options.families, options.treatments))

    def run(part: str, work: Callable[..., Record], jobs: list[Record]) -> pd.DataFrame:
        return run_grid(
            work, jobs, options.runs / "outcomes" / part, options.jobs, options.scheduler
        )

    def seeds(count: int) -> range:
        return range(options.first_seed, options.first_seed + count)

    def draws(chosen: Sequence[tuple[str, str]], count: int) -> list[Record]:
        return [{"family": f, "treatment": t, "seed": s} for f, t in chosen for s in seeds(count)]

    tables = {}
    if "cases" in options.parts:
        jobs = [{"name": name, "seed": s} for name in options.cases for s in seeds(options.draws)]
        groups = run("cases", studies.case, jobs).drop(columns="seed").groupby("name", sort=False)
        table = groups.agg(
            lambda own: own.mode()[0] if own.name == "method" else own.astype(float).mean()
        )
        tables["cases"] = table.assign(most_seconds=groups["seconds"].max())
    if "coverage" in options.parts:
        jobs = draws([cell for cell in cells if cell[0] != "normal"], options.draws)
        groups = run("coverage", studies.coverage, jobs).groupby(_CELL, sort=False)
        rates, biases = (
            groups[["covered", "default_covered", "length", "identified"]].mean(),
            groups[["bias", "default_bias"]].median(),
        )
        tables["coverage"] = rates.join(biases)
    if "calibration" in options.parts:
        # Normal's first stage is linear for either kind of treatment, so it has one story.
        jobs = draws([cell for cell in cells if cell != ("normal", "binary")], options.ranks)
        ranks = run("calibration", studies.rank, jobs).groupby(_CELL, sort=False)["rank"]
        tables["calibration"] = ranks.agg(
            p_value=uniformity, central_90=lambda own: own.between(5, 94).mean()
        )
    if "nuts" in options.parts:
        tables["nuts"] = run("nuts", studies.against_nuts, draws(cells, 1)).set_index(_CELL)
    if "real" in options.parts:
        names = [{"name": name} for name in questions(options.data)]
        tables["real"] = run(
            "real", partial(studies.against_2sls, data=options.data), names
        ).set_index("name")
    for name, table in tables.items():
        write_table(table, options.results / "outcomes", name)


if __name__ == "__main__":
    main()
