import gzip

import numpy as np
import pandas as pd
import pytest

from experiments.designs import DESIGNS
from pyro_cocoiv import InputError, datasets
from pyro_cocoiv.moments.linear import least_squares, two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.design import SamplingDesign

WITHOUT = {"none", "paper/shared", "observational", "observational/binary"}
WITHOUT |= {"variants/all", "five_variants/all"}
WITH_VALID_INSTRUMENTS = sorted(set(DESIGNS) - WITHOUT - {"paper/nonlinear"})


@pytest.mark.parametrize("design", WITH_VALID_INSTRUMENTS)
def test_the_stated_truth_is_true_and_hidden(design):
    truth = DESIGNS[design](rows=20_000, seed=220)
    x, y = truth.frame["x"].to_numpy(), truth.frame["y"].to_numpy()
    valid, controls = (truth.frame[list(c)].to_numpy() for c in (truth.instruments, truth.controls))
    problem = Moments.of(
        y, x, np.hstack([valid, valid[:, :3] ** 2]), controls, SamplingDesign(len(x))
    )
    oracle, regression = two_stage_least_squares(problem), least_squares(problem)
    assert abs(oracle.value - truth.effect) < 3.5 * oracle.std_error
    assert abs(regression.value - truth.effect) > 3 * regression.std_error


def test_the_nonlinear_truth():
    linear, curved = (datasets.paper(300, response=shape) for shape in ("linear", "nonlinear"))
    x = curved.frame["x"]
    np.testing.assert_allclose(
        curved.frame["y"] - np.exp(x / 2), linear.frame["y"] - 3 * x, atol=1e-9
    )
    slope = (curved.response(x + 1e-6) - curved.response(x - 1e-6)) / 2e-6
    assert curved.effect == pytest.approx(slope.mean())
    assert datasets.paper(300, treatment="binary", response="nonlinear").effect == np.exp(0.5) - 1


def test_draws_repeat_from_their_seed_and_shuffle_the_columns():
    assert datasets.strong(200, seed=1).frame.equals(datasets.strong(200, seed=1).frame)
    assert len({datasets.strong(200, seed=seed).instruments for seed in range(5)}) > 1
    with pytest.raises(InputError, match="treatment must be one of"):
        datasets.paper(200, treatment="ordinal")


def write_idx(folder, prefix, images, labels, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in (("images-idx3", images), ("labels-idx1", labels)):
        head = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
        content = head + values.astype(np.uint8).tobytes()
        path = folder / f"{prefix}-{name}-ubyte{suffix}"
        path.write_bytes(gzip.compress(content) if suffix else content)


@pytest.mark.parametrize("layout", ["plain", "gzipped", "torchvision"])
def test_images_load(tmp_path, layout):
    images, labels = np.arange(3 * 784).reshape(3, 28, 28) % 256, np.array([7, 2, 1])
    if layout == "torchvision":
        for prefix in ("train", "t10k"):
            write_idx(tmp_path / "MNIST" / "raw", prefix, images, labels)
    else:
        write_idx(tmp_path, "t10k", images, labels, ".gz" if layout == "gzipped" else "")
    loaded = datasets.load_mnist(tmp_path)
    np.testing.assert_allclose(loaded[0], images / 255)
    np.testing.assert_array_equal(loaded[1], labels)


def test_missing_or_broken_images_are_named(tmp_path):
    with pytest.raises(InputError, match="holds no IDX files"):
        datasets.load_mnist(tmp_path)
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(b"not an image")
    with pytest.raises(InputError, match="as an IDX file"):
        datasets.load_mnist(tmp_path)


def test_the_police_loader_keeps_the_papers_columns_and_complete_rows(police_file):
    raw, frame = pd.read_stata(police_file), datasets.load_police(police_file)
    assert (raw.shape, frame.shape) == ((1100, 195), (1037, 19))
    assert list(frame.select_dtypes("category").nunique().items()) == [("xid", 241), ("styr", 200)]
    np.testing.assert_array_equal(frame.astype(float), raw[frame.columns].dropna())


def test_the_police_file_may_be_saved_another_way(police_file, tmp_path):
    raw, path = pd.read_stata(police_file).drop(columns="w"), tmp_path / "police.csv"
    raw.rename(columns=str.lower).to_csv(path, sep=";", index=False)
    expected = datasets.load_police(police_file).drop(columns="w")
    pd.testing.assert_frame_equal(datasets.load_police(path), expected)


def test_a_wrong_police_file_is_refused_by_its_cause(police_file, tmp_path):
    raw, path = pd.read_stata(police_file), tmp_path / "police.dta"
    with pytest.raises(InputError, match="Cannot read"):
        datasets.load_police(path)
    for frame, cause in ((raw.drop(columns="Z"), "no column 'Z'"), (raw[1037:], "No row")):
        frame.to_stata(path)
        with pytest.raises(InputError, match=cause):
            datasets.load_police(path)


@pytest.mark.parametrize("setting", range(1, 6))
def test_guos_valid_candidates_alone_have_no_direct_effect(setting):
    truth = datasets.guo(50_000, setting=setting)
    d = truth.frame.drop(columns=["x", "y"])
    direct = np.linalg.lstsq(d, truth.frame["y"] - 3 * truth.frame["x"], rcond=None)[0]
    assert set(d.columns[np.abs(direct) < 0.03]) == set(truth.instruments) < set(truth.candidates)


def test_only_a_hidden_cause_biases_adjusted_ols_among_measured_confounders():
    biases = []
    for simulate in (datasets.observational, datasets.instrument_among_confounders):
        frame = simulate(20_000).frame
        biases.append(np.linalg.lstsq(frame.drop(columns="y"), frame["y"], rcond=None)[0][0] - 3)
    assert biases == pytest.approx([0, 0.5], abs=0.03)
