import os

import pandas as pd
import pytest

from guides.full_rank import FullRankGuide
from pyro_cocoiv import Guide, InputError, compare


def test_a_failed_fit_is_a_row_and_loses_no_other(quick, mixed_table):
    class Broken(Guide):
        def z_dist(self, inputs):
            raise ZeroDivisionError("my bug")

    guides = [Guide, Broken, FullRankGuide]
    table = compare(
        mixed_table, "x", "y", guides=guides, seeds=[0, 1], estimator=quick(), truth=2, jobs=1
    )
    assert table[["guide", "seed"]].to_numpy().tolist() == [
        [g.__name__, s] for g in guides for s in (0, 1)
    ]
    failed = table["guide"] == "Broken"
    assert table["failure"][failed].str.startswith("ZeroDivisionError: my bug").all()
    scores = [
        "elbo",
        "log_likelihood",
        "treatment_from_z",
        "mutual_information",
        "pareto_k",
        "seconds",
    ]
    assert table.loc[~failed, scores].notna().all(axis=None)
    assert (table["error"][~failed] < 0.2).all()
    assert (table["first_stage_f"][~failed] > 30).all()


@pytest.mark.slow
def test_processes_match_serial_runs_and_survive_a_crash(quick, mixed_table):
    class Fatal(Guide):
        def z_dist(self, inputs):
            os._exit(1)

    serial = compare(mixed_table, "x", "y", estimator=quick(), jobs=1)
    parallel = compare(mixed_table, "x", "y", guides=[Fatal, Guide], estimator=quick(), jobs=2)
    assert parallel["failure"][0] == "Its process died."
    numbers = ["estimate", "elbo", "log_likelihood"]
    pd.testing.assert_frame_equal(
        parallel[numbers][1:].reset_index(drop=True), serial[numbers], rtol=1e-3
    )


def test_bad_input_is_one_error(mixed_table):
    with pytest.raises(InputError, match="no column 'why'"):
        compare(mixed_table, "x", "why")
