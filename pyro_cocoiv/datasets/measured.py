"""Designs whose measured confounders are independent and of one sign, so that they nearly agree.

The effect is 3 throughout.
"""

import numpy as np

from pyro_cocoiv.datasets.simulation import Simulation, Treatment, as_treatment, assemble


def observational(
    rows: int = 2000, *, seed: int = 0, columns: int = 5, treatment: Treatment = "continuous"
) -> Simulation:
    """No instrument and nothing hidden, so adjusted OLS is right."""
    rng, binary = np.random.default_rng(seed), treatment == "binary"
    confounders = rng.normal(size=(rows, columns))
    index = confounders @ rng.uniform(0.2, 0.6, columns)
    index += rng.logistic(size=rows) if binary else rng.normal(size=rows)
    direct = rng.uniform(*((0.2, 0.6) if binary else (0.3, 1.0)), columns)
    x, baseline = as_treatment(index, treatment, index > 0), confounders @ direct
    return assemble(rng, confounders[:, :0], confounders, x, baseline + rng.normal(size=rows))


def instrument_among_confounders(
    rows: int = 2000, *, seed: int = 0, columns: int = 5
) -> Simulation:
    """One instrument, outvoted by measured confounders, and a hidden one too."""
    rng = np.random.default_rng(seed)
    instrument, confounders = np.hsplit(rng.normal(size=(rows, 1 + columns)), [1])
    x, baseline = rng.normal(size=rows) + rng.normal(size=(2, rows))
    x += 0.6 * instrument[:, 0] + confounders @ rng.uniform(0.2, 0.6, columns)
    baseline += confounders @ rng.uniform(0.3, 1.0, columns)
    return assemble(rng, instrument, confounders, x, baseline)
