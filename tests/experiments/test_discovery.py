import numpy as np
import pandas as pd
import pytest

from experiments.discovery import fit_odds, real, simulated
from experiments.discovery.__main__ import main
from experiments.runner import RESULTS
from experiments.studies import Case
from pyro_cocoiv.priors import FITTED, Odds


@pytest.mark.slow
def test_the_command_writes_its_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(real, "TEXTBOOK_CASES", {"openness": real.TEXTBOOK_CASES["openness"]})
    folders = ["--runs", str(tmp_path / "runs"), "--results", str(tmp_path), "--jobs", "1"]
    main(["--designs", "proxies", "guo/S4/2000", "--draws", "2", "--subsamples", "3", *folders])
    results = tmp_path / "discovery"
    headlines = pd.read_csv(results / "headlines.csv", index_col=[0, 1]).loc["studies"]
    assert headlines.loc["subsamples: identified"].tolist() == [0, 3]
    assert headlines.loc["IV studies: accepted in the first three"].tolist() == [3, 3]
    table = pd.read_csv(results / "simulated.csv", index_col=[0, 1])
    assert (
        table["length"]["candidates", "guo/S4/2000"] < 1 < table["length"]["roles", "guo/S4/2000"]
    )
    assert (results / "calibration.png").read_bytes().startswith(b"\x89PNG")


def test_a_refused_table_counts_as_a_miss(mixed_table, tmp_path, monkeypatch):
    mixed_table.head(20).to_csv(tmp_path / "few.csv", index=False)
    monkeypatch.setattr(
        real, "catalogue", lambda data: {"few": Case("few.csv", "x", "y", ("offer",))}
    )
    record = real.screen_whole("few", "kept", tmp_path, pd.DataFrame([FITTED], ["few"]))
    assert (record["verdict"], record["accepted_alone"]) == ("refused", False)


def test_calibration_counts_each_column_once_in_its_bin():
    draws = pd.DataFrame(
        {
            "design": ["a", "b"],
            "declared": ["roles", "candidates"],
            "probability": [[0.02, 1.0], [0.9, 0.08]],
            "valid": [[False, True], [False, False]],
        }
    )
    table = simulated.calibration_table(draws).loc["all"]
    assert table.to_numpy().ravel().tolist() == pytest.approx([2, 0.05, 0, 2, 0.95, 0.5])


def test_the_default_odds_are_those_that_the_command_fitted():
    table = pd.read_csv(RESULTS / "discovery/odds.csv", index_col=0)
    assert table.loc[fit_odds.EVERY_STUDY].to_dict() == pytest.approx(FITTED._asdict(), abs=0.006)


def test_the_fit_recovers_the_odds_that_chose_the_instruments():
    rng, truth, tables = np.random.default_rng(0), Odds(-1, 2, -1, 0, -3, 0.5, 0.7), []
    for _ in range(600):
        traits = np.column_stack([np.ones(3), rng.normal(size=(3, 5))])
        odds = np.exp(traits @ truth[:-1])
        chances = truth.ceiling * odds / (1 + odds.sum())
        accepted = rng.multinomial(1, [*chances, 1 - chances.sum()])[:3] == 1
        tables.append({"traits": traits[None], "relevant": np.ones(3), "accepted": accepted})
    assert fit_odds.fit(pd.DataFrame(tables)) == pytest.approx(truth, abs=0.6)
