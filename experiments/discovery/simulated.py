"""Screen simulated tables, and see whether the columns' probabilities mean what they say."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.designs import VARIANTS, declarations, simulate
from experiments.discovery.weighted_mode import weighted_mode
from experiments.runner import Record
from experiments.scoring import errors, score
from pyro_cocoiv import screen

_BINS = 10
# A block of pixels takes one role, so its hundreds of columns are a single forecast.
_UNCOUNTED = "mnist"


def screen_draw(design: str, declared: str, seed: int, mnist: Path | None) -> Record:
    """One draw's scores, and each open column's probability beside the truth."""
    truth = simulate(design, seed, mnist)
    roles = declarations(truth, candidates=declared == "candidates")
    screening = screen(truth.frame, "x", "y", seed=seed, **roles)
    probability = screening.roles["instrument_probability"]
    probability = probability[list(truth.candidates)] if truth.candidates else probability
    mode = weighted_mode(truth, seed) if design in VARIANTS else (np.nan, (np.nan, np.nan))
    return {
        **score(screening, truth),
        **errors("mode_", *mode, truth.effect),
        "probability": probability.round(4).tolist(),
        "valid": probability.index.isin(truth.instruments).tolist(),
    }


def candidates_table(draws: pd.DataFrame) -> pd.DataFrame:
    """Under ``candidates=``: the intervals in more detail, and the weighted mode's scores."""
    listed = draws[draws["declared"] == "candidates"]
    bounded = listed["length"].where(np.isfinite(listed["length"]))
    covered = listed["mode_covered"].where(listed["mode_length"].notna())
    table = listed.assign(bounded=bounded, unbounded=bounded.isna(), mode_covered=covered)
    return table.groupby("design", sort=False).agg(
        unbounded=("unbounded", "mean"),
        mean_bounded_length=("bounded", "mean"),
        mode_covered=("mode_covered", "mean"),
        mode_length=("mode_length", "median"),
        mode_error=("mode_error", "median"),
    )


def calibration_table(draws: pd.DataFrame) -> pd.DataFrame:
    """Columns in bins of probability: all of them, and apart by what was declared."""
    columns = draws[draws["design"] != _UNCOUNTED].explode(["probability", "valid"])
    columns = columns.astype({"probability": float, "valid": float})
    columns["bin"] = np.minimum(columns["probability"] * _BINS // 1, _BINS - 1) / _BINS
    both = pd.concat([columns.assign(declared="all"), columns])
    return both.groupby(["declared", "bin"]).agg(
        columns=("valid", "size"), probability=("probability", "mean"), valid=("valid", "mean")
    )


def draw_calibration(table: pd.DataFrame, path: Path) -> None:
    """The share of columns that are valid against their probability, in a band of ten points."""
    figure = Figure(figsize=(5, 4.6), layout="constrained")
    ax = figure.subplots()
    ax.fill_between([0, 1], [-0.1, 0.9], [0.1, 1.1], color="#e1e4e8", label="within 10 points")
    styles = {
        "all": ("all designs", "o-", "#1f6fb2"),
        "roles": ("without candidates=", ".:", "#57606a"),
        "candidates": ("with candidates=", ".:", "#d9822b"),
    }
    for declared in table.index.unique("declared"):
        (label, style, color), own = styles[declared], table.loc[declared]
        ax.plot(own["probability"], own["valid"], style, color=color, label=label)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="P(instrument)", ylabel="share that are valid")
    ax.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=110)
