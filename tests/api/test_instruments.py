import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS

from pyro_cocoiv import CoCoIV, datasets, load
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


def simulated(case, rows=3000):
    """A table and its arguments. The control ``w`` is continuous, and no response bends."""
    rng = np.random.default_rng(0)
    w, v, z, u, noise, second = rng.normal(size=(6, rows))
    frame = pd.DataFrame({"w": w, "v": v, "z": z})
    arguments = {"treatment": "x", "outcome": "y", "instruments": ["z"]}
    moved, direct = z, w
    if "curves" in case:
        frame["z"] += np.sin(2 * w) + (v > 0.3)
        moved, direct = z + z**2 + z * v, w**2 + np.sin(2 * w)
    if "compliers" in case:
        frame["z"] = rng.random(rows) < 1 / (1 + np.exp(0.5 - w - 0.4 * v**2))
        moved = 2 * frame["z"] - 1
    if levels := next((int(word) for word in case.split() if word.isdigit()), 0):
        rows_of = rng.permutation(rows) % levels
        frame["z"], moved = [f"judge {j}" for j in rows_of], rng.normal(size=levels)[rows_of]
    if "weights" in case:
        frame["weight"], arguments["weights"] = rng.uniform(0.3, 3, rows), "weight"
    if "absorbed" in case:
        frame["court"], arguments["absorb"] = rng.integers(30, size=rows), "court"
        direct = direct + np.cos(frame["court"])
    if "clustered" in case:
        frame["town"], arguments["cluster"] = rng.integers(200, size=rows), "town"
    if "frequency" in case:
        frame["count"], arguments["frequency"] = rng.integers(1, 4, rows), "count"
    x = moved + 0.5 * direct + u
    frame["x"] = x > 0 if "compliers" in case else x
    frame["y"] = 2 * frame["x"] + direct + u + noise
    if "several" in case:
        frame["z2"], frame["x2"] = second, second + 0.5 * moved + u + rng.normal(size=rows)
        frame["y"] -= frame["x2"]
        arguments |= {"treatment": ["x", "x2"], "instruments": ["z", "z2"]}
    return frame, arguments


CASES = [
    "curves",
    "curves, weights, absorbed, clustered",
    "curves, frequency",
    "curves, several",
    "compliers",
    "compliers, weights, absorbed",
    "5 levels",
    "50 levels",
    "50 levels, weights, absorbed",
    "50 levels, several",
    "1000 levels",
    "1000 levels, weights, absorbed",
    "learned",
    "learned, weights, absorbed",
    "learned, frequency, absorbed",
]


@pytest.fixture(scope="module", params=CASES)
def fitted(request, quick):
    case = request.param
    frame, arguments = simulated(case, 12_000 if "1000" in case else 3000)
    if "learned" not in case:
        yield frame, arguments, quick(epochs=1, epoch_steps=2).fit(frame, **arguments)
        return
    with pytest.MonkeyPatch.context() as patch:
        # With no fixed curves on offer, those of the table are left to the networks.
        patch.setattr("pyro_cocoiv.moments.controls.control_blocks", lambda *_: [])
        patch.setattr("pyro_cocoiv.moments.shapes.instrument_blocks", lambda *_: [])
        frame["x"] += 2 * frame["z"].abs()
        frame["y"] += 4 * frame["z"].abs() + 3 * frame["w"].abs()
        fit = quick(epochs=8, epoch_steps=20).fit(frame, **arguments)
        learned = set(fit.estimation.specifications.model.learned)
        assert learned & {"z_prediction", "z_contrast"}
        assert learned & {"baseline", "outcome"}
        yield frame, arguments, fit


def test_two_stage_least_squares_on_them_gives_the_estimate(fitted):
    frame, arguments, fit = fitted
    assert not fit.findings.curved
    weights = frame.get("weight", frame.get("count"))
    treatments = list(np.atleast_1d(arguments["treatment"]))
    given = np.ones(len(frame)), frame[treatments].astype(float), fit.instruments(frame)
    slopes = IV2SLS(frame["y"], *given, weights=weights).fit().params[treatments]
    assert slopes.iloc[0] == pytest.approx(fit.effect().estimate)
    # Each further treatment has a model of its own, in which it comes first.
    for slope, other in zip(slopes.iloc[1:], fit.findings.others, strict=True):
        assert slope == pytest.approx(other.effect.estimate, abs=0.1 * other.effect.std_error)


def test_rows_like_the_fits_own_get_its_first_stage(fitted):
    frame, _, fit = fitted
    model, study = fit.estimation.specifications.model, fit.study
    expected = pd.DataFrame(model.index.fitted / study.design.root[:, None], study.index)
    expected = expected.groupby(level=0).mean().to_numpy()
    served = fit.instruments(frame.assign(w=frame["w"] + 1e-6)).to_numpy()
    gaps = np.abs(served - expected) / expected.std(axis=0)
    if model.learned:
        # The fit's rows have one fold's draws of Z, and new rows the mean of all the folds'.
        assert np.sqrt(np.mean(gaps**2)) < 0.3
    else:
        # Knots and steps are means of rows, which moves the few rows nearest an end or a step.
        assert np.median(gaps) < 0.005
        assert np.quantile(gaps, 0.99) < 0.05


def test_a_saved_fit_gives_the_same_ones(fitted, tmp_path):
    frame, _, fit = fitted
    new = frame.assign(w=frame["w"] + 0.01)
    fit.save(tmp_path / "bare")
    fit.save(tmp_path / "whole", rows=True)
    bare = load(tmp_path / "bare")
    for loaded in (bare, load(tmp_path / "whole"), load(tmp_path / "bare", frame=frame)):
        assert loaded.summary() == fit.summary()
        for table in (new, frame):
            pd.testing.assert_frame_equal(loaded.instruments(table), fit.instruments(table))
