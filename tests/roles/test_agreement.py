"""The sum over the grid and the draws, against a sum over every member's role."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from pyro_cocoiv.roles import agreement
from pyro_cocoiv.roles.agreement import Agreement, Members, SamplingErrors
from pyro_cocoiv.roles.grid import Grid

GRID = Grid(256)
U = np.arcsinh(GRID.bias)
ESTIMATES, ERRORS = np.array([0.0, 0.15, 0.45, -0.9]), np.array([0.15, 0.2, 0.15, 0.2])
ODDS, ELIGIBLE, CONCORD = np.array([[1, 2, 0.5, 1], [1, 0.7, 1, 0.9], [1, 2, 1, 1.0]])
ALONE, FINEST = 0.3, 0.4
SPREADS = (0.4, 0.8, 1.6)


def build(correlation, confirms=False):
    statistics = (U - ESTIMATES[:, None]) / ERRORS[:, None]
    fits = stats.norm.pdf(statistics) / ERRORS[:, None]
    members = Members(fits / (fits @ GRID.prior)[:, None], ODDS, ELIGIBLE, CONCORD)
    noise = SamplingErrors(statistics, ERRORS, np.linalg.cholesky(correlation))
    return Agreement(GRID, members, ALONE, FINEST, confirms, noise), fits @ GRID.prior


def by_enumeration(correlation, unrelated, plurality):
    """The mass (cells) of each set of instruments, from normal densities in u."""
    own = stats.norm.pdf(U, ESTIMATES[:, None], ERRORS[:, None]) / unrelated[:, None]
    mass = {(j,): ALONE * ODDS[j] / ODDS.sum() * own[j] * GRID.prior for j in range(4)}
    shares = agreement._VALID_SHARES, agreement._NEAR_SHARES, agreement._SHIFTS, SPREADS
    cases, anchors = list(product(*shares)), np.triu(np.outer(*[ODDS * ELIGIBLE] * 2), 1)
    for roles in map(np.array, product("vnu", repeat=4)):
        valid, near, seen = roles == "v", roles == "n", roles != "u"
        if valid.sum() < 2 or (plurality and near.sum() >= valid.sum()):
            continue
        for share, rest, shift, spread in cases:
            close = (1 - share) * rest
            each = [share * ELIGIBLE, close * ELIGIBLE, 1 - (share + close) * ELIGIBLE]
            chances = np.select([valid, near, ~seen], each)
            pairs = anchors / np.outer(chances, chances) * np.outer(valid, valid)
            prior = (1 - ALONE) / len(cases) * chances.prod() * pairs.sum() / anchors.sum()
            covariance = correlation * np.outer(ERRORS, ERRORS) + np.diag(near * spread**2)
            errors = (ESTIMATES - near * shift * spread - U[:, None])[:, seen]
            block = covariance[np.ix_(seen, seen)]
            density = np.exp(-0.5 * np.sum(errors @ np.linalg.inv(block) * errors, axis=1))
            density *= CONCORD[valid].prod() / np.sqrt(np.linalg.det(2 * np.pi * block))
            key = tuple(np.flatnonzero(valid))
            mass[key] = mass.get(key, 0) + prior * density / unrelated[seen].prod() * GRID.prior
    return mass


def test_the_mass_is_the_sum_over_every_role():
    found, unrelated = build(np.eye(4))
    expected = sum(by_enumeration(np.eye(4), unrelated, plurality=False).values())
    # A wide normal wraps around the grid, which the sum here does not.
    np.testing.assert_allclose(np.exp(found.log_mass), expected, atol=0.03 * expected.max())


@pytest.mark.parametrize("tie", [0.0, -0.55, 0.8])
def test_weighted_draws_have_the_posterior_under_correlated_errors(tie):
    correlation = tie ** np.abs(np.subtract.outer(*[np.arange(4)] * 2))
    (found, unrelated), rng = build(correlation), np.random.default_rng(0)
    mass = by_enumeration(correlation, unrelated, plurality=True)
    total = sum(mass.values()).sum()
    expected = [sum(own.sum() for key, own in mass.items() if j in key) / total for j in range(4)]
    cells = rng.choice(GRID.cells, 60_000, p=special.softmax(found.log_mass))
    valid, log_weights = found.sample(cells, rng)
    weights = special.softmax(log_weights)
    np.testing.assert_allclose(valid @ weights, expected, atol=0.015)
    assert U[cells] @ weights == pytest.approx(sum(mass.values()) @ U / total, abs=0.01)


@pytest.mark.parametrize(("error", "is_evidence"), [(0.03, True), (0.4, False)])
def test_only_close_agreement_is_evidence_once_a_cluster_can_explain_it(error, is_evidence):
    fits = stats.norm.pdf(U, 1.5 + error * np.array([[-0.5], [0], [0.2], [0.6]]), error)
    members = Members(fits / (fits @ GRID.prior)[:, None], *np.ones((3, 4)))
    plain, wary = (
        np.exp(Agreement(GRID, members, 0.0, 0.25, confirms).log_mass).sum()
        for confirms in (False, True)
    )
    assert plain > 20
    assert (wary > 20) == is_evidence
