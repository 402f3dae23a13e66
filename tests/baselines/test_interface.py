import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from linearmodels.iv import IV2SLS

from pyro_cocoiv import InputError, TrainingError, datasets
from pyro_cocoiv.baselines import METHODS, VIV, AutoIV, Ivy
from pyro_cocoiv.estimators import NAMES

NEURAL = {"progress": False, "device": "cpu"}
BRIEFLY = {
    "AutoIV": {"epochs": 5, **NEURAL},
    "CIV.VAE": {"epochs": 3, "hidden": 8, **NEURAL},
    "DVAE.CIV": {"epochs": 3, "hidden": 8, **NEURAL},
    "VIV": {"steps": 5, "hidden": 8, **NEURAL},
}
every_method = pytest.mark.parametrize("name", METHODS)


def fitted(name, frame, **changes):
    return METHODS[name](**BRIEFLY.get(name, {}) | changes).fit(frame, "x", "y")


@pytest.fixture(scope="module")
def frame():
    return datasets.strong(600, seed=400, treatment="binary").frame


def test_the_methods_are_those_of_the_papers_first_table():
    assert list(METHODS) == ["UAS", "WAS", "Ivy", "AutoIV", "CIV.VAE", "DVAE.CIV", "VIV"]


@pytest.mark.parametrize(
    ("name", "instruments", "controls"),
    [
        ("UAS", 1, 0),
        ("WAS", 1, 0),
        ("Ivy", 1, 0),
        ("AutoIV", 4, 0),
        ("CIV.VAE", 1, 3),
        ("DVAE.CIV", 1, 5),
        ("VIV", 1, 10),
    ],
)
def test_new_rows_get_their_own_values_on_their_own_index(frame, name, instruments, controls):
    fit, rows = fitted(name, frame), frame.drop(columns="y").iloc[[7, 3, 3]]
    for give, width in ((fit.instruments, instruments), (fit.controls, controls)):
        assert give(rows).shape == (3, width)
        pd.testing.assert_frame_equal(give(rows), give(frame).iloc[[7, 3, 3]], atol=1e-5)


@every_method
def test_the_effect_is_linearmodels_on_the_instruments_with_or_without_the_controls(frame, name):
    fit = fitted(name, frame)
    z, controls, effect = fit.instruments(frame), fit.controls(frame), fit.effect()
    for exogenous in (controls.assign(one=1.0), controls[[]].assign(one=1.0)):
        oracle = IV2SLS(frame["y"], exogenous, frame["x"], z).fit()
        assert effect.estimate == pytest.approx(oracle.params["x"], rel=1e-6)
    assert (effect.verdict, effect.reason.split()[0]) == ("unchecked", name)


def test_every_estimator_takes_a_rival_with_controls(frame):
    fit = fitted("DVAE.CIV", frame)
    assert np.isfinite([fit.effect(estimator).estimate for estimator in NAMES]).all()
    with pytest.raises(InputError, match="estimator must be one of"):
        fit.effect("ols")


@every_method
def test_units_column_order_and_row_labels_do_not_matter(frame, name):
    changed = frame.assign(d0=1000 * frame["d0"] + 50, y=10 * frame["y"] - 4).iloc[:, ::-1]
    changed.index = [f"row {number % 7}" for number in range(len(frame))]
    first, second = (fitted(name, table, standardize=True).effect() for table in (frame, changed))
    assert second.estimate == pytest.approx(10 * first.estimate, rel=1e-3)


@pytest.mark.parametrize("name", BRIEFLY)
def test_the_seed_fixes_the_fit(frame, name):
    first, again, other = (fitted(name, frame, seed=seed).instruments(frame) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not np.allclose(first, other)


@every_method
def test_labels_gaps_and_a_binary_outcome_are_taken_and_the_fit_pickles(mixed_table, name):
    table = mixed_table.assign(x=mixed_table["x"] > 1, y=mixed_table["y"] > 2)
    fit = fitted(name, table)
    z = pickle.loads(pickle.dumps(fit)).instruments(table)
    assert z.equals(fit.instruments(table))
    assert np.isfinite(z).all(axis=None)
    assert (z.std() > 0).all()


@pytest.mark.parametrize("name", ["Ivy", "CIV.VAE", "DVAE.CIV"])
def test_a_continuous_treatment_is_refused_where_the_method_has_no_form_for_it(strong, name):
    with pytest.raises(InputError, match=f"{name} needs a binary treatment, and 'x' is continuous"):
        fitted(name, strong.frame)


def test_viv_asks_for_the_treatment_of_new_rows(frame):
    with pytest.raises(InputError, match="no column 'x'"):
        fitted("VIV", frame).instruments(frame.drop(columns="x"))


@pytest.mark.parametrize(
    ("method", "setting"),
    [
        (AutoIV, {"epochs": 0}),
        (AutoIV, {"width": 2.5}),
        (AutoIV, {"standardize": "no"}),
        (VIV, {"learning_rate": float("nan")}),
        (VIV, {"seed": -1}),
        (Ivy, {"dependence_threshold": -0.1}),
    ],
)
def test_a_bad_setting_is_named(method, setting):
    with pytest.raises(InputError, match=f"{next(iter(setting))} must be"):
        method(**setting)


def test_training_that_overflows_gives_no_estimate(frame):
    with pytest.raises(TrainingError, match="AutoIV"):
        fitted(
            "AutoIV", frame.assign(y=frame["y"] * 1e30, d0=frame["d0"] * 1e30), standardize=False
        )


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("name", BRIEFLY)
def test_the_neural_rivals_train_on_cuda(frame, name):
    fit = fitted(name, frame, device="cuda")
    assert next(fit.representation.networks.parameters()).is_cuda
    assert np.isfinite(fit.effect().estimate)
