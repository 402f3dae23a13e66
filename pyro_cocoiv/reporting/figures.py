"""Figures. Each draws on ``ax`` or on a new figure, and returns the axes."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy import stats

from pyro_cocoiv.data.columns import Column, label
from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.findings import Findings
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.support.numerals import number, percent

OURS, _RIVAL, OTHER = "#1f6fb2", "#d9822b", "#8a8f98"
_MAX_BARS = 25
_MAX_LABEL = 40


def history(losses: pd.DataFrame, ax: Axes | None) -> Axes:
    """Each term of the loss by epoch, averaged over folds, as its excess over its lowest value."""
    ax = _axes(ax)
    terms = losses.drop(columns=["loss", "held_out"], errors="ignore").groupby("epoch").mean()
    for name, values in terms.items():
        ax.plot(values - values.min(), label=name)
    for place, (_, fold) in enumerate(
        losses.filter(["held_out"]).dropna().groupby("fold") if "held_out" in losses else ()
    ):
        excess, first = fold["held_out"].droplevel("fold") - fold["held_out"].min(), not place
        ax.plot(excess, "--", color=OTHER, label="held out, by fold" if first else None)
        ax.plot(excess.idxmin(), 0, "k^", clip_on=False, label="chosen epoch" if first else None)
    ax.set_yscale("symlog", linthresh=0.1)
    ax.set(
        xlabel="epoch", ylabel="loss per row above its minimum", title="Parts of the training loss"
    )
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def roles(findings: Findings, ax: Axes | None) -> Axes:
    """Each column's probability of being an instrument."""
    if findings.effect.verdict == "unchecked":
        raise InputError("The paper's method infers no roles.")
    ax = _bars(findings, findings.roles["instrument_probability"], _axes(ax))
    ax.set(xlim=(0, 1), xlabel="P(instrument)", title="Roles")
    return ax


def influence(findings: Findings, values: pd.Series, ax: Axes | None) -> Axes:
    """How much Z moves with each column."""
    ax = _bars(findings, values, _axes(ax))
    ax.set(xlabel="mean |∂z/∂d|", title="Influence on Z")
    return ax


def effect(findings: Findings, ax: Axes | None) -> Axes:
    """The estimate and its interval, beside its rivals and OLS. The conditional one is thick."""
    ax, answer = _axes(ax), findings.effect
    rows = [("CoCoIV", answer.estimate, answer.confidence_set, OURS)]
    rows += [(listed(r.columns, 3), r.estimate, (r.interval,), _RIVAL) for r in answer.rivals]
    ols = findings.comparisons.filter(like="OLS", axis=0)
    rows += [(name, value, ((low, high),), OTHER) for name, value, low, high in ols.itertuples()]
    ax = forest(findings, rows, ax, answer.conditional_interval or ())
    if answer.conditional_interval not in (None, answer.interval):
        given = np.clip(np.array(answer.conditional_interval), *ax.get_xlim())
        ax.plot(given, [0, 0], color=OURS, linewidth=7, alpha=0.4, solid_capstyle="butt")
    ax.set_title(f"Effect: {answer.verdict.replace('_', ' ')}")
    return ax


def prior_sensitivity(findings: Findings, table: pd.DataFrame, ax: Axes | None) -> Axes:
    """The estimate and its interval under each set of priors. The first is the fit's own."""
    rows = [
        (
            f"{name}: {row['verdict'].replace('_', ' ')}",
            row["estimate"],
            [row[["lower", "upper"]].to_numpy(float)],
            OTHER if place else OURS,
        )
        for place, (name, row) in enumerate(table.iterrows())
    ]
    ax = forest(findings, rows, _axes(ax), findings.comparisons["estimate"].tail(1))
    ax.set_title("Effect under other priors")
    return ax


def forest(findings: Findings, rows: Sequence[Any], ax: Axes, in_view: Iterable[float]) -> Axes:
    """A line for each (name, estimate, pieces, colour), with an arrow at each infinite end."""
    numbers = np.array(
        [n for _, value, pieces, _ in rows for n in (value, *np.ravel(pieces))], float
    )
    numbers = np.append(numbers, list(in_view))
    finite = numbers[np.isfinite(numbers)] if np.isfinite(numbers).any() else np.zeros(1)
    margin = 0.15 * (np.ptp(finite) or 1.0)
    limits = finite.min() - margin, finite.max() + margin
    for place, (_, value, pieces, color) in enumerate(rows):
        for piece in pieces:
            ax.plot(np.clip(piece, *limits), [place, place], color=color, linewidth=2)
            for end, limit, arrow in zip(piece, limits, "<>", strict=True):
                if np.isinf(end):
                    ax.plot(limit, place, arrow, color=color, clip_on=False)
        if value is not None:
            ax.plot(value, place, "o", color=color)
    _name_rows(ax, (row[0] for row in rows))
    ax.set_xlim(limits)
    _name_effect(ax.xaxis, findings.question.schema)
    return ax


def groups(findings: Findings, table: pd.DataFrame, ax: Axes | None) -> Axes:
    """The effect and its interval in each group."""
    rows = [
        (name, row["estimate"], [(row["lower"], row["upper"])], OURS)
        for name, row in table.iterrows()
    ]
    ax = forest(findings, rows, _axes(ax), ())
    ax.set_title(
        f"Effect by {short(table.index.name)}{_doubt(findings.effect.verdict)}", parse_math=False
    )
    return ax


def conditional(band: pd.DataFrame, schema: Schema, level: float, ax: Axes | None) -> Axes:
    """The effect along one covariate, with its band."""
    ax, name = _axes(ax), band.index.name
    if schema.covariates[schema.names.index(name)].kind == "continuous":
        _band(ax, band)
    else:
        _points(ax, band, map(label, band.index))
    ax.set_xlabel(str(name), parse_math=False)
    _name_effect(ax.yaxis, schema)
    ax.set_title(f"Effect, with a {percent(level)} band{_doubt(band['verdict'].iloc[0])}")
    return ax


def density(findings: Findings, draws: Array, ax: Axes | None) -> Axes:
    """The density of the effect's draws, over all but their far tails."""
    ax, (low, first, third, high) = _axes(ax), np.quantile(draws, [0.002, 0.25, 0.75, 0.998])
    reach = 4 * (third - first)
    grid = np.linspace(
        max(1.2 * low - 0.2 * first, first - reach),
        min(1.2 * high - 0.2 * third, third + reach),
        200,
    )
    # From the quartiles, since a few wild draws would smooth away the peak.
    values = stats.norm.pdf(grid[:, None], draws, max(0.2 * (third - first), 1e-300)).mean(axis=1)
    ax.fill_between(grid, values, color=OURS, alpha=0.3, lw=0)
    ax.plot(grid, values, color=OURS)
    ax.set(
        yticks=[], ylim=(0, None), title=f"Density of the effect{_doubt(findings.effect.verdict)}"
    )
    _name_effect(ax.xaxis, findings.question.schema)
    return ax


def response(findings: Findings, ax: Axes | None) -> Axes:
    """The response curve and its band, over the central 98% of the treatment."""
    band, schema = findings.response, findings.question.schema
    if band is None:
        raise findings.effect.missing()
    _curve(ax := _axes(ax), band, schema.treatment)
    return _name_response(ax, band, findings)


def response_by(findings: Findings, bands: pd.DataFrame, ax: Axes | None) -> Axes:
    """The response in each group of a covariate, from ``bands`` on a (group, treatment) index."""
    ax, groups = _axes(ax), bands.index.get_level_values(0).unique()
    for place, group in enumerate(groups):
        band = bands[bands.index.get_level_values(0) == group].droplevel(0)
        shift = 0.3 * (place + 0.5) / len(groups) - 0.15
        _curve(ax, band, findings.question.schema.treatment, f"C{place}", shift)
    keys = [Line2D([], [], color=f"C{place}") for place in range(len(groups))]
    legend = ax.legend(keys, map(short, groups), title=short(groups.name), frameon=False)
    for text in (*legend.get_texts(), legend.get_title()):
        text.set_parse_math(False)
    return _name_response(ax, bands, findings)


def _curve(
    ax: Axes, band: pd.DataFrame, treatment: Column, color: str = OURS, shift: float = 0.0
) -> None:
    if treatment.kind == "binary":
        _points(ax, band, treatment.contrast, color, shift)
    else:
        _band(ax, band, color)


def _name_response(ax: Axes, band: pd.DataFrame, findings: Findings) -> Axes:
    schema = findings.question.schema
    ax.set_xlabel(str(schema.treatment.name), parse_math=False)
    ax.set_ylabel(f"mean {schema.outcome.name}", parse_math=False)
    bounded, level = np.isfinite(band).all(axis=None), percent(findings.effect.level)
    ax.set_title(
        f"Response, with a {level} band" if bounded else "Response (the band is unbounded)"
    )
    return ax


def latents(points: Array, component: Indices, title: str, ax: Axes | None) -> Axes:
    """Points (rows, 2) on a latent's main axes, coloured by component."""
    ax = _axes(ax)
    for code in np.unique(component):
        first, second = points[component == code].T
        ax.scatter(first, second, s=8, alpha=0.6, lw=0, label=str(code))
    ax.set(xlabel="first principal axis", ylabel="second principal axis")
    ax.set_title(title)
    ax.legend(
        title="component", frameon=False, loc="upper left", bbox_to_anchor=(1, 1), markerscale=2
    )
    return ax


def _points(
    ax: Axes, band: pd.DataFrame, labels: Iterable[str], color: str = OURS, shift: float = 0.0
) -> None:
    margins = np.abs(band[["lower", "upper"]].to_numpy().T - band["estimate"].to_numpy())
    ax.errorbar(np.arange(len(band)) + shift, band["estimate"], margins, fmt="o", color=color)
    ax.set_xticks(range(len(band)), list(map(short, labels)), parse_math=False)
    ax.set_xlim(-0.5, len(band) - 0.5)
    _plain_ticks(ax.yaxis)


def _band(ax: Axes, band: pd.DataFrame, color: str = OURS) -> None:
    ax.plot(band["estimate"], color=color)
    ax.fill_between(band.index, band["lower"], band["upper"], color=color, alpha=0.2, lw=0)
    _plain_ticks(ax.xaxis)
    _plain_ticks(ax.yaxis)


def _name_effect(axis: Any, schema: Schema) -> None:
    axis.set_label_text(
        f"effect of {schema.treatment.name} on {schema.outcome.name}", parse_math=False
    )
    _plain_ticks(axis)


def _plain_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda value, _: number(round(value, 12), 10))


def _doubt(verdict: str) -> str:
    return "" if verdict == "identified" else f" ({verdict})"


def short(name: Hashable, limit: int = _MAX_LABEL) -> str:
    """A name that leaves room for the plot."""
    return text if len(text := str(name)) <= limit else text[:limit] + "…"


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _bars(findings: Findings, values: pd.Series, ax: Axes) -> Axes:
    shown = values.sort_values(ascending=False, kind="stable").head(_MAX_BARS)
    instruments = set(findings.effect.instruments)
    colors = [OURS if name in instruments else OTHER for name in shown.index]
    ax.barh(range(len(shown)), shown, color=colors)
    _name_rows(ax, shown.index)
    if len(shown) < len(values):
        ax.set_ylabel(f"the top {len(shown)} of {len(values)} columns")
        ax.tick_params(axis="y", labelsize="x-small")
    return ax


def _name_rows(ax: Axes, names: Iterable[Hashable]) -> None:
    labels = list(map(short, names))
    # Matplotlib would read a name with dollar signs as mathematics.
    ax.set_yticks(range(len(labels)), labels, parse_math=False)
    ax.set_ylim(len(labels) - 0.4, -0.6)
