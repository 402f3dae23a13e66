"""The role posterior against brute force."""

from itertools import product
from math import comb

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from pyro_cocoiv import datasets
from pyro_cocoiv.data.study import prepare
from pyro_cocoiv.roles import evidence, search
from pyro_cocoiv.roles.blocks import find_dependence
from pyro_cocoiv.roles.posterior import infer_roles
from pyro_cocoiv.roles.reduced_form import first_stage_signal, reduced_form
from pyro_cocoiv.roles.selection import select_terms


def ingredients(frame, **declared):
    study = prepare(frame, "x", "y", **declared)
    dependence = find_dependence(study)
    return study, dependence, select_terms(study, dependence)


def test_the_product_over_groups_equals_a_sum_over_every_split():
    study, dependence, terms = ingredients(datasets.strong(500, seed=204).frame)
    scored = search.Search(reduced_form(study, terms), dependence, frozenset())
    sources = [source for group in scored.groups for source in group.sources]
    log_weights = {}
    for choice in product(*(source.splits() for source in sources)):
        split = frozenset().union(*choice)
        active = [(source, own) for source, own in zip(sources, choice, strict=True) if own]
        prior = (1 - search.NO_INSTRUMENT_PRIOR) / len(sources) / comb(len(sources), len(active))
        log_weights[split] = (
            np.log(prior if active else search.NO_INSTRUMENT_PRIOR)
            + sum(source.log_prior(own) for source, own in active)
            + logsumexp(
                scored._baseline + sum(g.log_likelihood(split) - g.baseline for g in scored.groups)
            )
        )
    total = logsumexp(list(log_weights.values()))
    expected = [
        sum(np.exp(weight - total) for split, weight in log_weights.items() if column in split)
        for column in range(10)
    ]
    roles = infer_roles(study, dependence, terms)
    assert len(sources) > 2
    np.testing.assert_allclose(roles.instrument_probability, expected, atol=1e-6)
    assert roles.no_instrument == pytest.approx(np.exp(log_weights[frozenset()] - total))


def test_search_finds_what_enumeration_finds(monkeypatch):
    truth = datasets.ciiv(1000, seed=205)
    parts = ingredients(truth.frame, covariates=[*truth.instruments[:5], *truth.controls[:5]])
    searched = infer_roles(*parts).instrument_probability
    monkeypatch.setattr(search, "_ENUMERATE_UP_TO", 10**6)
    np.testing.assert_allclose(searched, infer_roles(*parts).instrument_probability, atol=0.03)


@pytest.mark.parametrize("instruments", [{0}, {0, 1, 2}, set()])
def test_evidence_equals_a_direct_gaussian_mixture(instruments):
    truth = datasets.proxies(2000, seed=206)
    study, _, terms = ingredients(truth.frame, covariates=truth.controls[:3])
    form = reduced_form(study, terms[:3])
    g, p, covariance = form.outcome, form.treatment, form.covariance(np.arange(3))
    valid = np.isin(np.arange(3), list(instruments))
    probe = evidence.Evidence(form, [0, 1, 2], np.ones(3), np.zeros(1))
    bias, other = probe._own_bias(valid), probe._own_bias(~valid)
    mixing = np.hstack([np.eye(3), np.diag(np.where(valid, bias, other))])
    shape = p * ~valid
    densities = [
        log_weight
        + np.log(shape_weight)
        + stats.multivariate_normal.logpdf(
            g + bias * p,
            cov=mixing @ covariance @ mixing.T
            + np.diag(generic * ~valid)
            + scale**2 * np.outer(shape, shape),
        )
        for generic, log_weight in zip(probe._variances, probe._log_weights, strict=True)
        for scale, shape_weight in zip(*evidence._SHAPE, strict=True)
    ]
    at_bias = evidence.Evidence(form, [0, 1, 2], np.ones(3), np.array([bias]))(
        frozenset(instruments)
    )
    assert at_bias[0] - 1.5 * np.log(2 * np.pi) == pytest.approx(logsumexp(densities), abs=1e-3)


def test_weak_terms_count_only_when_there_are_many():
    rng = np.random.default_rng(0)
    chances = []
    for others in (rng.normal(size=200), rng.normal(0, 3, 200)):
        chances.append(first_stage_signal(np.append(others, 2.2) ** 2, np.ones(201))[1][-1])
    assert chances[0] < 0.2 < 0.8 < chances[1]
