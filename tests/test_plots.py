import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from pyro_cocoiv import datasets, plots


def drawn(plot, fit):
    figure = Figure()
    ax = plot(fit, figure.subplots())
    figure.savefig(io.BytesIO())
    return ax


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_bars_show_the_values(strong_fit):
    tables = {
        plots.roles: strong_fit.roles["instrument_probability"],
        plots.influence: strong_fit.influence(),
    }
    for plot, values in tables.items():
        ax = drawn(plot, strong_fit)
        shown = dict(zip(labels(ax), (bar.get_width() for bar in ax.patches), strict=True))
        assert shown == pytest.approx(values.to_dict())


def test_history_latents_and_response(strong_fit):
    assert len(drawn(plots.history, strong_fit).lines) == 7 + 2 * 3
    points = sum(len(dots.get_offsets()) for dots in drawn(plots.latents, strong_fit).collections)
    assert points == (strong_fit.networks.fold == 0).sum()
    x, y = drawn(plots.response, strong_fit).lines[0].get_data()
    assert np.polyfit(x, y, 1)[0] == pytest.approx(strong_fit.effect().estimate, abs=0.02)


def test_the_effect_plot_shows_rivals_and_ols(quick):
    fit = quick().fit(datasets.rivals(1000, seed=240).frame, "x", "y")
    ax = drawn(plots.effect, fit)
    dots = [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "o"]
    assert dots[:2] == [fit.effect().estimate, fit.effect().rivals[0].estimate]
    assert labels(ax)[-2:] == ["OLS, plain", "OLS, adjusted"]


def test_names_are_never_read_as_mathematics(quick, mixed_table):
    names = {"x": r"$\bad{$", "y": "$y_$", "offer": r"$x^\nope$"}
    fit = quick().fit(mixed_table.rename(columns=names), names["x"], names["y"])
    assert labels(drawn(plots.roles, fit))[0] == names["offer"]
    assert names["x"] in drawn(plots.effect, fit).get_xlabel()
    assert drawn(plots.response, fit).get_xlabel() == names["x"]
