import numpy as np
import pandas as pd
import pytest

from experiments.paper import methods, plan, tables
from experiments.paper.__main__ import main
from experiments.paper.cases import COVARIATES, Sources
from experiments.paper.protocol import ESTIMATORS
from experiments.paper.replication import replicate
from experiments.runner import RESULTS
from pyro_cocoiv import InputError, datasets


def write_digits(folder):
    """Small images in MNIST's format, in which the digit brightens the last 21 pixels."""
    rng = np.random.default_rng(460)
    labels = rng.integers(10, size=5000)
    images = rng.integers(100, size=(5000, 121)) + 15 * np.outer(labels, np.arange(121) >= 100)
    for name, values in (("images-idx3", images.reshape(-1, 11, 11)), ("labels-idx1", labels)):
        header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
        (folder / f"t10k-{name}-ubyte").write_bytes(header + values.astype(np.uint8).tobytes())


@pytest.fixture(scope="module")
def quick_run(tmp_path_factory, police_file):
    folder = tmp_path_factory.mktemp("paper")
    write_digits(folder)
    options = {"--mnist": folder, "--police": police_file, "--runs": folder, "--jobs": 2}
    arguments = ["--quick", *(str(word) for pair in options.items() for word in pair)]
    main(arguments)
    return arguments, folder / "quick"


def read(quick_run, name):
    return pd.read_csv(quick_run[1] / "results" / f"{name}.csv", index_col=[0, 1, 2])


@pytest.mark.slow
def test_quick_mode_fills_every_table_and_figure_that_is_committed(quick_run):
    written = {path.name for path in (quick_run[1] / "results").iterdir()}
    assert written == {path.name for path in (RESULTS / "paper").iterdir()}
    assert {"figure_2.png", "figure_3.png", "fresh.csv"} < written
    for name in plan.PARTS:
        table = read(quick_run, name).drop("constant", level="method", errors="ignore")
        assert np.isfinite(table["ours"]).all(), name
    fresh = read(quick_run, "fresh").xs("2sls", level="estimator")
    truth = datasets.paper(1000, seed=3000).frame
    ols_error = abs(np.polyfit(truth["x"], truth["y"], 1)[0] - 3)
    assert fresh["error"]["continuous_linear", "OLS"] == pytest.approx(ols_error, rel=1e-3)
    assert len(fresh) == 11 + 2 * 8


@pytest.mark.slow
def test_the_real_rows_match_the_paper_and_the_simulated_panel_gives_its_effect(quick_run):
    table = read(quick_run, "table_3").xs("2sls", level="measure")
    scores = table.loc["401k_eligibility"].loc[["UAS", "WAS"]]
    np.testing.assert_allclose(scores["ours"], scores["published"], atol=0.00501)
    police = table.loc["police", "OLS"]
    assert police["default"] == pytest.approx(5, abs=0.25)
    assert police["default_verdict"] == "unconfirmed 1"


@pytest.mark.slow
def test_a_second_run_repeats_only_what_is_missing(quick_run):
    arguments, folder = quick_run
    before, jobs = read(quick_run, "table_10"), folder / "replications"
    lost = jobs / "binary_linear_within-simulated-CoCoIV.paper-0.json"
    lost.unlink()
    kept = {path: path.stat().st_mtime_ns for path in jobs.iterdir()}
    main([*arguments, "--only", "table_10", "--jobs", "1"])
    assert {path: path.stat().st_mtime_ns for path in jobs.iterdir() if path != lost} == kept
    pd.testing.assert_frame_equal(read(quick_run, "table_10"), before)


def test_the_authors_files_are_split_as_marked_and_their_latents_are_never_read(tmp_path):
    case = Sources(rows=500).load("continuous_linear_independent")
    frame = pd.concat([case.test.assign(split="test"), case.train.assign(split="Train")])
    frame = frame.rename(columns={"x": "X", "y": "Y"}).assign(Z0=frame["x"], C0=frame["y"])
    frame.to_csv(tmp_path / "continuous_linear_independent.csv.gz", index=False)
    job = {"data": "continuous_linear_independent", "origin": "authors", "method": "UAS", "seed": 0}
    record = replicate(**job, sources=Sources(authors=tmp_path), quick=False)
    z, x, y = case.test[list(COVARIATES)].mean(axis=1), case.test["x"], case.test["y"]
    assert record["2sls"] == pytest.approx(((z @ y / (z @ x) - 3) * x).abs().mean())
    frame.replace("test", "validation").to_csv(tmp_path / f"{job['data']}.csv.gz", index=False)
    with pytest.raises(InputError, match="split must mark every row"):
        Sources(authors=tmp_path).load(job["data"])


def test_a_missing_file_stops_the_run_before_any_work(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--data", str(tmp_path), "--runs", str(tmp_path), "--only", "table_11"])
    assert "binary_linear_shared.csv.gz" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("variant", "terms"),
    [("w/o pred", {"treatment_from_zc", "outcome_from_zc"}), ("w/o aux", set())],
)
def test_the_ablations_drop_the_terms_that_they_name(variant, terms):
    fit = methods.cocoiv(variant, 0, quick=True).fit(datasets.paper(200).frame, "x", "y")
    assert set(fit.history.filter(like="_from_")) == terms


def test_a_table_puts_each_figure_in_its_place():
    data = "binary_linear_independent"
    runs = pd.DataFrame(
        [
            (data, "authors", methods.PAPER, 0.2, None),
            (data, "authors", methods.PAPER, 0.4, None),
            (data, "authors", methods.DEFAULT, 0.1, "identified"),
            (data, "authors", methods.DEFAULT, None, "no_instrument"),
        ],
        columns=["data", "origin", "method", "2sls", "verdict"],
    )
    cells = [(data, methods.PAPER), (data, methods.DEFAULT), ("police", "UAS")]
    ran, skipped = (row for _, row in tables.side_by_side(runs, cells, ["2sls"]).iterrows())
    assert ran.iloc[:8].tolist() == pytest.approx(
        [0.26, 0.09, 0.3, 0.02**0.5, 2, 0.1, np.nan, 1], nan_ok=True
    )
    assert ran["default_verdict"] == "identified 1; no_instrument 1"
    assert (skipped["published"], skipped["origin"]) == (6.96, "not run")


def test_every_published_figure_has_a_cell_and_the_counts_are_the_stated_ones():
    cells = {cell for own in plan.PARTS.values() for cell in own}
    assert set(tables.published().index.droplevel("measure")) <= cells
    assert set(tables.published().index.unique("measure")) == {*ESTIMATORS, "C vs D2"}
    counts = plan.Counts()
    assert counts.of("binary_linear_within", "w/o pred") == 20
    assert counts.of("binary_linear_mnist", methods.PAPER) == 5


def test_rerunning_the_default_keeps_every_other_cell(tmp_path):
    old = pd.DataFrame({"data": list("ab"), "ours": [1.5, 2.5], "default": [3.0, 4.0]})
    old.to_csv(tmp_path / "table.csv", index=False)
    tables.update_default(old.set_index("data").assign(ours=np.nan, default=5.0), tmp_path, "table")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "table.csv"), old.assign(default=5))
