"""Designs that test the search for instruments, including some in which it must not succeed.

The effect is 3 throughout, and ``u`` is the hidden confounder.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import toeplitz

from pyro_cocoiv.datasets.simulation import (
    Simulation,
    Treatment,
    as_treatment,
    assemble,
    gaussian_process,
)
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array

_GUO_DIRECT = {
    1: (0, 0, 0, 0, 0, 0, 0.1, 0.1, -0.5, -1),
    2: (0, 0, 0, 0, 0.1, 0.1, -1 / 3, -2 / 3, -1, -4 / 3),
    3: (0, 0, 0, 0, 0.1, 0.1, -1 / 6, -1 / 3, -1 / 2, -2 / 3),
    4: (0, 0, 0.1, -0.8, -0.4, 0.6),
    5: (0, 0, 0.1, -0.8, -0.4, 0.2),
}


def strong(rows: int = 5000, *, seed: int = 0, treatment: Treatment = "continuous") -> Simulation:
    """Three independent instruments, seven confounded columns and a large OLS bias."""
    rng = np.random.default_rng(seed)
    valid = rng.normal(size=(rows, 3))
    others, index, baseline = _confounded(rng, rows, columns=7, factors=2, direct=0.3)
    for column in valid.T:
        index += 0.4 * column + 0.6 * gaussian_process(rng, column)
    return assemble(rng, valid, others, as_treatment(index, treatment, index > 0), baseline)


def none(rows: int = 5000, *, seed: int = 0) -> Simulation:
    """Six confounded columns and no instrument."""
    rng = np.random.default_rng(seed)
    others, x, baseline = _confounded(rng, rows, columns=6, factors=3, direct=0.5)
    return assemble(rng, np.empty((rows, 0)), others, x, baseline)


def proxies(rows: int = 5000, *, seed: int = 0, instruments: int = 3) -> Simulation:
    """Independent instruments, outvoted by eight proxies that agree on a wrong effect."""
    rng = np.random.default_rng(seed)
    valid, u = rng.normal(size=(rows, instruments)), rng.normal(size=rows)
    others = np.outer(u, rng.uniform(0.6, 1.2, 8)) + 1.2 * rng.normal(size=(rows, 8))
    x = valid @ rng.uniform(0.3, 0.6, instruments) + u + 0.7 * rng.normal(size=rows)
    return assemble(rng, valid, others, x, 2 * u + 0.7 * rng.normal(size=rows))


def one_vs_proxies(rows: int = 5000, *, seed: int = 0) -> Simulation:
    """One instrument against one block of proxies. The effect is not identified."""
    return proxies(rows, seed=seed, instruments=1)


def rivals(rows: int = 5000, *, seed: int = 0) -> Simulation:
    """Four independent columns, one valid, each with its own effect. Not identified."""
    rng = np.random.default_rng(seed)
    d, u = rng.normal(size=(rows, 4)), rng.normal(size=rows)
    direct = rng.uniform(0.3, 1.2, 3) * rng.choice([-1, 1], 3)
    x = d @ rng.uniform(0.4, 0.8, 4) + u + 0.5 * rng.normal(size=rows)
    baseline = d[:, 1:] @ direct + 1.5 * u + 0.5 * rng.normal(size=rows)
    return assemble(rng, d[:, :1], d[:, 1:], x, baseline)


def ciiv(rows: int = 2000, *, seed: int = 0, direct: float = 0.4) -> Simulation:
    """Windmeijer et al.'s 21 correlated candidates, of which the nine valid are a plurality.

    Six have the direct effect ``direct``, and six have half of it.
    """
    rng = np.random.default_rng(seed)
    d = rng.normal(size=(rows, 21)) @ np.linalg.cholesky(toeplitz(0.5 ** np.arange(21))).T
    v, noise = rng.normal(size=(2, rows))
    baseline = d[:, :12] @ np.repeat([direct, direct / 2], 6)
    baseline += 0.25 * v + np.sqrt(1 - 0.25**2) * noise
    truth = assemble(rng, d[:, 12:], d[:, :12], 0.4 * d.sum(axis=1) + v, baseline)
    return replace(truth, candidates=tuple(truth.frame.columns[2:]))


def guo(rows: int = 500, *, seed: int = 0, setting: int = 1) -> Simulation:
    """Settings 1 to 5 of Guo (2023): correlated candidates, some with violations hard to detect.

    Ten controls are correlated with them.
    """
    if setting not in _GUO_DIRECT:
        raise InputError(f"setting must be from 1 to 5, not {setting!r}.")
    rng, direct = np.random.default_rng([seed, setting]), np.array(_GUO_DIRECT[setting])
    count, ramp = len(direct), np.linspace(0.1, 1, 10)
    d = rng.multivariate_normal(
        np.zeros(count + 10), toeplitz(0.5 ** np.arange(count + 10)), rows, method="cholesky"
    )
    v, noise = rng.normal(size=(2, rows))
    x = d @ np.append(np.full(count, 0.5), ramp + 1) + v
    baseline = d @ np.append(direct, ramp + 0.5) + 0.8 * v + 0.6 * noise
    names = [*(f"z{j + 1}" for j in range(count)), *(f"w{j + 1}" for j in range(10))]
    valid = np.sum(direct == 0)
    truth = assemble(rng, d[:, :valid], d[:, valid:], x, baseline, labels=names)
    return replace(truth, candidates=tuple(names[:count]))


def snps(
    rows: int = 20_000,
    *,
    seed: int = 0,
    variants: int = 30,
    invalid: int = 12,
    slopes: tuple[float, float] = (0.08, 0.2),
) -> Simulation:
    """Mendelian randomisation: independent genotypes, some with a direct effect of one sign."""
    rng = np.random.default_rng(seed)
    d = rng.binomial(2, rng.uniform(0.15, 0.5, variants), (rows, variants)).astype(float)
    u = rng.normal(size=rows)
    x = d @ rng.uniform(*slopes, variants) + u + rng.normal(size=rows)
    baseline = d[:, :invalid] @ rng.uniform(0.05, 0.2, invalid) + u + rng.normal(size=rows)
    return assemble(rng, d[:, invalid:], d[:, :invalid], x, baseline)


def weak_snps(rows: int = 20_000, *, seed: int = 0) -> Simulation:
    """:func:`snps` with 200 variants, 60 of them invalid, whose typical F statistic is ten."""
    return snps(rows, seed=seed, variants=200, invalid=60, slopes=(0.02, 0.08))


def _confounded(
    rng: np.random.Generator, rows: int, columns: int, factors: int, direct: float
) -> tuple[Array, Array, Array]:
    """Columns that share factors with the treatment and outcome, and their part in each."""
    u, c = rng.normal(size=rows), rng.normal(size=(rows, factors))
    d = c @ rng.normal(size=(factors, columns)) + rng.normal(size=(rows, columns))
    d += 0.6 * np.outer(u, rng.random(columns) < 0.5)
    x = c @ rng.normal(0, 0.7, factors) + d @ rng.normal(0, 0.2, columns) + u
    y = gaussian_process(rng, c) + d @ rng.normal(0, direct, columns) + 2 * u
    return d, x + 0.5 * rng.normal(size=rows), y + 0.5 * rng.normal(size=rows)
