"""Compare the guides on one simulated table, and write the table and a figure."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from experiments.runner import argument_parser, write_table
from guides.flow import FlowGuide
from guides.full_rank import FullRankGuide
from guides.structured import StructuredGuide
from pyro_cocoiv import CoCoIV, Guide, compare, datasets

GUIDES = (Guide, FullRankGuide, FlowGuide, StructuredGuide)
_PANELS = {
    "treatment_score": "held-out log p(x | z) (higher is better)",
    "elbo": "held-out ELBO (higher)",
    "log_likelihood": "held-out log likelihood (higher)",
    "pareto_k": "Pareto k (lower)",
    "first_stage_f": "F of the learned instruments (higher)",
    "error": "error of the effect (lower)",
}


def draw(table: pd.DataFrame, path: Path) -> None:
    """One panel for each score, with a dot for each seed."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    panels = figure.subplots(2, 3, sharey=True).ravel()
    for ax, (column, label) in zip(panels, _PANELS.items(), strict=True):
        ax.plot(table[column], table["guide"], "o", alpha=0.6)
        ax.set_xlabel(label)
        ax.margins(y=0.15)
        ax.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--epochs", type=int, default=CoCoIV().settings.epochs)
    options = parser.parse_args(argv)
    truth = datasets.paper(options.rows, seed=2000)
    table = compare(
        truth.frame,
        "x",
        "y",
        guides=GUIDES,
        seeds=range(options.seeds),
        estimator=CoCoIV(epochs=options.epochs),
        truth=truth.effect,
        jobs=options.jobs,
        scheduler=options.scheduler,
    )
    write_table(table.drop(columns="model").set_index(["guide", "seed"]), options.results, "guides")
    draw(table, options.results / "guides.png")


if __name__ == "__main__":
    main()
