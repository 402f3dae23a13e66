"""The simulated designs of the benchmark, by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pyro_cocoiv import datasets
from pyro_cocoiv.datasets import Simulation

DESIGNS: dict[str, Callable[..., Simulation]] = {
    "paper": datasets.paper,
    "paper/binary": partial(datasets.paper, treatment="binary"),
    "paper/within": partial(datasets.paper, dependence="within"),
    "strong": datasets.strong,
    "strong/binary": partial(datasets.strong, treatment="binary"),
    "proxies": datasets.proxies,
    "ciiv": datasets.ciiv,
    "snps": datasets.snps,
    "weak_snps": datasets.weak_snps,
    "ciiv/500": partial(datasets.ciiv, rows=500),
    "ciiv/half": partial(datasets.ciiv, direct=0.2),
    "one_vs_proxies": datasets.one_vs_proxies,
    "rivals": datasets.rivals,
    "none": datasets.none,
    "paper/shared": partial(datasets.paper, dependence="shared"),
    "paper/nonlinear": partial(datasets.paper, response="nonlinear"),
}


def simulate(design: str, seed: int, mnist: Path | None = None) -> Simulation:
    """One draw of a design. ``"mnist"`` needs the folder that holds the images."""
    if design != "mnist":
        return DESIGNS[design](seed=seed)
    if mnist is None:
        raise ValueError("The mnist design needs --mnist FOLDER.")
    return datasets.mnist(*datasets.load_mnist(mnist), seed=seed)
