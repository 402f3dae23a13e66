"""The role posterior against brute force, and against data drawn from its own prior."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

from pyro_cocoiv import Priors, datasets
from pyro_cocoiv.data.preparation import prepare
from pyro_cocoiv.roles import search
from pyro_cocoiv.roles.blocks import find_dependence
from pyro_cocoiv.roles.evidence import Evidence
from pyro_cocoiv.roles.posterior import RoleModel, RolePosterior
from pyro_cocoiv.roles.reduced_form import reduced_form
from pyro_cocoiv.roles.relevance import first_stage_signal
from pyro_cocoiv.roles.selection import select_terms


def model_of(frame, **declared):
    study = prepare(frame, "x", "y", **declared)
    dependence = find_dependence(study)
    return RoleModel(reduced_form(study, select_terms(study, dependence)), dependence, study)


def posterior_of(model):
    return RolePosterior(model, model.question.believed, model.relevance.columns)


def prior_by_split(prior):
    units, table = prior.units, {}
    for size in range(len(units) + 1):
        for chosen in combinations(units, size):
            split = frozenset().union(*chosen)
            weights = np.exp(prior.log_weights + prior.log_odds(split, units))
            table[split] = weights[1:].sum() if prior.unnamed(split) else weights[0]
    return table


def table_with_a_block(rows=1000, product=0.0):
    """Three lone columns, and a block of three."""
    rng = np.random.default_rng(0)
    d, u = rng.normal(size=(rows, 6)), rng.normal(size=rows)
    d[:, 3:] += 0.6 * rng.normal(size=(rows, 1))
    x = d @ [0.4, 0.5, 0.3, 0.5, 0.3, 0.4] + product * d[:, 0] * d[:, 3] + u + rng.normal(size=rows)
    y = x + d @ [0, 0, 0.15, 0.1, 0, 0.2] + u + rng.normal(size=rows)
    return pd.DataFrame(d, columns=list("abcdef")).assign(x=x, y=y)


DECLARATIONS = {
    "default": {},
    "beliefs": {"priors": Priors(instrument={"a": 0.9, "d": 0.2}, no_instrument=0.3)},
    "candidates": {"candidates": list("abdef")},
}


@pytest.mark.parametrize("name", DECLARATIONS)
def test_the_prior_is_normalised_and_says_what_it_was_told(name):
    model = model_of(table_with_a_block(), **DECLARATIONS[name])
    table = prior_by_split(posterior_of(model).prior)
    assert sum(table.values()) == pytest.approx(1)
    nothing = {"default": 0.5, "beliefs": 0.3 * 0.1 * 0.8, "candidates": 0}[name]
    assert table[frozenset()] == pytest.approx(nothing)
    for column, chance in model.question.believed.items():
        assert sum(p for split, p in table.items() if column in split) == pytest.approx(chance)


def test_the_prior_is_normalised_for_any_number_of_sources():
    prior = posterior_of(model_of(datasets.snps(5000, variants=80, slopes=(0.3, 0.4)).frame)).prior
    totals = [prior.log_odds(unit, prior.units) for unit in prior.units]
    assert len(prior.sources) > 70
    # Each source is one column, so the odds of all the splits multiply out.
    chances = np.exp(prior.log_weights) * np.expm1(np.log1p(np.exp(totals)).sum(axis=0))
    assert chances.sum() == pytest.approx(0.5)


@pytest.mark.parametrize("name", DECLARATIONS)
def test_draws_match_a_sum_over_every_split(name):
    model = model_of(table_with_a_block(product=0.4), **DECLARATIONS[name])
    posterior = posterior_of(model)
    table = {split: p for split, p in prior_by_split(posterior.prior).items() if p}
    likelihoods = [
        logsumexp(model.background + sum(own(split) for own in model.evidence)) for split in table
    ]
    weights = softmax(np.log(list(table.values())) + likelihoods)
    expected = weights @ np.array([[j in split for j in range(6)] for split in table])
    draws = posterior.sample(20_000)
    assert any(len(term.columns) == 2 for term in model.form.terms)
    assert ((expected > 0.05) & (expected < 0.95)).any()
    np.testing.assert_allclose(draws.probability, expected, atol=0.006)
    np.testing.assert_allclose(draws.instruments.mean(axis=0), expected, atol=0.012)


@pytest.mark.parametrize("listed", [False, True])
def test_search_finds_what_enumeration_finds(monkeypatch, listed):
    truth = datasets.ciiv(1000, seed=205)
    columns = [*truth.instruments[:5], *truth.controls[:5]]
    model = model_of(truth.frame[["x", "y", *columns]], candidates=columns if listed else None)
    monkeypatch.setattr(search, "_ENUMERATED_UNITS", 1)
    searched = posterior_of(model).sample().probability
    monkeypatch.setattr(search, "_ENUMERATED_UNITS", 10)
    np.testing.assert_allclose(searched, posterior_of(model).sample().probability, atol=0.04)


@pytest.mark.parametrize("instruments", [{0}, {0, 1, 2}, set()])
def test_evidence_equals_a_direct_gaussian_mixture(instruments):
    truth = datasets.proxies(2000, seed=206)
    form = model_of(truth.frame, covariates=truth.controls[:3]).form
    g, p, covariance = form.outcome[:3], form.treatment[:3], form.covariance(np.arange(3))
    valid = np.isin(np.arange(3), list(instruments))

    def evidence(bias):
        return Evidence(form, [0, 1, 2], np.ones(3), np.array([bias]), Priors(), False, 0.2)

    direct, own_bias = evidence(0.0).direct, evidence(0.0)._own_bias
    bias, shape = own_bias(valid), p * ~valid
    mixing = np.hstack([np.eye(3), np.diag(np.where(valid, bias, own_bias(~valid)))])
    densities = [
        np.log(weight * share)
        + stats.multivariate_normal.logpdf(
            g + bias * p,
            cov=mixing @ covariance @ mixing.T
            + np.diag(generic * ~valid)
            + spread**2 * np.outer(shape, shape),
        )
        for generic, weight in zip(direct.variances, direct.weights, strict=True)
        for spread, share in zip(direct.spreads[0], direct.mixing[0], strict=True)
    ]
    found = evidence(bias)(frozenset(instruments)).item() - 1.5 * np.log(2 * np.pi)
    assert found == pytest.approx(logsumexp(densities), abs=1e-3)


def test_weak_terms_count_only_when_there_are_many():
    rng = np.random.default_rng(0)
    chances = []
    for others in (rng.normal(size=200), rng.normal(0, 3, 200)):
        chances.append(first_stage_signal(np.append(others, 2.2) ** 2, np.ones(201), 10)[1][-1])
    assert chances[0] < 0.2 < 0.8 < chances[1]


def draw_from_the_prior(model, splits, rng):
    """A split, an effect, and the outcome's coefficients that they lead to."""
    form, shrinkage = model.form, model.relevance.shrinkage
    split = list(splits)[rng.choice(len(splits), p=list(splits.values()))]
    background = np.exp(model.background)
    flat = rng.choice(background.size, p=background.ravel() / background.sum())
    climate, cell = np.unravel_index(flat, background.shape)
    bias = rng.uniform(*model.edges[cell : cell + 2])
    fitted = form.treatment * shrinkage
    noise, doubt = rng.multivariate_normal(np.zeros(len(fitted)), form.classical, 2)
    slopes = fitted + np.sqrt(shrinkage) * doubt
    direct = np.zeros(len(slopes))
    for evidence in model.evidence:
        own, prior = form.within(evidence.columns - split), evidence.direct
        row = climate if evidence.lone else 0
        part = rng.choice(2, p=prior.mixing[row])
        ratio = rng.normal(prior.means[row, part], prior.spreads[row, part])
        generic = np.sqrt(rng.choice(prior.variances[:, 0], p=prior.weights))
        direct[own] = ratio * slopes[own] + generic * rng.normal(size=len(own))
    strength = np.mean([form.strength(frozenset([j])) for j in split] or [np.inf])
    violation = model.question.priors.violation * np.sqrt((1 + bias**2) / strength) * rng.normal()
    return split, form.effect(bias + violation), direct - bias * slopes + noise


@pytest.mark.slow
def test_simulation_based_calibration():
    """The truth ranks uniformly among the posterior's draws, and probabilities are frequencies."""
    model, rng = model_of(table_with_a_block()), np.random.default_rng(1)
    splits = prior_by_split(posterior_of(model).prior)
    ranks, forecasts, outcomes = [], [], []
    for seed in range(400):
        split, effect, outcome = draw_from_the_prior(model, splits, rng)
        fresh = RoleModel(replace(model.form, outcome=outcome), model.dependence, model.question)
        draws = posterior_of(fresh).sample(200, seed)
        ranks.append((np.sum(draws.effect < effect) + rng.random()) / 201)
        forecasts += [*draws.probability, np.mean(draws.sources == 0)]
        outcomes += [*(j in split for j in range(6)), not split]
    assert stats.kstest(ranks, "uniform").pvalue > 0.01
    assert np.mean(np.abs(np.subtract(ranks, 0.5)) < 0.475) == pytest.approx(0.95, abs=0.03)
    # One draw's forecasts come true or fail together, so the errors are clustered by draw.
    bins, draw = np.digitize(forecasts, [0.1, 0.3, 0.6, 0.9]), np.arange(len(forecasts)) // 7
    misses = pd.Series(np.subtract(outcomes, forecasts)).groupby([bins, draw]).sum().unstack()
    assert len(misses) == 5
    np.testing.assert_array_less(misses.sum(axis=1).abs(), 3 * np.sqrt((misses**2).sum(axis=1)))
