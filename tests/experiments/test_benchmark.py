import json

import numpy as np
import pandas as pd
import pytest

from experiments import benchmark
from experiments.designs import DESIGNS
from experiments.runner import run_grid
from pyro_cocoiv import screen


def effects(design, seeds):
    draws = (DESIGNS[design](rows=2000, seed=seed) for seed in seeds)
    return [screen(truth.frame, "x", "y").effect() for truth in draws]


def covers(effect):
    return effect.interval[0] <= 3 <= effect.interval[1]


@pytest.mark.slow
def test_coverage_where_the_effect_is_identified():
    designs = ["paper", "strong", "strong/binary", "proxies", "ciiv"]
    results = [effect for design in designs for effect in effects(design, range(300, 308))]
    given = np.array([effect.conditional_interval or (np.nan, np.nan) for effect in results])
    assert np.mean((given[:, 0] <= 3) & (given[:, 1] >= 3)) >= 0.85
    assert np.mean([covers(effect) for effect in results]) >= 0.95
    assert np.median([abs((effect.estimate or np.inf) - 3) for effect in results]) < 0.05


@pytest.mark.slow
def test_few_confident_errors_where_it_is_not():
    designs = ["one_vs_proxies", "rivals", "none", "paper/shared"]
    results = [effect for design in designs for effect in effects(design, range(300, 306))]
    assert sum(e.verdict == "identified" and not covers(e) for e in results) == 0


def test_a_grid_resumes_without_repeating_or_losing_work(tmp_path):
    def work(seed):
        if seed == 2 and not (tmp_path / "mended").exists():
            raise KeyboardInterrupt
        return {"square": np.int64(seed**2), "mended": (tmp_path / "mended").exists()}

    jobs = [{"seed": seed} for seed in range(4)]
    with pytest.raises(KeyboardInterrupt):
        run_grid(work, jobs, tmp_path / "runs", 1)
    (tmp_path / "mended").touch()
    table = run_grid(work, jobs, tmp_path / "runs", 1)
    assert table["square"].tolist() == [0, 1, 4, 9]
    assert table["mended"].tolist() == [False, False, True, True]


@pytest.mark.slow
def test_the_command_writes_its_tables(tmp_path):
    folders = ["--runs", str(tmp_path), "--results", str(tmp_path), "--jobs", "1"]
    benchmark.main(["--designs", "proxies", "--draws", "1", "--paper-draws", "0", *folders])
    record = json.loads((tmp_path / "default" / "proxies-1000.json").read_text())
    row = pd.read_csv(tmp_path / "accuracy.csv", index_col=0).loc["proxies"]
    assert row["error"] == pytest.approx(record["error"], rel=1e-3)
    assert row["oracle_error"] < 0.1 < 0.5 < row["ols_error"]
