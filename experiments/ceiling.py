"""How much any learned instrument could shorten the interval on the paper's design.

The bound is 2SLS with the simulator's own first-stage signal, against the fixed terms.
"""

from collections.abc import Sequence

from experiments.designs import FIRST_SEED
from experiments.runner import Record, argument_parser, run_grid, write_table
from pyro_cocoiv import datasets, screen


def best_ratio(seed: int) -> Record:
    """The standard error with the true signal as the instrument, over that with the columns."""
    truth = datasets.paper(seed=seed)
    frame = truth.frame.drop(columns=list(truth.instruments)).assign(signal=truth.signal)
    ideal = screen(frame, "x", "y", instruments="signal", progress=False).effect()
    fixed = screen(truth.frame, "x", "y", instruments=truth.instruments, progress=False).effect()
    assert ideal.std_error is not None
    assert fixed.std_error is not None
    return {"ratio": ideal.std_error / fixed.std_error}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--draws", type=int, default=40)
    options = parser.parse_args(argv)
    jobs = [{"seed": FIRST_SEED + draw} for draw in range(options.draws)]
    ratios = run_grid(best_ratio, jobs, options.runs / "ceiling", options.jobs, options.scheduler)
    write_table(ratios[["ratio"]].agg(["count", "median"]), options.results, "ceiling")


if __name__ == "__main__":
    main()
