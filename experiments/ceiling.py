"""How much any learned instrument could shorten the interval on the paper's design.

The bound is 2SLS with the simulator's own first-stage signal, against the fixed terms.
"""

from collections.abc import Sequence

from experiments.designs import FIRST_SEED
from experiments.runner import Record, argument_parser, run_grid, write_table
from pyro_cocoiv import datasets
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.moments.linear import two_stage_least_squares
from pyro_cocoiv.moments.pooling import fixed_moments, pooled
from pyro_cocoiv.roles.blocks import find_dependence
from pyro_cocoiv.roles.regressors import Regressors
from pyro_cocoiv.roles.selection import select_terms


def best_ratio(seed: int) -> Record:
    """The true signal's standard error over that of the fixed terms."""
    truth = datasets.paper(seed=seed)
    assert truth.signal is not None
    study = prepare(truth.frame, "x", "y")
    split = frozenset(map(study.schema.names.index, truth.instruments))
    terms = select_terms(study, find_dependence(study))
    moments = fixed_moments(study, Regressors.of(study, terms, split))
    ideal, fixed = (
        two_stage_least_squares(moments.with_instruments(instruments)).std_error
        for instruments in (truth.signal[:, None], pooled(moments, seed)[0])
    )
    return {"ratio": ideal / fixed}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--draws", type=int, default=40)
    options = parser.parse_args(argv)
    jobs = [{"seed": FIRST_SEED + draw} for draw in range(options.draws)]
    ratios = run_grid(best_ratio, jobs, options.runs / "ceiling", options.jobs, options.scheduler)
    write_table(ratios[["ratio"]].agg(["count", "median"]), options.results, "ceiling")


if __name__ == "__main__":
    main()
