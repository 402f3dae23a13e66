"""The unmixing and its error, with no networks."""

import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv import Screening, datasets
from pyro_cocoiv.data.preparation import prepare, preparer
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.methods.latent import LatentSplit
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import orthonormal, standardized
from pyro_cocoiv.roles.unmixing.search import learned_unmixing, unmix
from pyro_cocoiv.roles.unmixing.shape import Shape, settled
from pyro_cocoiv.roles.unmixing.subspace import signal_subspace
from pyro_cocoiv.training.representation import Representation


def analyse(frame, **arguments):
    """The latent split's answer from its start, with no training."""
    method = LatentSplit()
    study, roles = method.identify(preparer(frame, "x", "y", **arguments))
    estimation = Estimation.of(method, study, roles, Representation.empty(study.rows), 0)
    return Screening(estimation, progress=False)


def one_instrument(rng, z, confounded=None):
    """Three columns that mix z with two confounded Gaussians. The effect is 1."""
    u = rng.normal(size=len(z))
    c = u[:, None] + (rng.normal(size=(len(z), 2)) if confounded is None else confounded)
    x = rng.normal(z + 0.3 * c[:, 0] + u)
    d = np.column_stack([z, c]) @ np.array([[1, 0.5, -1], [0.7, 1, 0.3], [-0.4, 0.2, 1]])
    return pd.DataFrame(d).add_prefix("d").assign(x=x, y=rng.normal(x + c.sum(axis=1) + u))


def test_sharpness_is_fishers_information_less_one():
    rng, design = np.random.default_rng(0), SamplingDesign(200_000)
    logistic = rng.logistic(size=design.rows) / (np.pi / np.sqrt(3))
    assert Shape(logistic, design).sharpness == pytest.approx(np.pi**2 / 9 - 1, rel=0.1)
    assert Shape(rng.normal(size=design.rows), design).sharpness < 0.02


@pytest.mark.parametrize("latents", [1, 3, 7])
def test_chance_gives_about_a_hundred_of_information_for_each_latent(latents):
    design, best = SamplingDesign(1000), []
    for rng in map(np.random.default_rng, range(1000, 1040)):
        rows = orthonormal(standardized(rng.normal(size=(design.rows, latents))))
        ends = (settled(start, rows, design) for start in np.eye(latents))
        best.append(max(Shape(rows @ end, design).non_gaussianity for end in ends))
    assert np.median(best) == pytest.approx(100 * latents, rel=0.3)
    assert np.quantile(best, 0.95) < 100 * (latents + 2)


def test_repeated_rows_in_a_cluster_are_no_more_information():
    values = np.random.default_rng(1).laplace(size=500) / np.sqrt(2)
    once = Shape(values, SamplingDesign(500)).non_gaussianity
    tenfold = Shape(values.repeat(10), SamplingDesign(5000, np.arange(500).repeat(10)))
    assert tenfold.non_gaussianity == pytest.approx(once)


@pytest.mark.parametrize(("columns", "noise"), [(7, 0.0), (30, 0.0), (30, 0.5), (100, 2.0)])
def test_the_number_of_latents_is_inferred(columns, noise):
    frame = datasets.mixed(3000, seed=200, columns=columns, noise=noise).frame
    assert signal_subspace(prepare(frame, "x", "y")).weights.shape[1] == 7


def test_a_column_that_moves_the_treatment_alone_is_not_taken_for_noise():
    frame = datasets.mixed(3000, seed=200, columns=20, noise=0.5).frame
    offer = np.random.default_rng(0).integers(2, size=3000)
    study = prepare(frame.assign(offer=offer, x=frame["x"] + offer), "x", "y")
    assert signal_subspace(study).weights.shape[1] == 21


def test_measurement_noise_leaks_no_confounder_into_the_latents():
    truth = datasets.mixed(40_000, seed=203, columns=20, noise=2.0)
    analysis = analyse(truth.frame)
    count, confounded = analysis.estimation.roles.unmixing.candidates, truth.latents[:, 3:]

    def leak(values):
        return np.abs(np.corrcoef(values[:, :count].T, confounded.T)[:count, count:]).max()

    assert count == 3
    assert leak(analysis.estimation.specifications.study.d) < 0.6 * leak(
        analysis.estimation.roles.unmixing(analysis.study.d)
    )


@pytest.mark.parametrize("shape", ["laplace", "binary"])
def test_the_standard_error_is_the_spread_over_draws(shape):
    effects = []
    for rng in map(np.random.default_rng, range(200, 240)):
        z = rng.laplace(0, 0.7, 1500) if shape == "laplace" else 2.0 * rng.integers(2, size=1500)
        analysis = analyse(one_instrument(rng, z))
        if analysis.estimation.roles.split:
            effects.append(
                (
                    analysis.effect(),
                    analysis.estimation.specifications["both"].response.slope.std_error,
                )
            )
            assert effects[-1][0].verdict == "unconfirmed"
    scores = [(own.estimate - 1) / own.std_error for own, _ in effects]
    unit = analysis.study.schema.effect_unit
    assert len(scores) >= 36
    assert 0.7 < np.std(scores) < 1.25
    assert np.std([(own.estimate - 1) / (bare * unit) for own, bare in effects]) > 1.5


def test_gaussian_instruments_cannot_be_unmixed():
    effect = analyse(datasets.mixed(seed=200, kind="gaussian").frame).effect()
    assert (effect.verdict, effect.estimate) == ("no_instrument", None)


@pytest.mark.parametrize("columns", [2, 3, 5])
def test_chance_makes_no_candidate_of_a_few_gaussian_proxies(columns):
    for rng in map(np.random.default_rng, range(200, 220)):
        u = rng.normal(size=1000)
        d = pd.DataFrame(rng.normal(u[:, None], size=(len(u), columns))).add_prefix("d")
        x = rng.normal(d.sum(axis=1) / 2 + u)
        frame = d.assign(x=x, y=rng.normal(x + 2 * u))
        assert unmix(prepare(frame, "x", "y")).candidates == 0


def test_invalid_latents_are_not_identified():
    for seed in range(200, 204):
        analysis = analyse(datasets.mixed(seed=seed, kind="invalid").frame)
        assert analysis.estimation.roles.unmixing.candidates >= 2
        assert analysis.effect().verdict != "identified"


def test_an_offer_that_depends_on_a_confounder_is_no_candidate():
    rng = np.random.default_rng(2)
    confounded = rng.exponential(size=(5000, 2))
    offer = rng.normal(confounded[:, 0]) > 1.5
    effect = analyse(one_instrument(rng, 2.0 * offer, confounded)).effect()
    assert effect.verdict == "no_instrument"


def test_units_column_order_and_row_labels_do_not_matter():
    frame = datasets.mixed(3000, seed=201).frame
    other = frame.assign(d1=1000 * frame["d1"] + 7).iloc[:, ::-1].set_axis(np.arange(3000)[::-1])
    first, second = analyse(frame).effect(), analyse(other).effect()
    assert second.verdict == first.verdict
    assert second.conditional_interval == pytest.approx(first.conditional_interval, abs=1e-4)


def test_weights_undo_sampling_that_ties_the_latent_to_a_confounder():
    rng = np.random.default_rng(3)
    frame = one_instrument(rng, z := rng.uniform(-2, 2, 20_000))
    chance = np.where(z * (frame["y"] - frame["x"]) > 0, 0.9, 0.3)
    sample = frame.assign(w=1 / chance)[rng.random(len(z)) < chance]
    low, high = analyse(sample, weights="w").effect().conditional_interval
    assert low < 1 < high < low + 0.4
    assert analyse(sample.drop(columns="w")).effect().verdict == "no_instrument"


def test_a_declared_control_may_shift_the_instrument():
    rng = np.random.default_rng(4)
    age = rng.normal(size=5000)
    frame = one_instrument(rng, rng.uniform(-2, 2, 5000) + age)
    frame = frame.assign(age=age, y=frame["y"] + 2 * age)
    low, high = analyse(frame, controls="age").effect().conditional_interval
    assert low < 1 < high < low + 0.3


def test_clusters_widen_the_interval_where_rows_share_the_latents():
    rng = np.random.default_rng(5)
    frame = one_instrument(rng, rng.uniform(-2, 2, 1500))
    repeated = frame.loc[frame.index.repeat(4)].reset_index(names="family")
    alone, together = analyse(frame).effect(), analyse(repeated, cluster="family").effect()
    assert together.std_error == pytest.approx(alone.std_error, rel=0.02)


def test_a_z_that_has_turned_towards_a_confounder_pays_for_it_or_is_refused():
    rng = np.random.default_rng(6)
    study = prepare(one_instrument(rng, rng.uniform(-2, 2, 5000)), "x", "y")
    start = unmix(study)
    latents = start(study.d)
    slightly, far = (
        learned_unmixing(study, start, latents[:, :1] + angle * latents[:, 1:2])
        for angle in (0.02, 0.6)
    )
    assert slightly.inflation[0] > start.inflation[0] + 0.3
    assert (far.candidates, far.lost) == (0, 1)
