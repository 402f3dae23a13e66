"""Run ``screen`` with its defaults on every real table and every simulated design."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from experiments.designs import DESIGNS, FIRST_SEED, SLOW_DESIGNS, VARIANTS, WITH_CANDIDATES
from experiments.discovery import real, simulated
from experiments.discovery.fit_odds import odds_table
from experiments.runner import argument_parser, run_grid, write_table
from experiments.scoring import accuracy_table
from experiments.studies import versions


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--data", type=Path, help="the real tables; see experiments/studies.py")
    parser.add_argument("--mnist", type=Path, help="a folder of MNIST files; adds that design")
    parser.add_argument("--designs", nargs="+", choices=[*DESIGNS, "mnist"])
    parser.add_argument("--draws", type=int, default=60)
    parser.add_argument("--slow-draws", type=int, default=20, help=f"for {SLOW_DESIGNS}")
    parser.add_argument("--subsamples", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args(argv)
    runs, results, data = options.runs / "discovery", options.results / "discovery", options.data
    grid = partial(run_grid, processes=options.jobs, scheduler=options.scheduler)

    if options.subsamples:
        odds = odds_table(data, runs / "traits", options.jobs)
        given = {"data": data, "odds": odds}
        whole = grid(partial(real.screen_whole, **given), versions(real.cases(data)), runs / "real")
        jobs = real.subsample_jobs(whole, options.subsamples)
        parts = grid(partial(real.screen_subsample, **given), jobs, runs / "subsamples")
        write_table(odds, results, "odds")
        write_table(whole.set_index("name"), results, "real")
        write_table(
            parts.groupby(["verdict", "name"]).size().to_frame("draws"), results, "subsamples"
        )
        write_table(real.headlines(whole, parts), results, "headlines")

    designs = options.designs or [*DESIGNS, *(["mnist"] if options.mnist else [])]
    cells = [(design, "candidates") for design in designs if design in WITH_CANDIDATES]
    cells += [(design, "roles") for design in designs if design not in VARIANTS]
    jobs = [
        {"design": design, "declared": declared, "seed": options.first_seed + draw}
        for design, declared in cells
        for draw in range(options.slow_draws if design in SLOW_DESIGNS else options.draws)
    ]
    draws = grid(partial(simulated.screen_draw, mnist=options.mnist), jobs, runs / "simulated")
    write_table(accuracy_table(draws, by=["declared", "design"]), results, "simulated")
    write_table(simulated.candidates_table(draws), results, "candidates")
    calibration = simulated.calibration_table(draws)
    write_table(calibration, results, "calibration")
    simulated.draw_calibration(calibration, results / "calibration.png")


if __name__ == "__main__":
    main()
