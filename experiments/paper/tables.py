"""Each table of the paper: the published figure, ours and the default method's, side by side."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from experiments.paper.methods import DEFAULT
from experiments.paper.plan import Cell
from experiments.runner import write_table

_PUBLISHED = Path(__file__).with_name("published.csv")
_KEYS = ["data", "method", "measure"]


def published() -> pd.DataFrame:
    """The paper's means and standard deviations, by data, method and measure."""
    printed = pd.read_csv(_PUBLISHED, dtype=str).melt(_KEYS[:2], var_name="measure").dropna()
    pattern = r"(?P<published>\S+)(?: \((?P<published_sd>.+)\))?"
    return printed.set_index(_KEYS)["value"].str.extract(pattern).astype(float)


def summarized(runs: pd.DataFrame, cells: Sequence[Cell], measures: Sequence[str]) -> pd.DataFrame:
    """The mean, standard deviation and count over seeds. A run with no answer is not counted."""
    long = runs.reindex(columns=[*_KEYS[:2], *measures]).melt(_KEYS[:2], var_name="measure")
    table = long.groupby(_KEYS)["value"].agg(ours="mean", ours_sd="std", seeds="count")
    index = [(*cell, measure) for cell in cells for measure in measures]
    return table.reindex(pd.MultiIndex.from_tuples(index, names=_KEYS))


def side_by_side(
    runs: pd.DataFrame, cells: Sequence[Cell], measures: Sequence[str]
) -> pd.DataFrame:
    """One row for each data set, method and measure. Data that was not run keeps its row."""
    ours = summarized(runs, cells, measures)
    default = ours.xs(DEFAULT, level="method").set_axis(
        ["default", "default_sd", "default_seeds"], axis="columns"
    )
    ours = ours.drop(DEFAULT, level="method")
    table = published().reindex(ours.index).join(ours).reset_index()
    table = table.join(default, on=["data", "measure"])
    by_data = runs.reindex(columns=["data", "origin", "verdict"]).groupby("data")
    table["default_verdict"] = table["data"].map(by_data["verdict"].agg(_tally))
    table["origin"] = table["data"].map(by_data["origin"].first()).fillna("not run")
    return table.set_index(_KEYS)


def update_default(table: pd.DataFrame, folder: Path, name: str) -> None:
    """Put the default method's columns, or its rows, into the table that is already there."""
    old = pd.read_csv(folder / f"{name}.csv", index_col=list(table.index.names))
    own = table.filter(regex="^default")
    if own.columns.empty:
        old.loc[table.index] = table
    else:
        old[own.columns] = own
    write_table(old, folder, name)


def _tally(verdicts: pd.Series) -> str:
    return "; ".join(f"{name} {count}" for name, count in verdicts.value_counts().items())
