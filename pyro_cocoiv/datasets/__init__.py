"""Simulators that return their truth, and loaders for public data."""

from pyro_cocoiv.datasets.loaders import load_401k, load_card, load_mnist, load_police
from pyro_cocoiv.datasets.measured import instrument_among_confounders, observational
from pyro_cocoiv.datasets.mixtures import mixed
from pyro_cocoiv.datasets.published import mnist, paper
from pyro_cocoiv.datasets.simulation import Simulation
from pyro_cocoiv.datasets.stress import (
    ciiv,
    guo,
    none,
    one_vs_proxies,
    proxies,
    rivals,
    snps,
    strong,
    weak_snps,
)

__all__ = [
    "Simulation",
    "ciiv",
    "guo",
    "instrument_among_confounders",
    "load_401k",
    "load_card",
    "load_mnist",
    "load_police",
    "mixed",
    "mnist",
    "none",
    "observational",
    "one_vs_proxies",
    "paper",
    "proxies",
    "rivals",
    "snps",
    "strong",
    "weak_snps",
]
