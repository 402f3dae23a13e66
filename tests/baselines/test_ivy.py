import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from pyro_cocoiv import InputError
from pyro_cocoiv.baselines import Ivy
from pyro_cocoiv.baselines.ivy import accuracies
from pyro_cocoiv.baselines.robust_pca import robust_pca

ROWS = 40_000
RIGHT = np.linspace(0.65, 0.85, 10)


@pytest.fixture(scope="module")
def views():
    """Ten independent views of z, every third one coded backwards, and P(z = 1 | views)."""
    rng = np.random.default_rng(420)
    z, coding = rng.choice([-1, 1], ROWS), np.where(np.arange(10) % 3, 1, -1)
    votes = z[:, None] * np.where(rng.random((ROWS, 10)) < RIGHT, 1, -1)
    frame = pd.DataFrame(votes * coding).add_prefix("w")
    frame = frame.assign(x=z + rng.normal(size=ROWS) > 0, y=rng.normal(size=ROWS))
    return frame, expit(votes @ logit(RIGHT))


def posterior(frame, **settings):
    return Ivy(**settings).fit(frame, "x", "y").instruments(frame)["z0"]


@pytest.mark.parametrize("screen", [True, False])
def test_the_instrument_is_the_exact_posterior(views, screen):
    frame, exact = views
    assert np.abs(posterior(frame, screen=screen) - exact).mean() < 0.005


def test_noisy_copies_of_a_view_are_not_counted_again(views):
    frame, exact = views
    flips = np.where(np.random.default_rng(421).random((2, ROWS)) < 0.95, 1, -1)
    frame = frame.assign(copy=frame["w0"] * flips[0], another=frame["w0"] * flips[1])
    assert np.abs(posterior(frame) - exact).mean() < 0.01
    assert np.abs(posterior(frame, screen=False) - exact).mean() > 0.03


def test_accuracies_solve_exact_moments_and_ignore_dependent_pairs():
    truth = np.array([0.8, -0.6, 0.5, 0.4, -0.3])
    correlation, dependent = np.outer(truth, truth), np.zeros((5, 5), dtype=bool)
    np.fill_diagonal(correlation, 1.0)
    correlation[[2, 3], [3, 2]], dependent[[2, 3], [3, 2]] = 0.7, True
    found = accuracies(correlation, dependent)
    np.testing.assert_allclose(found * np.sign(found[0]), truth, atol=1e-3)


def test_robust_pca_recovers_a_planted_split():
    factor, sparse = np.random.default_rng(422).uniform(0.5, 1, 30), 3 * np.eye(30)
    sparse[[0, 9], [9, 0]] = 1.5
    found = robust_pca(sparse - np.outer(factor, factor))
    np.testing.assert_allclose(found, [-np.outer(factor, factor), sparse], atol=1e-3)


def test_too_few_or_too_many_candidates_are_refused(views):
    with pytest.raises(InputError, match="at least 3 candidates, not 2"):
        Ivy().fit(views[0], "x", "y", covariates=["w0", "w1"])
    wide = pd.DataFrame(np.random.default_rng(423).normal(size=(1100, 502)))
    with pytest.raises(InputError, match="at most 500 candidates, and there are 501"):
        Ivy().fit(wide.assign(x=wide.index % 2), "x", 0)
