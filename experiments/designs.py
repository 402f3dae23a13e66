"""The simulated designs of the benchmarks, by name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pyro_cocoiv import datasets
from pyro_cocoiv.datasets import Simulation
from pyro_cocoiv.datasets.simulation import assemble
from pyro_cocoiv.regression.linalg import Array, standardized

# The defaults were tuned on seeds below 100, which are never reported.
FIRST_SEED = 1000

_GUO = {
    f"guo/S{setting}/{rows}": partial(datasets.guo, rows=rows, setting=setting)
    for setting, rows in ((1, 500), (2, 500), (2, 2000), (3, 2000), (4, 2000), (5, 500))
}

# For each kind: the share of the variants that are invalid, and their direct effects in units of
# a typical first stage.
_INVALID: dict[str, tuple[float, Callable[[np.random.Generator, int], Array]]] = {
    "none": (0.0, lambda rng, count: np.zeros(count)),
    "upward": (0.4, lambda rng, count: rng.uniform(0.2, 0.8, count)),
    "downward": (0.4, lambda rng, count: rng.uniform(-0.8, -0.2, count)),
    "balanced": (0.4, lambda rng, count: rng.normal(0, 0.6, count)),
    "all": (1.0, lambda rng, count: rng.normal(0, 1.8, count)),
}


def variants(kind: str, *, seed: int, rows: int = 20_000, count: int = 50) -> Simulation:
    """Unlinked genotypes that explain a tenth of the treatment, and that are all candidates."""
    rng, (share, draw) = np.random.default_rng(seed), _INVALID[kind]
    d = standardized(rng.binomial(2, rng.uniform(0.1, 0.5, count), (rows, count)).astype(float))
    typical, valid = np.sqrt(0.103 / count), count - round(share * count)
    u, v, e = rng.normal(0, np.sqrt(0.5), (3, rows))
    x = d @ (typical * rng.uniform(0.5, 1.5, count)) + u + v
    baseline = d[:, valid:] @ (typical * draw(rng, count - valid)) + u + e
    truth = assemble(rng, d[:, :valid], d[:, valid:], x, baseline)
    return replace(truth, candidates=tuple(truth.frame.columns[2:]))


VARIANTS = {f"variants/{kind}": partial(variants, kind) for kind in _INVALID} | {
    f"five_variants/{kind}": partial(variants, kind, rows=2000, count=5)
    for kind in ("none", "upward", "all")
}
DESIGNS: dict[str, Callable[..., Simulation]] = {
    "paper": datasets.paper,
    "paper/binary": partial(datasets.paper, treatment="binary"),
    "paper/within": partial(datasets.paper, dependence="within"),
    "paper/nonlinear": partial(datasets.paper, response="nonlinear"),
    "strong": datasets.strong,
    "strong/binary": partial(datasets.strong, treatment="binary"),
    "proxies": datasets.proxies,
    "ciiv": datasets.ciiv,
    "snps": datasets.snps,
    "ciiv/500": partial(datasets.ciiv, rows=500),
    "ciiv/half": partial(datasets.ciiv, direct=0.2),
    "observational": datasets.observational,
    "observational/binary": partial(
        datasets.observational, rows=1000, columns=4, treatment="binary"
    ),
    "instrument_among_confounders": datasets.instrument_among_confounders,
    "one_vs_proxies": datasets.one_vs_proxies,
    "rivals": datasets.rivals,
    "none": datasets.none,
    "paper/shared": partial(datasets.paper, dependence="shared"),
    **_GUO,
    "weak_snps": datasets.weak_snps,
    **VARIANTS,
}
SLOW_DESIGNS = ("mnist", "weak_snps")
WITH_CANDIDATES = ("ciiv/500", "ciiv/half", *_GUO, *VARIANTS)


def simulate(design: str, seed: int, mnist: Path | None = None) -> Simulation:
    """One draw of a design. ``"mnist"`` needs the folder that holds the images."""
    if design != "mnist":
        return DESIGNS[design](seed=seed)
    if mnist is None:
        raise ValueError("The mnist design needs --mnist FOLDER.")
    return datasets.mnist(*datasets.load_mnist(mnist), seed=seed)


def declarations(truth: Simulation, candidates: bool) -> dict[str, Any]:
    """The design's candidates, or else only those of its columns that are not among them."""
    if candidates:
        return {"candidates": truth.candidates}
    offered = truth.candidates or truth.controls
    return {"controls": [name for name in truth.controls if name not in offered]}
