"""The paper's Figures 2 and 3."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.paper.methods import PAPER, SWEEP


def draw_ablation(table: pd.DataFrame, path: Path) -> None:
    """Figure 2: each estimator's error with two treatment networks and with one."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for ax, rows in _panels(figure, table, "mean absolute error"):
        for shift, method, label in ((-0.2, PAPER, "dual"), (0.2, "w/o pred", "single")):
            own = rows.xs(method, level="method")
            positions = np.arange(len(own))
            ax.bar(positions + shift, own["ours"], 0.4, yerr=_standard_error(own), label=label)
            ax.set_xticks(positions, own.index, rotation=20)
        # One seed with an almost irrelevant instrument can raise a mean tenfold.
        ax.set_yscale("log")
    figure.axes[0].legend(title="prediction network", frameon=False)
    figure.savefig(path, dpi=100)


def draw_sweep(table: pd.DataFrame, path: Path) -> None:
    """Figure 3: how far Z moves with each covariate, as the penalty on its tie to C grows."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for ax, rows in _panels(figure, table, "mean |∂z/∂d|"):
        for measure, own in rows.groupby("measure"):
            column = str(measure).removeprefix("influence ")
            ax.errorbar(
                own.index.get_level_values("method").map(SWEEP),
                own["ours"],
                _standard_error(own),
                color="tab:red" if column.startswith("D1") else "tab:blue",
                marker="osD^"[int(column[-1])],
                markersize=4,
                label=column,
            )
        ax.set(xlabel="β", xticks=list(SWEEP.values()), ylim=(0, None))
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        handles, labels, loc="outside right center", title="D1: instruments", frameon=False
    )
    figure.savefig(path, dpi=100)


def _panels(figure: Figure, table: pd.DataFrame, label: str) -> Iterator[tuple[Axes, pd.DataFrame]]:
    groups = table.groupby("data", sort=False)
    for ax, (data, rows) in zip(figure.subplots(1, len(groups)), groups, strict=True):
        ax.set(title="{} treatment, {} response".format(*str(data).split("_")), ylabel=label)
        ax.spines[["top", "right"]].set_visible(False)
        yield ax, rows.droplevel("data")


def _standard_error(rows: pd.DataFrame) -> pd.Series:
    return (rows["ours_sd"] / np.sqrt(rows["seeds"])).fillna(0.0)
