"""Each method on data made for it. The effect is always 2, and a hidden u biases regression."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pyro_cocoiv.baselines import CIVVAE, DVAECIV, UAS, VIV, WAS, AutoIV, Ivy
from pyro_cocoiv.estimators import estimate

NEURAL = {"progress": False, "device": "cpu", "learning_rate": 0.005}


def regression(frame, given=()):
    controls = frame[list(given)] if given else None
    arrays = {"outcome": frame["y"], "treatment": frame["x"], "instruments": frame["x"]}
    return estimate("2sls", **arrays, controls=controls).estimate


def table(covariates, index, u, rng, binary=False):
    x = (index + u > 0).astype(float) if binary else index + u
    outcome = 2 * x + u + 0.5 * rng.normal(size=len(u))
    return pd.DataFrame(covariates).add_prefix("d").assign(x=x, y=outcome)


@pytest.fixture
def genotypes():
    """Twenty valid variants, of which the first five are the strong ones."""
    rng = np.random.default_rng(410)
    counts = rng.binomial(2, 0.3, (5000, 20))
    return table(counts, counts @ np.repeat([0.4, 0.05], [5, 15]), rng.normal(size=5000), rng)


def test_allele_scores_are_their_definitions(genotypes):
    train, test = genotypes.iloc[:3000], genotypes.iloc[3000:].drop(columns=["x", "y"])
    weights = train[test.columns].corrwith(train["x"])
    uas, was = (method().fit(train, "x", "y").instruments(test)["z0"] for method in (UAS, WAS))
    np.testing.assert_allclose(uas, test.mean(axis=1))
    np.testing.assert_allclose(was, test @ weights / weights.abs().sum())


def test_a_missing_genotype_counts_as_the_mean_and_two_levels_keep_their_values(genotypes):
    frame = genotypes.assign(d0=genotypes["d0"].mask(genotypes.index < 500))
    frame["d1"] = 2 * (frame["d1"] > 0)
    covariates = frame.drop(columns=["x", "y"])
    score = UAS().fit(frame, "x", "y").instruments(frame)["z0"]
    np.testing.assert_allclose(score, covariates.fillna(covariates.mean()).mean(axis=1))


def test_allele_scores_work_when_every_column_is_valid(genotypes):
    uas, was = (method().fit(genotypes, "x", "y").effect() for method in (UAS, WAS))
    assert regression(genotypes) > 2.6
    assert (uas.estimate, was.estimate) == pytest.approx((2, 2), abs=0.1)
    assert was.std_error < 0.8 * uas.std_error


def test_ivy_works_when_most_columns_are_views_of_one_instrument():
    rng, rows = np.random.default_rng(411), 10_000
    z, u = rng.choice([-1, 1], rows), rng.normal(size=rows)
    views = z[:, None] * np.where(rng.random((rows, 10)) < np.linspace(0.7, 0.85, 10), 1, -1)
    invalid = np.sign(u[:, None] + rng.normal(size=(rows, 2)))
    frame = table(np.hstack([views, invalid]), z, u, rng, binary=True)
    assert Ivy().fit(frame, "x", "y").effect().estimate == pytest.approx(2, abs=0.1)
    assert WAS().fit(frame, "x", "y").effect().estimate > 2.3


@pytest.mark.slow
def test_autoiv_works_on_instruments_and_noise_but_keeps_some_of_a_measured_confounder():
    rng, rows = np.random.default_rng(412), 1500
    d, u = rng.normal(size=(rows, 8)), rng.normal(size=rows)
    clean = table(d, d[:, :6].sum(axis=1) / 2, 2 * u, rng)
    mixed = clean.assign(y=clean["y"] + clean["d0"] / 2)
    for frame, share_of_bias_left in ((clean, 0.25), (mixed, 0.5)):
        effect, bias = (
            AutoIV(epochs=300, **NEURAL).fit(frame, "x", "y").effect(),
            regression(frame) - 2,
        )
        assert bias > 0.65
        assert abs(effect.estimate - 2) < share_of_bias_left * bias
        assert effect.first_stage_f > 23


def confounded(hidden):
    """d0 is an instrument and d1 a measured confounder. ``hidden`` is u's effect on the outcome."""
    rng, rows = np.random.default_rng(413), 3000
    d, u = rng.normal(size=(rows, 3)), rng.normal(size=rows)
    frame = table(d, 2 * d[:, 0] + d[:, 1], u, rng, binary=True)
    frame["y"] += 3 * frame["d1"] + (hidden - 1) * u
    return frame


LATENT_VARIABLE_RIVALS = {
    "CIV.VAE": CIVVAE(confounder_width=1, hidden=32, epochs=30, **NEURAL),
    "DVAE.CIV": DVAECIV(confounder_width=1, outcome_width=1, hidden=32, epochs=30, **NEURAL),
    "VIV": VIV(hidden=32, steps=100, **NEURAL),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LATENT_VARIABLE_RIVALS)
def test_the_latent_variable_rivals_remove_measured_confounding(name):
    frame = confounded(hidden=0.0)
    assert regression(frame) > 3.5
    effect = LATENT_VARIABLE_RIVALS[name].fit(frame, "x", "y").effect()
    assert effect.estimate == pytest.approx(2, abs=0.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CIV.VAE", "DVAE.CIV"])
def test_the_conditional_instruments_cannot_be_relied_on_against_a_hidden_confounder(name):
    """Their assumptions hold here, and their latents have the true sizes. The docs say so."""
    frame = confounded(hidden=1.5)
    methods = (replace(LATENT_VARIABLE_RIVALS[name], seed=seed) for seed in range(3))
    assert sum(method.fit(frame, "x", "y").effect().interval[0] > 2 for method in methods) >= 2


def test_viv_gives_back_the_regression_on_the_covariates():
    """For a binary treatment that is exact, since any function of it is linear in it."""
    frame = confounded(hidden=1.5)
    effect = VIV(hidden=8, steps=5, **NEURAL).fit(frame, "x", "y").effect()
    assert effect.estimate == pytest.approx(regression(frame, ["d0", "d1", "d2"]), rel=1e-5)
    assert effect.interval[0] > 3.5
