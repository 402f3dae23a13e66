"""Grids on a real Dask cluster on loopback."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
import pytest
from distributed import LocalCluster

from pyro_cocoiv import compare
from pyro_cocoiv.support.parallel import run_jobs


@pytest.fixture
def global_state_is_untouched():
    """Switched off here: Dask's own threads draw from Python's generator."""


@pytest.fixture(scope="module")
def scheduler():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster.scheduler_address


@pytest.mark.slow
def test_a_cluster_gives_the_serial_results(quick, mixed_table, scheduler):
    grid = partial(compare, mixed_table, "x", "y", seeds=[0, 1], estimator=quick())
    serial, remote = (t.drop(columns="seconds") for t in (grid(jobs=1), grid(scheduler=scheduler)))
    assert serial["failure"].isna().all()
    # Dask's workers have one BLAS thread, and this process may round with more.
    pd.testing.assert_frame_equal(remote, serial, rtol=1e-4)


@pytest.mark.slow
def test_killing_a_worker_loses_no_result(scheduler, tmp_path):
    def job(number, marker):
        if number == 3 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), 9)
        return number**2

    jobs = [partial(job, number, tmp_path / "killed") for number in range(6)]
    assert dict(run_jobs(jobs, -1, scheduler)) == {number: number**2 for number in range(6)}
    assert (tmp_path / "killed").exists()


def test_fits_in_threads_do_not_corrupt_each_other(quick, mixed_table):
    def estimate(seed):
        return quick(seed=seed).fit(mixed_table, "x", "y").effect().estimate

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(estimate, [0, 1])) == pytest.approx(
            [estimate(0), estimate(1)], rel=1e-6
        )
