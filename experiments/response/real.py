"""The response on the real tables that have an accepted instrument."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.declared.real import declared, questions
from experiments.runner import Record
from pyro_cocoiv import CoCoIV
from pyro_cocoiv.findings.curves import central_grid
from pyro_cocoiv.reporting.summary import Account


def analyse(name: str, data: Path | None) -> Record:
    """The estimate beside the response's mean slope, and the curve."""
    fit = CoCoIV(progress=False).fit(**declared(questions(data)[name], data))
    effect, shape = fit.effect(), fit.findings.shape
    assert shape is not None
    assert effect.estimate is not None
    assert effect.std_error is not None
    grid = central_grid(fit.study)
    curve = fit.response(grid).assign(x=grid if len(grid) > 2 else [0, 1])
    return {
        "estimate": effect.estimate,
        "std_error": effect.std_error,
        "mean_slope": shape.mean_slope,
        "lower": shape.interval[0],
        "upper": shape.interval[1],
        "gap": (shape.mean_slope - effect.estimate) / effect.std_error,
        "doubt": shape.doubt,
        "summary": Account(fit.findings).shape,
        "curve": curve.to_dict("list"),
    }


def draw(curves: pd.Series, path: Path) -> None:
    """Every table's curve and band, on one sheet."""
    lines = -(-len(curves) // 6)
    figure = Figure(figsize=(13, 1.9 * lines), layout="constrained")
    for place, (name, curve) in enumerate(curves.items(), 1):
        ax = figure.add_subplot(lines, 6, place)
        ax.plot(curve["x"], curve["estimate"])
        ax.fill_between(curve["x"], curve["lower"], curve["upper"], alpha=0.2, lw=0)
        ax.set_title(f"{name}{'' if np.isfinite(curve['lower']).all() else ' (unbounded)'}", size=9)
        ax.tick_params(labelsize=7)
    figure.savefig(path, dpi=70)
