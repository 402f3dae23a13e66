"""Score whole fits, networks included, on the designs where the networks can matter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.designs import DESIGNS, FIRST_SEED, SLOW_DESIGNS, simulate
from experiments.runner import Record, argument_parser, run_grid, write_table
from experiments.scoring import accuracy_table, errors, score
from pyro_cocoiv import CoCoIV, Fit
from pyro_cocoiv.datasets import Simulation
from pyro_cocoiv.findings.curves import response_table

_USUAL_DESIGNS = ("paper", "paper/binary", "paper/nonlinear", "strong")


def score_default(design: str, seed: int, mnist: Path | None = None) -> Record:
    """Fit one draw with the defaults, and run the comparison estimators on it."""
    truth = simulate(design, seed, mnist)
    fit = CoCoIV(seed=seed, progress=False).fit(truth.frame, "x", "y")
    effect, record = fit.effect(), score(fit, truth)
    if effect.estimate is not None:
        record |= {f"se_{using}": fit.effect(using=using).std_error for using in ("z", "terms")}
        record |= {"se_both": effect.std_error, **curve_errors(fit, truth)}
    return record


def score_paper(design: str, seed: int, mnist: Path | None = None) -> Record:
    """Fit one draw with the published method."""
    truth = simulate(design, seed, mnist)
    effect = CoCoIV.paper(seed=seed, progress=False).fit(truth.frame, "x", "y").effect()
    return errors("paper_", effect.estimate, effect.interval, truth.effect)


def curve_errors(fit: Fit, truth: Simulation) -> Record:
    """The response curve against the truth, at the observed treatments."""
    x = truth.frame["x"].to_numpy()
    # An unconfirmed answer has an unbounded band, so the band is the one given its instruments.
    effect = fit.effect()
    given = replace(effect, interval=effect.conditional_interval or effect.interval)
    curve, target = response_table(fit.estimation, given, x), truth.response(x)
    error = np.abs(curve["estimate"].to_numpy() - target)
    # The band is for E[y(x)], which includes the covariates' mean contribution.
    level = target + (truth.frame["y"].to_numpy() - target).mean()
    return {
        "largest_x": x.max(),
        "curve_error": error.mean(),
        "curve_relative_error": error.mean() / np.abs(target).mean(),
        "band_coverage": ((curve["lower"] <= level) & (level <= curve["upper"])).mean(),
    }


def with_paper(table: pd.DataFrame, paper: pd.DataFrame) -> pd.DataFrame:
    """The accuracy table, with the published method's scores where it was run."""
    if not len(paper):
        return table
    draws = paper.groupby("design")
    return table.assign(
        paper_draws=draws.size(),
        paper_error=draws["paper_error"].median(),
        paper_covered=draws["paper_covered"].mean(),
    )


def network_table(default: pd.DataFrame) -> pd.DataFrame:
    """Median standard errors by source of instruments, and their median ratios."""
    errors = default.filter(regex="^se_")
    ratios = errors[["se_z", "se_both"]].div(errors["se_terms"], axis=0).add_suffix("_ratio")
    return errors.join(ratios).groupby(default["design"], sort=False).median()


def curve_table(default: pd.DataFrame) -> pd.DataFrame:
    """Curve errors on the nonlinear design, by how far the treatment reaches."""
    draws = default[default["design"] == "paper/nonlinear"]
    reach = pd.cut(draws["largest_x"], [0, 15, 25, np.inf], labels=["to 15", "15 to 25", "past 25"])
    return draws.groupby(reach, observed=True).agg(
        draws=("curve_error", "size"),
        median_error=("curve_error", "median"),
        worst_error=("curve_error", "max"),
        worst_relative_error=("curve_relative_error", "max"),
        band_coverage=("band_coverage", "mean"),
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--designs", nargs="+", choices=[*DESIGNS, "mnist"])
    parser.add_argument("--mnist", type=Path, help="a folder of MNIST files; adds that design")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--slow-draws", type=int, default=10, help=f"for {SLOW_DESIGNS}")
    parser.add_argument("--paper-draws", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args(argv)
    designs = options.designs or [*_USUAL_DESIGNS, *(["mnist"] if options.mnist else [])]

    def jobs(draws: int, slow_draws: int) -> list[Record]:
        return [
            {"design": design, "seed": options.first_seed + draw}
            for design in designs
            for draw in range(slow_draws if design in SLOW_DESIGNS else draws)
        ]

    default, paper = (
        run_grid(
            partial(work, mnist=options.mnist),
            grid,
            options.runs / name,
            options.jobs,
            options.scheduler,
        )
        for name, work, grid in (
            ("default", score_default, jobs(options.draws, options.slow_draws)),
            ("paper", score_paper, jobs(options.paper_draws, min(options.paper_draws, 1))),
        )
    )
    write_table(with_paper(accuracy_table(default), paper), options.results, "accuracy")
    write_table(network_table(default), options.results, "networks")
    if "paper/nonlinear" in designs:
        write_table(curve_table(default), options.results, "curves")


if __name__ == "__main__":
    main()
