"""The estimators and tests against other libraries, published answers and simulated rates."""

from itertools import product

import numpy as np
import pytest
from ivmodels.tests import inverse_anderson_rubin_test
from linearmodels.iv import IV2SLS, IVGMMCUE
from scipy import stats

from pyro_cocoiv import datasets
from pyro_cocoiv.estimators.bootstrap import WildBootstrap
from pyro_cocoiv.estimators.diagnostics import Moments, effective_f
from pyro_cocoiv.estimators.intervals import merged
from pyro_cocoiv.estimators.linear import least_squares, two_stage_least_squares
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.regression.design import SamplingDesign


def simulated(seed, slopes, rows=1000, clustered=False, heteroskedastic=False, direct=0.0):
    rng = np.random.default_rng(seed)
    clusters = np.arange(rows) // 10
    shape = (rows // 10 if clustered else rows, len(slopes) + 1)
    common = rng.normal(size=shape)[clusters if clustered else slice(None)]
    z, u, w = common[:, 1:], common[:, 0], rng.normal(size=(rows, 2))
    u = u * (np.abs(z[:, 0]) + 0.3 if heteroskedastic else 1)
    x = z @ slopes + w[:, 0] + u + 0.3 * rng.normal(size=rows)
    y = 2 * x + 5 + w[:, 1] + u + 0.3 * rng.normal(size=rows) + direct * z[:, 0]
    return Problem(y, x, z + w[:, :1], w, SamplingDesign(rows, clusters if clustered else None))


def reference(problem, model=IV2SLS):
    exogenous = np.column_stack([np.ones(len(problem.x)), problem.controls])
    return model(problem.outcome, exogenous, problem.treatment, problem.instruments)


def card(instrument):
    frame = datasets.load_card().astype(float)
    controls = frame.drop(columns=["educ", "lwage", "nearc2", "nearc4"])
    parts = frame["lwage"], frame["educ"], frame[[instrument]], controls
    return Problem(*(part.to_numpy() for part in parts), SamplingDesign(len(frame)))


@pytest.mark.parametrize("clustered", [False, True])
def test_2sls_equals_linearmodels_with_the_controls_left_in(clustered):
    problem = simulated(0, [0.5, 0.3], clustered=clustered)
    errors = {"cov_type": "clustered", "clusters": problem.design.clusters} if clustered else {}
    expected = reference(problem).fit(debiased=True, **errors)
    estimate = two_stage_least_squares(problem)
    assert estimate.value == pytest.approx(expected.params.iloc[-1])
    assert estimate.std_error == pytest.approx(expected.std_errors.iloc[-1])


def test_cards_published_estimates():
    estimate = two_stage_least_squares(card("nearc4"))
    assert (estimate.value, estimate.std_error) == pytest.approx((0.1315, 0.0540), abs=3e-4)
    assert least_squares(card("nearc4")).value == pytest.approx(0.0747, abs=1e-4)


def test_first_stage_f_is_the_robust_f():
    problem = card("nearc4")
    expected = reference(problem).fit(debiased=True).first_stage.diagnostics["f.stat"].iloc[0]
    assert effective_f(problem) == pytest.approx(expected)


@pytest.mark.parametrize("slopes", [[0.1], [0.08, 0.05, 0.05]])
def test_anderson_rubin_set_agrees_with_ivmodels(slopes):
    problem = simulated(1, slopes, rows=20_000)
    expected = inverse_anderson_rubin_test(
        problem.instruments, problem.treatment[:, None], problem.outcome, C=problem.controls
    )
    (ends,) = Moments(problem).anderson_rubin_set()
    for end, outward in zip(ends, (-0.01, 0.01), strict=True):
        assert expected(np.array([end - outward])) < 0 < expected(np.array([end + outward]))


def test_a_weak_instrument_gives_a_set_in_two_pieces():
    (low, left), (right, high) = Moments(card("nearc2")).anderson_rubin_set()
    assert (low, high) == (-np.inf, np.inf)
    assert (left, right) == pytest.approx((-0.68, 0.052), rel=0.05)


@pytest.mark.parametrize("design", [{}, {"heteroskedastic": True}, {"clustered": True}])
def test_anderson_rubin_covers_however_weak_the_instruments(design):
    sets = [Moments(simulated(s, [0.03, 0.0], **design)).anderson_rubin_set() for s in range(300)]
    coverage = np.mean([any(low <= 2 <= high for low, high in pieces) for pieces in sets])
    assert 0.91 <= coverage <= 0.985


def test_j_agrees_with_continuously_updated_gmm():
    problem = simulated(2, [0.5, 0.3, 0.4], rows=3000, direct=0.04)
    expected = reference(problem, IVGMMCUE).fit().j_stat
    test = Moments(problem).overidentification()
    assert (test.statistic, test.dof) == pytest.approx((expected.stat, expected.df), rel=0.03)


def test_j_has_size_and_power():
    def rejections(direct):
        problems = (simulated(s, [0.5, 0.3], clustered=True, direct=direct) for s in range(150))
        return np.mean([Moments(p).overidentification().p_value < 0.05 for p in problems])

    assert rejections(0.0) < 0.1
    assert rejections(1.0) > 0.8
    assert Moments(simulated(0, [0.5])).overidentification() is None


def test_merging_intervals():
    assert merged([(3, np.inf), (0, 1), (0.5, 2), (4, 5)]) == ((0, 2), (3, np.inf))


def few_clusters(seed, count):
    rng = np.random.default_rng(seed)
    clusters = np.repeat(np.arange(count), rng.integers(2, 12, count))
    z, w, u = rng.normal(size=(3, count))[:, clusters]
    x = 2 * z + w + u + rng.normal(size=len(z))
    y = 2 * x + w + rng.normal(u * (1 + np.abs(z)))
    return Problem(y, x, z[:, None], w[:, None], SamplingDesign(len(z), clusters))


def written_out_bootstrap_rejects(problem, effect):
    """At 5% over every pattern of signs, and only if the chi-squared test would at 10%."""
    clusters = problem.design.clusters
    controls, members = np.c_[np.ones(len(clusters)), problem.controls], np.eye(10)[clusters]

    def left(values):
        return values - controls @ np.linalg.lstsq(controls, values, rcond=None)[0]

    errors = left(problem.outcome - effect * problem.treatment)
    signs = np.transpose(list(product((1, -1), repeat=10)))
    scores = members.T @ (left(problem.instruments) * left(signs[clusters] * errors[:, None]))
    statistics = scores.sum(axis=0) ** 2 / (scores**2).sum(axis=0)
    p_value = np.mean(statistics >= statistics[0] - 1e-9)
    return p_value <= 0.05 and stats.chi2.sf(statistics[0], 1) < 0.1


def test_the_wild_set_ends_where_a_bootstrap_written_out_starts_to_reject():
    ends = [
        (problem, end, step)
        for problem in (few_clusters(seed, 10) for seed in range(20))
        for own in WildBootstrap(problem).anderson_rubin_set()
        for end, step in zip(own, (-1e-4, 1e-4), strict=True)
        if np.isfinite(end)
    ]
    assert len(ends) >= 6
    for problem, end, outward in ends:
        assert written_out_bootstrap_rejects(problem, end + outward)
        assert not written_out_bootstrap_rejects(problem, end - outward)


@pytest.mark.parametrize("count", [8, 20])
def test_null_imposed_sets_cover_with_few_clusters_where_wald_does_not(count):
    problems = [few_clusters(seed, count) for seed in range(100)]

    def coverage(method):
        return np.mean([any(low <= 2 <= high for low, high in method(p)) for p in problems])

    assert coverage(lambda own: WildBootstrap(own).anderson_rubin_set()) >= 0.9
    assert coverage(lambda problem: Moments(problem).anderson_rubin_set()) >= 0.9
    assert coverage(lambda problem: [two_stage_least_squares(problem).interval]) < 0.9
