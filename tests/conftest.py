import random

import arviz  # noqa: F401  Its first import of a day writes a file, for which workers would race.
import matplotlib
import numpy as np
import pandas as pd
import pyro
import pytest
import rich.console  # noqa: F401  It draws from Python's generator when first imported.
import torch

from pyro_cocoiv import CoCoIV, datasets

# The networks are tiny, so more threads only add overhead.
torch.set_num_threads(1)
matplotlib.use("Agg")

QUICK = {"epochs": 3, "epoch_steps": 8, "draws": 4, "progress": False, "device": "cpu"}


def global_state():
    return {
        "torch": torch.get_rng_state().tolist(),
        "numpy": str(np.random.get_state()),  # noqa: NPY002
        "python": random.getstate(),
        "parameters": sorted(pyro.get_param_store().keys()),
        "pyro validation": (
            pyro.infer.is_validation_enabled(),
            pyro.poutine.util._VALIDATION_ENABLED,
        ),
        "torch validation": torch.distributions.Distribution._validate_args,
        "threads": torch.get_num_threads(),
    }


@pytest.fixture(autouse=True)
def global_state_is_untouched():
    """Every test doubles as a check that the library leaks nothing."""
    before = global_state()
    yield
    assert [name for name, value in global_state().items() if value != before[name]] == []


@pytest.fixture
def own_state():
    """For tests that drive Pyro and torch themselves."""
    with torch.random.fork_rng([]), pyro.get_param_store().scope():
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="session")
def quick():
    """Builds an estimator that trains for a moment only."""
    return lambda **changes: CoCoIV(**{**QUICK, **changes})


@pytest.fixture(scope="session")
def strong():
    return datasets.strong(2000, seed=201)


@pytest.fixture(scope="session")
def strong_fit(quick, strong):
    return quick(epochs=6).fit(strong.frame, "x", "y")


@pytest.fixture(scope="session")
def police_file(tmp_path_factory):
    """A simulated Stata panel in the shape of the police-force file. The effect of S is 5.

    It has 195 columns, and 1,037 complete rows on 241 cities. The grant Z is the instrument.
    """
    rng, rows = np.random.default_rng(440), 1100
    city, year = np.arange(rows) % 241, np.arange(rows) // 241
    measured = """P2 Male_Pct Female_HH_Pct Poverty Unemployment_Rate Median_HH_Income NH_White_Pct
        NH_Black_Pct Hispanic_Pct Age_0_14_Pct Age_15_24_Pct Age_25_44_Pct Age_45_Plus_Pct"""
    names = [*measured.split(), *(f"other{number}" for number in range(176))]
    frame = pd.DataFrame(rng.normal(size=(rows, len(names))), columns=names).copy()
    grant, crime, size = rng.exponential(size=rows), rng.normal(size=rows), rng.normal(size=241)
    officers = 50 + 10 * size[city] + year + 2 * grant + crime
    frame = frame.assign(
        xid=city + 1,
        styr=10 * (city % 40) + year,
        w=rng.uniform(0.5, 2, 241)[city],
        Z=grant,
        S=officers,
        llarrest_tot_white=5 * officers + 30 * size[city] + 4 * crime + 3 * rng.normal(size=rows),
        Median_HH_Income=50_000 + 9000 * frame["Median_HH_Income"],
    )
    frame.loc[1037:, "Poverty"] = np.nan
    path = tmp_path_factory.mktemp("police") / "main_data_all.dta"
    frame.to_stata(path, write_index=False)
    return path


@pytest.fixture
def mixed_table():
    """One instrument and controls of every kind, with gaps. The effect is 2."""
    rng = np.random.default_rng(0)
    rows = 600
    offer, u = rng.random(rows) < 0.5, rng.normal(size=rows)
    income, region = rng.normal(size=rows), rng.choice(["north", "south", "west"], rows)
    x = 2 * offer + u + 0.5 * rng.normal(size=rows)
    y = 2 * x + income + (region == "west") + u + 0.5 * rng.normal(size=rows)
    age = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(40, 10, rows))
    columns = {"x": x, "y": y, "offer": offer, "income": income, "region": region, "age": age}
    return pd.DataFrame(columns)
