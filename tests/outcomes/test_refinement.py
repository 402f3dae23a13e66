"""The nodes for the hidden cause, where the outcome all but reveals it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats

from experiments.outcomes.designs import FAMILIES, simulate
from pyro_cocoiv import load, outcomes
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.outcomes.inference import refinement
from pyro_cocoiv.outcomes.special import NODES
from pyro_cocoiv.outcomes.tracing import in_double, traced

EFFECT = 0.5


@pytest.fixture(scope="module")
def sharp():
    """A censored outcome whose noise is small beside its hidden cause."""
    z, w, hidden, noise = np.random.default_rng(200).normal(size=(4, 2000))
    x = np.where(z + w / 2 + hidden > 0, 1.0, 0.0)
    y = (EFFECT * x + w / 2 + hidden + 0.15 * noise).clip(min=0)
    return pd.DataFrame({"x": x, "y": y, "z": z, "w": w})


@pytest.fixture(scope="module")
def fit(quick, sharp):
    return quick(outcome_model=outcomes.Censored(lower=0)).fit(sharp, "x", "y", instruments="z")


def test_the_effect_is_found_where_the_outcome_reveals_the_hidden_cause(fit):
    posterior = fit.outcome_posterior
    assert not posterior.failure
    assert abs(np.median(posterior.effect()) - EFFECT) < 2 * posterior.effect().std() < 0.1


def test_the_likelihood_is_that_of_a_dense_integral(fit):
    posterior = fit.outcome_posterior
    model, rows = posterior.model, replace(posterior.rows, reported=False)
    draw = {name: values[0] for name, values in posterior.samples.items()}
    with in_double(0):
        bound = traced(model, rows, draw).nodes["treatment"]["fn"].index.numpy()
        response, confounding = (
            traced(part, rows, draw).nodes["_RETURN"]["value"]
            for part in (model.response, model.confounding)
        )
        side, y = 2 * rows.treatment.numpy() - 1, rows.outcome.numpy()
        past = np.linspace(0, 12, 1201)[:, None]
        hidden = side * past - bound
        index = (response(rows.treatment) + confounding(torch.tensor(hidden))).numpy()
    given = stats.norm(index, float(draw["noise"]))
    joint = stats.norm.pdf(hidden) * np.where(y > 1e-9, given.pdf(y), given.cdf(0))
    dense = np.log(integrate.simpson(joint, x=past[:, 0], axis=0) / stats.norm.cdf(side * bound))
    np.testing.assert_allclose(posterior.thinned(1).log_likelihood()[0], dense, atol=0.05)


def test_a_loaded_fit_has_the_same_nodes(fit, sharp, tmp_path):
    fit.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit", frame=sharp)
    fresh, again = fit.outcome_posterior, loaded.outcome_posterior
    assert again.rows.nodes == fresh.rows.nodes > NODES
    assert loaded.summary() == fit.summary()
    np.testing.assert_array_equal(again.thinned(5).predict(), fresh.thinned(5).predict())


def test_with_too_few_nodes_the_fit_says_so_and_falls_back(modelled, sharp, monkeypatch):
    monkeypatch.setattr(refinement, "_MOST_CELLS", NODES * len(sharp))
    effect = effect_of(modelled(sharp, outcomes.Censored(lower=0)))
    assert "The posterior does not hold" in effect.reason
    assert effect.interval[0] < EFFECT < effect.interval[1]


def test_an_ordinary_table_keeps_the_fewest_nodes(modelled):
    frame = simulate("censored", "binary", 200).frame
    assert modelled(frame, FAMILIES["censored"]).posterior.rows.nodes == NODES
