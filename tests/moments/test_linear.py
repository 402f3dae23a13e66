"""The estimators and tests against other libraries, published answers and simulated rates."""

import numpy as np
import pytest
from linearmodels.iv import IV2SLS, IVGMM, IVGMMCUE

from pyro_cocoiv import datasets
from pyro_cocoiv.estimators.gmm import gmm
from pyro_cocoiv.moments.diagnostics import effective_f, endogeneity
from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.jackknife import score_of
from pyro_cocoiv.moments.linear import least_squares, two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.overidentification import overidentification
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.intervals import merged


def simulated(seed, slopes, rows=1000, clustered=False, heteroskedastic=False, direct=0.0):
    rng = np.random.default_rng(seed)
    clusters = np.arange(rows) // 10
    shape = (rows // 10 if clustered else rows, len(slopes) + 1)
    common = rng.normal(size=shape)[clusters if clustered else slice(None)]
    z, u, w = common[:, 1:], common[:, 0], rng.normal(size=(rows, 2))
    u = u * (np.abs(z[:, 0]) + 0.3 if heteroskedastic else 1)
    x = z @ slopes + w[:, 0] + u + 0.3 * rng.normal(size=rows)
    y = 2 * x + 5 + w[:, 1] + u + 0.3 * rng.normal(size=rows) + direct * z[:, 0]
    return Moments.of(y, x, z + w[:, :1], w, SamplingDesign(rows, clusters if clustered else None))


def reference(moments, model=IV2SLS):
    exogenous = np.column_stack([np.ones(len(moments.x)), moments.controls])
    return model(moments.outcome, exogenous, moments.treatments, moments.instruments)


def confidence_set(moments):
    return score_of(moments, FirstStage(moments).index).confidence_set(0.95)


def card(instrument):
    frame = datasets.load_card().astype(float)
    controls = frame.drop(columns=["educ", "lwage", "nearc2", "nearc4"])
    parts = frame["lwage"], frame["educ"], frame[[instrument]], controls
    return Moments.of(*(part.to_numpy() for part in parts), SamplingDesign(len(frame)))


@pytest.mark.parametrize("clustered", [False, True])
def test_2sls_equals_linearmodels_with_the_controls_left_in(clustered):
    moments = simulated(0, [0.5, 0.3], clustered=clustered)
    errors = {"cov_type": "clustered", "clusters": moments.design.clusters} if clustered else {}
    expected = reference(moments).fit(debiased=True, **errors)
    estimate = two_stage_least_squares(moments)
    assert estimate.value == pytest.approx(expected.params.iloc[-1])
    assert estimate.std_error == pytest.approx(expected.std_errors.iloc[-1])


def test_cards_published_estimates():
    estimate = two_stage_least_squares(card("nearc4"))
    assert (estimate.value, estimate.std_error) == pytest.approx((0.1315, 0.0540), abs=3e-4)
    assert least_squares(card("nearc4")).value == pytest.approx(0.0747, abs=1e-4)


def test_first_stage_f_is_the_robust_f():
    moments = card("nearc4")
    expected = reference(moments).fit(debiased=True).first_stage.diagnostics["f.stat"].iloc[0]
    assert effective_f(FirstStage(moments)) == pytest.approx(expected)


def test_a_weak_instrument_gives_a_set_in_two_pieces():
    (low, left), (right, high) = confidence_set(card("nearc2"))
    assert (low, high) == (-np.inf, np.inf)
    assert (left, right) == pytest.approx((-0.68, 0.052), rel=0.05)


@pytest.mark.parametrize("design", [{}, {"heteroskedastic": True}, {"clustered": True}])
def test_anderson_rubin_covers_however_weak_the_instruments(design):
    sets = [confidence_set(simulated(s, [0.03, 0.0], **design)) for s in range(300)]
    coverage = np.mean([any(low <= 2 <= high for low, high in pieces) for pieces in sets])
    assert coverage >= 0.91


def test_j_agrees_with_continuously_updated_gmm():
    moments = simulated(2, [0.5, 0.3, 0.4], rows=3000, direct=0.04)
    expected = reference(moments, IVGMMCUE).fit().j_stat
    test = overidentification(moments)
    assert (test.statistic, test.dof) == pytest.approx((expected.stat, expected.df), rel=0.03)


def test_j_has_size_and_power():
    def rejections(direct):
        samples = (simulated(s, [0.5, 0.3], clustered=True, direct=direct) for s in range(150))
        return np.mean([overidentification(p).p_value < 0.05 for p in samples])

    assert rejections(0.0) < 0.1
    assert rejections(1.0) > 0.8
    assert overidentification(simulated(0, [0.5])) is None


def two_treatments(seed, second=0.5, rows=4000):
    """Effects of 1 and −2, with three instruments. ``second`` moves one treatment alone."""
    rng = np.random.default_rng(seed)
    z, w, (u, *noise) = (
        rng.normal(size=(rows, 3)),
        rng.normal(size=(rows, 1)),
        rng.normal(size=(4, rows)),
    )
    common = z @ [0.6, 0, 0.3]
    x = np.column_stack([common + w[:, 0] + u + noise[0], common + second * z[:, 1] - u + noise[1]])
    return Moments.of(x @ [1, -2] + w[:, 0] + u + noise[2], x, z, w, SamplingDesign(rows))


@pytest.mark.parametrize("treatment", [0, 1])
def test_several_treatments_estimates_equal_linearmodels(treatment):
    moments, place = two_treatments(0), treatment - 2
    expected, estimate = (
        reference(moments).fit(debiased=True),
        two_stage_least_squares(moments, treatment),
    )
    assert estimate.value == pytest.approx(expected.params.iloc[place])
    assert estimate.std_error == pytest.approx(expected.std_errors.iloc[place])
    efficient = reference(moments, IVGMM).fit().params.iloc[place]
    assert gmm(moments, treatment).value == pytest.approx(efficient, abs=0.02 * estimate.std_error)


def test_several_treatments_tests_agree_with_other_libraries():
    moments = two_treatments(1)
    j, expected = overidentification(moments), reference(moments, IVGMMCUE).fit().j_stat
    assert (j.statistic, j.dof) == pytest.approx((expected.stat, expected.df), rel=0.03)
    hausman = reference(moments).fit().wooldridge_regression
    assert endogeneity(moments).statistic == pytest.approx(hausman.stat, rel=0.01)


def test_a_treatment_that_moves_only_with_another_has_a_low_conditional_f():
    # With nothing of its own, the F is χ²(2)/2 however strongly the instruments move both.
    draws = [effective_f(FirstStage(two_treatments(seed, 0.0, 500)), 1) for seed in range(100)]
    assert np.mean(draws) == pytest.approx(1.0, abs=0.35)
    assert effective_f(FirstStage(two_treatments(0)), 1) > 50


@pytest.mark.parametrize("treatment", [0, 1])
def test_the_conditional_f_is_sanderson_and_windmeijers(treatment):
    moments = two_treatments(2, second=0.2, rows=20_000)
    x, other = moments.treatments[:, treatment], moments.treatments[:, 1 - treatment]
    z, w = moments.instruments, np.column_stack([np.ones(20_000), moments.controls])
    left = IV2SLS(x, w, other, z).fit().resids.to_numpy()
    short, long = (np.linalg.lstsq(a, left, rcond=None)[1][0] for a in (w, np.hstack([w, z])))
    expected = (short - long) / (3 - 1) / (long / (20_000 - 5))
    assert effective_f(FirstStage(moments), treatment) == pytest.approx(expected, rel=0.04)


def test_merging_intervals():
    assert merged([(3, np.inf), (0, 1), (0.5, 2), (4, 5)]) == ((0, 2), (3, np.inf))


def few_clusters(seed, count):
    rng = np.random.default_rng(seed)
    clusters = np.repeat(np.arange(count), rng.integers(2, 12, count))
    z, w, u = rng.normal(size=(3, count))[:, clusters]
    x = 2 * z + w + u + rng.normal(size=len(z))
    y = 2 * x + w + rng.normal(u * (1 + np.abs(z)))
    return Moments.of(y, x, z[:, None], w[:, None], SamplingDesign(len(z), clusters))


@pytest.mark.parametrize("count", [8, 20])
def test_the_set_covers_with_few_clusters_where_wald_does_not(count):
    samples = [few_clusters(seed, count) for seed in range(100)]

    def coverage(method):
        return np.mean([any(low <= 2 <= high for low, high in method(p)) for p in samples])

    assert coverage(confidence_set) >= 0.9
    assert coverage(lambda moments: [two_stage_least_squares(moments).interval()]) < 0.9
