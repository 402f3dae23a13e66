"""The simulated designs of the benchmarks, by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pyro_cocoiv import datasets
from pyro_cocoiv.datasets import Simulation

# The defaults were tuned on seeds below 100, which are never reported.
FIRST_SEED = 1000

_GUO = {
    f"guo/S{setting}/{rows}": partial(datasets.guo, rows=rows, setting=setting)
    for setting, rows in ((1, 500), (2, 500), (2, 2000), (3, 2000), (4, 2000), (5, 500))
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
}
WITH_CANDIDATES = ("ciiv/500", "ciiv/half", *_GUO)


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
