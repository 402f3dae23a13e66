"""Score the default method on every design, beside OLS, naive 2SLS, the paper and an oracle."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.designs import DESIGNS, simulate
from experiments.runner import Record, argument_parser, run_grid, write_table
from pyro_cocoiv import CoCoIV, Fit
from pyro_cocoiv.datasets import Simulation
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.estimators.response import Response
from pyro_cocoiv.roles.regressors import Regressors

# The defaults were tuned on seeds below 100, which are never reported.
FIRST_SEED = 1000
_SLOW_DESIGNS = ("mnist", "weak_snps")


def score_default(design: str, seed: int, mnist: Path | None = None) -> Record:
    """Fit one draw with the defaults, and run the comparison estimators on it."""
    truth = simulate(design, seed, mnist)
    fit = CoCoIV(seed=seed, progress=False).fit(truth.frame, "x", "y")
    effect = fit.effect()
    record: Record = {
        "verdict": effect.verdict,
        "exact_split": set(effect.instruments) == set(truth.instruments) - set(fit.study.unused),
        **_errors("", effect.estimate, effect.interval, truth.effect),
        "ols_error": abs(fit.comparisons["estimate"]["OLS, plain"] - truth.effect),
        **_comparisons(fit, truth),
    }
    if effect.estimate is not None:
        record |= {f"se_{using}": fit.effect(using=using).std_error for using in ("z", "terms")}
        record |= {"se_both": effect.std_error, **curve_errors(fit, truth)}
    return record


def score_paper(design: str, seed: int, mnist: Path | None = None) -> Record:
    """Fit one draw with the published method."""
    truth = simulate(design, seed, mnist)
    effect = CoCoIV.paper(seed=seed, progress=False).fit(truth.frame, "x", "y").effect()
    return _errors("paper_", effect.estimate, effect.interval, truth.effect)


def curve_errors(fit: Fit, truth: Simulation) -> Record:
    """The response curve against the truth, at the observed treatments."""
    x = truth.frame["x"].to_numpy()
    curve, target = fit.response(x), truth.response(x)
    error = np.abs(curve["estimate"].to_numpy() - target)
    # The band is for E[y(x)], which includes the covariates' mean contribution.
    level = target + (truth.frame["y"].to_numpy() - target).mean()
    return {
        "largest_x": x.max(),
        "curve_error": error.mean(),
        "curve_relative_error": error.mean() / np.abs(target).mean(),
        "band_coverage": ((curve["lower"] <= level) & (level <= curve["upper"])).mean(),
    }


def accuracy_table(default: pd.DataFrame, paper: pd.DataFrame) -> pd.DataFrame:
    """Median errors and lengths, and rates, by design."""
    identified = default["verdict"] == "identified"
    draws = default.assign(
        identified=identified,
        no_instrument=default["verdict"] == "no_instrument",
        confidently_wrong=identified & ~default["covered"],
    ).groupby("design", sort=False)
    medians = ["ols_error", "all_columns_error", "oracle_error", "error", "length", "oracle_length"]
    rates = ["covered", "oracle_covered", "identified", "no_instrument", "confidently_wrong"]
    table = pd.concat(
        [
            draws.size().rename("draws"),
            draws[medians].median(),
            draws[[*rates, "exact_split"]].mean(),
        ],
        axis=1,
    )
    table["error_ratio"] = table["error"] / table["oracle_error"]
    table["length_ratio"] = table["length"] / table["oracle_length"]
    if len(paper):
        published = paper.groupby("design")
        table["paper_draws"] = published.size()
        table["paper_error"] = published["paper_error"].median()
        table["paper_covered"] = published["paper_covered"].mean()
    return table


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


def _comparisons(fit: Fit, truth: Simulation) -> Record:
    study, found = fit.study, fit.analysis.found
    assert found is not None
    naive = Problem(study.y, study.x, study.d, study.d[:, :0], study.design)
    unit = study.schema.effect_unit
    record = {
        "all_columns_error": abs(Response(naive, None).slope.value * unit - truth.effect),
        **dict.fromkeys(["oracle_error", "oracle_length", "oracle_covered"], np.nan),
    }
    if split := frozenset(
        j for j, name in enumerate(study.schema.names) if name in truth.instruments
    ):
        problem = Regressors.of(study, found.terms, split).problem(study)
        oracle = Response(problem, found.curvature).average_derivative()
        low, high = (end * unit for end in oracle.interval)
        record |= _errors("oracle_", oracle.value * unit, (low, high), truth.effect)
    return record


def _errors(prefix: str, estimate: float | None, interval: Sequence[float], truth: float) -> Record:
    return {
        f"{prefix}error": np.inf if estimate is None else abs(estimate - truth),
        f"{prefix}length": interval[1] - interval[0],
        f"{prefix}covered": float(interval[0] <= truth <= interval[1]),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--designs", nargs="+", choices=[*DESIGNS, "mnist"])
    parser.add_argument("--mnist", type=Path, help="a folder of MNIST files; adds that design")
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--slow-draws", type=int, default=10, help=f"for {_SLOW_DESIGNS}")
    parser.add_argument("--paper-draws", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args(argv)
    designs = options.designs or [*DESIGNS, *(["mnist"] if options.mnist else [])]

    def jobs(draws: int, slow_draws: int) -> list[Record]:
        return [
            {"design": design, "seed": options.first_seed + draw}
            for design in designs
            for draw in range(slow_draws if design in _SLOW_DESIGNS else draws)
        ]

    default, paper = (
        run_grid(
            partial(score, mnist=options.mnist),
            grid,
            options.runs / name,
            options.jobs,
            options.scheduler,
        )
        for name, score, grid in (
            ("default", score_default, jobs(options.draws, options.slow_draws)),
            ("paper", score_paper, jobs(options.paper_draws, min(options.paper_draws, 1))),
        )
    )
    default["covered"] = default["covered"].astype(bool)
    write_table(accuracy_table(default, paper), options.results, "accuracy")
    write_table(network_table(default), options.results, "networks")
    if "paper/nonlinear" in designs:
        write_table(curve_table(default), options.results, "curves")


if __name__ == "__main__":
    main()
