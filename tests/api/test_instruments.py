import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS

from pyro_cocoiv import CoCoIV, datasets
from pyro_cocoiv.data.matching import match_rows


def slope_without_controls(frame, instruments):
    return IV2SLS(frame["y"], np.ones(len(frame)), frame["x"], instruments).fit().params["x"]


def test_they_reproduce_the_estimate_with_no_controls(strong, strong_fit):
    table = strong_fit.instruments(strong.frame)
    assert slope_without_controls(strong.frame, table) == pytest.approx(
        strong_fit.effect().estimate
    )


def test_training_rows_keep_their_values_in_any_order(strong, strong_fit):
    whole = strong_fit.instruments(strong.frame)
    some = strong.frame.sample(50, random_state=0).drop(columns=["x", "y"])
    pd.testing.assert_frame_equal(strong_fit.instruments(some), whole.loc[some.index])
    relabelled = strong_fit.instruments(some.reset_index(drop=True))
    np.testing.assert_allclose(relabelled, whole.loc[some.index])


def test_new_rows_get_working_instruments():
    frame = datasets.strong(6000, seed=201).frame
    seen, new = frame[:2000], frame[2000:]
    table = CoCoIV(epochs=5, epoch_steps=10, progress=False).fit(seen, "x", "y").instruments(new)
    assert table.index.equals(new.index)
    assert (table.corrwith(new["x"]) > 0.2).all()
    assert slope_without_controls(new, table) == pytest.approx(3, abs=0.15)


def test_labels_choose_among_identical_rows():
    known, labels = np.array([[0.0], [0.0], [1.0], [0.0]]), pd.Index(list("abcd"))
    wanted = np.array([[0.0], [2.0], [0.0], [1.0]])
    assert match_rows(wanted, pd.Index(list("dabz")), known, labels).tolist() == [3, -1, 1, 2]
