import numpy as np
import pandas as pd
import pytest

from experiments.response import __main__ as study
from experiments.response import public, rivals


@pytest.mark.parametrize("name", list(study.TABLES))
def test_a_plain_sieve_comes_near_each_designs_truth(name):
    problem = study.TABLES[name](np.random.default_rng(0))
    assert len(problem.truth) == len(problem.test)
    assert not {"y", *problem.arguments["instruments"]} & set(problem.test)
    # The sieve knows nothing of the design, so a wrong truth or scale would leave it far off.
    error = np.mean((rivals.sieve(problem) - problem.truth) ** 2)
    assert error < max(problem.scale**2, problem.truth.var())


def test_demand_has_the_published_noise_and_confounding():
    frame = public.demand(np.random.default_rng(0), 100_000).frame
    season = public.season(frame["time"])
    shock = frame["x"] - 25 - (frame["fuel"] + 3) * season
    error = frame["y"] - 100 - (10 + frame["x"]) * frame["customer"] * season + 2 * frame["x"]
    assert error.std() == pytest.approx(158, rel=0.01)
    assert error.corr(shock) == pytest.approx(0.9, abs=0.005)


@pytest.mark.slow
def test_the_study_writes_its_table(tmp_path):
    sizes = ["--designs", "deepgmm/sin", "--draws", "2", "--first-seed", "0", "--jobs", "1"]
    study.main([*sizes, "--runs", str(tmp_path), "--results", str(tmp_path)])
    (row,) = pd.read_csv(tmp_path / "response/simulated.csv").itertuples()
    assert row.draws == 2
    assert row.error < row.kernel_iv
