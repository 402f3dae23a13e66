"""What the latent split learned: a row of three panels for each latent."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from pyro_cocoiv.findings.findings import BIN_EDGES, Findings
from pyro_cocoiv.reporting.figures import OTHER, OURS, forest, short

_MAX_LATENTS = 6
_MAX_LABELLED = 12


def draw(findings: Findings, new: Callable[..., Figure]) -> Figure:
    """Loadings, distribution and implied effect, on a figure that ``new`` makes."""
    latents = findings.require_latents()
    table = latents.table.head(_MAX_LATENTS)
    figure = new(figsize=(9, 1.1 + 1.15 * len(table)), layout="constrained")
    grid = figure.add_gridspec(len(table), 3, width_ratios=[3, 2, 3])
    rows = []
    for place, (name, latent) in enumerate(table.iterrows()):
        color = OURS if name in findings.effect.instruments else OTHER
        bars, shape = (figure.add_subplot(grid[place, column]) for column in (0, 1))
        bars.bar(range(len(latents.loadings)), latents.loadings[name], color=color)
        bars.set(ylim=(-1, 1), ylabel=str(name), xticks=[])
        shape.stairs(
            latents.histograms[place] / np.diff(BIN_EDGES), BIN_EDGES, fill=True, color=color
        )
        shape.plot(BIN_EDGES, stats.norm.pdf(BIN_EDGES), "k:", linewidth=1)
        shape.set(yticks=[], xticks=[-3, 0, 3] if place == len(table) - 1 else [])
        if not place:
            bars.set_title("Column correlations")
            shape.set_title("Distribution")
        for ax in (bars, shape):
            ax.spines[["top", "right"]].set_visible(False)
        pieces = [(latent["lower"], latent["upper"])] if latent["candidate"] else []
        rows.append(
            ("" if latent["candidate"] else "no candidate", latent["estimate"], pieces, color)
        )
    if len(latents.loadings) <= _MAX_LABELLED:
        labels = [short(name, 12) for name in latents.loadings.index]
        bars.set_xticks(range(len(labels)), labels, rotation=90, parse_math=False)
    effects = forest(findings, rows, figure.add_subplot(grid[:, 2]), ())
    effects.set(title="Implied effect", ylim=(len(table) - 0.5, -0.5))
    effects.spines[["top", "right"]].set_visible(False)
    return figure
