import sys

import pandas as pd
import pytest

from experiments import features


@pytest.mark.slow
def test_the_benchmark_writes_a_row_for_each_feature_that_is_asked_for(tmp_path):
    names = ["screen/cluster", "summary", "compliance", "simulate", "load", "read/dta"]
    sizes = ["--rows", "400", "200", "--epochs", "1", "--results", str(tmp_path)]
    features.main([*sizes, "--only", "cocoiv/h*", *names])
    table = pd.read_csv(tmp_path / "features.csv", index_col="feature")
    assert list(table.index) == [*names, "cocoiv/help"]
    assert list(table) == [f"{a}_{b}" for a in ("seconds", "mb") for b in (200, 400, "growth")]
    measured = table.loc[names] if sys.platform == "linux" else table.loc[names, :"seconds_growth"]
    assert measured.notna().all(axis=None)


def test_an_unknown_feature_is_refused_with_the_names(capsys):
    with pytest.raises(SystemExit):
        features.main(["--only", "sumary"])
    assert "effect/kernel_iv" in capsys.readouterr().err
