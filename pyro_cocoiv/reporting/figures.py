"""Figures. Each draws on ``ax`` or on a new figure, and returns the axes."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pyro_cocoiv.data.columns import label
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.effects.findings import Findings
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices

_OURS, _RIVAL, _OTHER = "#1f6fb2", "#d9822b", "#8a8f98"
_MAX_BARS = 25
_MAX_LABEL = 40


def history(losses: pd.DataFrame, ax: Axes | None) -> Axes:
    """Each term of the loss by epoch, averaged over folds, as its excess over its lowest value."""
    ax = _axes(ax)
    terms = losses.drop(columns=["loss", "held_out"], errors="ignore").groupby("epoch").mean()
    for name, values in terms.items():
        ax.plot(values - values.min(), label=name)
    for place, (_, own) in enumerate(
        losses.filter(["held_out"]).dropna().groupby("fold") if "held_out" in losses else ()
    ):
        excess, first = own["held_out"].droplevel("fold") - own["held_out"].min(), not place
        ax.plot(excess, "--", color=_OTHER, label="held out, by fold" if first else None)
        ax.plot(excess.idxmin(), 0, "k^", clip_on=False, label="chosen epoch" if first else None)
    ax.set_yscale("symlog", linthresh=0.1)
    ax.set(xlabel="epoch", ylabel="loss per row above its minimum", title="Training terms")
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
    ax, found = _axes(ax), findings.effect
    rows = [("CoCoIV", found.estimate, found.confidence_set, _OURS)]
    rows += [(listed(r.columns, 3), r.estimate, (r.interval,), _RIVAL) for r in found.rivals]
    ols = findings.comparisons.filter(like="OLS", axis=0)
    rows += [(name, value, ((low, high),), _OTHER) for name, value, low, high in ols.itertuples()]
    ax = _forest(findings, rows, ax, found.conditional_interval or ())
    if found.conditional_interval not in (None, found.interval):
        given = np.clip(np.array(found.conditional_interval), *ax.get_xlim())
        ax.plot(given, [0, 0], color=_OURS, linewidth=7, alpha=0.4, solid_capstyle="butt")
    ax.set_title(f"Effect: {found.verdict.replace('_', ' ')}")
    return ax


def prior_sensitivity(findings: Findings, table: pd.DataFrame, ax: Axes | None) -> Axes:
    """The estimate and its interval under each set of priors. The first is the fit's own."""
    rows = [
        (
            f"{name}: {own['verdict'].replace('_', ' ')}",
            own["estimate"],
            [own[["lower", "upper"]].to_numpy(float)],
            _OTHER if place else _OURS,
        )
        for place, (name, own) in enumerate(table.iterrows())
    ]
    ax = _forest(findings, rows, _axes(ax), findings.comparisons["estimate"].tail(1))
    ax.set_title("Effect under other priors")
    return ax


def _forest(findings: Findings, rows: Sequence[Any], ax: Axes, in_view: Iterable[float]) -> Axes:
    """A line for each (name, estimate, pieces, colour), with an arrow at each infinite end."""
    numbers = np.array(
        [n for _, value, pieces, _ in rows for n in (value, *np.ravel(pieces))], float
    )
    numbers = np.append(numbers, list(in_view))
    finite = numbers[np.isfinite(numbers)]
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
    schema = findings.question.schema
    ax.set_xlabel(f"effect of {schema.treatment.name} on {schema.outcome.name}", parse_math=False)
    return ax


def response(findings: Findings, ax: Axes | None) -> Axes:
    """The response curve and its band, over the central 98% of the treatment."""
    band, schema = findings.response, findings.question.schema
    if band is None:
        raise findings.effect.missing()
    ax = _axes(ax)
    treatment = schema.treatment
    if treatment.kind == "binary":
        margins = np.abs(band[["lower", "upper"]].to_numpy().T - band["estimate"].to_numpy())
        ax.errorbar([0, 1], band["estimate"], margins, fmt="o", color=_OURS)
        labels = list(treatment.arms or map(label, treatment.levels))
        ax.set_xticks([0, 1], labels, parse_math=False)
        ax.set_xlim(-0.5, 1.5)
    else:
        ax.plot(band["estimate"], color=_OURS)
        ax.fill_between(band.index, band["lower"], band["upper"], color=_OURS, alpha=0.2, lw=0)
    ax.set_xlabel(str(treatment.name), parse_math=False)
    ax.set_ylabel(f"mean {schema.outcome.name}", parse_math=False)
    bounded = np.isfinite(band).all(axis=None)
    ax.set_title("Response, with a 95% band" if bounded else "Response (the band is unbounded)")
    return ax


def latents(points: Array, component: Indices, title: str, ax: Axes | None) -> Axes:
    """Points (rows, 2) on a latent's main axes, coloured by component."""
    ax = _axes(ax)
    for number in np.unique(component):
        first, second = points[component == number].T
        ax.scatter(first, second, s=8, alpha=0.6, lw=0, label=str(number))
    ax.set(xlabel="first principal axis", ylabel="second principal axis")
    ax.set_title(title)
    ax.legend(
        title="component", frameon=False, loc="upper left", bbox_to_anchor=(1, 1), markerscale=2
    )
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _bars(findings: Findings, values: pd.Series, ax: Axes) -> Axes:
    shown = values.sort_values(ascending=False, kind="stable").head(_MAX_BARS)
    instruments = set(findings.effect.instruments)
    colors = [_OURS if name in instruments else _OTHER for name in shown.index]
    ax.barh(range(len(shown)), shown, color=colors)
    _name_rows(ax, shown.index)
    if len(shown) < len(values):
        ax.set_ylabel(f"the top {len(shown)} of {len(values)} columns")
        ax.tick_params(axis="y", labelsize="x-small")
    return ax


def _name_rows(ax: Axes, names: Iterable[Hashable]) -> None:
    labels = [
        text if len(text) <= _MAX_LABEL else text[:_MAX_LABEL] + "…" for text in map(str, names)
    ]
    # Matplotlib would read a name with dollar signs as mathematics.
    ax.set_yticks(range(len(labels)), labels, parse_math=False)
    ax.set_ylim(len(labels) - 0.4, -0.6)
