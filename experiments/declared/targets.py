"""What the estimator is meant to achieve, as comparisons of the study's tables with limits."""

from collections.abc import Iterator, Mapping

import pandas as pd

from experiments.runner import Record

# Linear controls and a linear first stage are right, and nothing is gained by curves.
_TEXTBOOK_IS_RIGHT = [
    "plain",
    "middling_f",
    "heavy_rows",
    "giant_cluster",
    "time_series",
    "time_series/panel",
    "two_treatments: x",
    "two_treatments: x2",
    "floored_dose",
    "missing_control",
    "missing_instrument",
    "convex_controls",
    "clusters/20",
    "clusters/100",
    "two_way",
    "small",
    "cut_off",
    "judges",
    "collapsed",
]
_CURVES_HELP = ["ridge", "three_way_controls"]


def target_table(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """For each target that the parts in ``tables`` measure: its worst value, and what misses it."""
    rows = [row for part, table in tables.items() for row in _targets(part, table) if row]
    return pd.DataFrame(rows, columns=["target", "limit", "worst", "missed_by"]).set_index("target")


def _targets(part: str, table: pd.DataFrame) -> Iterator[Record]:
    def bound(name: str, values: pd.Series, limit: float, at_least: bool = False) -> Record:
        if values.empty:
            return {}
        met = values >= limit if at_least else values <= limit
        return {
            "target": f"{part}: {name}",
            "limit": f"{'>=' if at_least else '<='} {limit}",
            "worst": values.min() if at_least else values.max(),
            "missed_by": "; ".join(values.index[~met]),
        }

    if part == "designs":
        yield bound("coverage", table["covered"], 0.9, at_least=True)
        yield bound("coverage at a middling F", table["covered"].filter(["middling_f"]), 0.93, True)
        yield bound("idle judges identified", table["identified"].filter(["idle_judges"]), 0.05)
    if part in ("designs", "fits"):
        right = table.filter(_TEXTBOOK_IS_RIGHT, axis=0)
        # Two unbounded sets have no ratio.
        yield bound("length where the textbook is right", right["length_ratio"].dropna(), 1.1)
        yield bound("worst error where the textbook is right", right["worst_error_ratio"], 1.5)
        yield bound("length where curves help", table["length_ratio"].filter(_CURVES_HELP), 0.6)
    if part == "real":
        flags = table.reindex(columns=["refused", "bounded", "linear_bounded", "gap"]).astype(float)
        far = ~(flags["gap"].abs() <= 1)
        share = bound("share over a standard error away", pd.Series({"all": far.mean()}), 0.1)
        yield share | ({"missed_by": "; ".join(table.index[far])} if share["missed_by"] else {})
        lost = (flags["linear_bounded"] > flags["bounded"]).astype(float)
        yield bound("unbounded where the textbook is bounded", lost, 0)
        yield bound("refused", flags["refused"], 0)
        gaps = table.filter(regex="^(linearmodels|pyfixest)").max(axis=1).dropna()
        yield bound("relative gap to other libraries", gaps, 1e-6)
    if part == "invariance":
        yield bound("move under another seed", table["by_seed"], 1e-6)
        yield bound("move under another order", table["by_order"], 1e-6)
