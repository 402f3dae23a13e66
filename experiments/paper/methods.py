"""Every method that the tables compare, by the name of its row."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from experiments.paper.ablations import NoPredictionModel, SinglePredictionModel
from models.gaussian_prior import GaussianPriorModel
from models.mixture_prior import MixturePriorModel
from pyro_cocoiv import CoCoIV
from pyro_cocoiv.baselines import METHODS, Baseline
from pyro_cocoiv.baselines.neural import NeuralBaseline

PAPER, DEFAULT = "CoCoIV.paper", "CoCoIV default"
NEURAL = [name for name, method in METHODS.items() if issubclass(method, NeuralBaseline)]
# Each row of Figure 3's sweep, with its β. The published method has β = 5.
SWEEP = {PAPER if beta == 5 else f"beta {beta}": beta for beta in (0, 1, 2, 5, 8, 10, 20)}
VARIANTS: dict[str, dict[str, Any]] = {
    "w/o pred": {"model": SinglePredictionModel},
    "w/o aux": {"model": NoPredictionModel},
    "only VAE": {"model": GaussianPriorModel},
    "only VaDE": {"model": MixturePriorModel},
    **{name: {"information_weight": float(beta)} for name, beta in SWEEP.items()},
}

_BRIEFLY = {"epochs": 1, "pretrain_epochs": 1, "hidden": 8, "steps": 2, "draws": 2}


def cocoiv(name: str, seed: int, quick: bool, settings: Mapping[str, Any] | None = None) -> CoCoIV:
    """The default method, the published one or a variant of it, with a data set's ``settings``."""
    if name == DEFAULT:
        estimator = CoCoIV(seed=seed, progress=False)
    else:
        estimator = CoCoIV.paper(seed=seed, progress=False, **VARIANTS[name], **(settings or {}))
    return estimator.set_params(**_known(_BRIEFLY, estimator.settings)) if quick else estimator


def rival(name: str, seed: int, quick: bool, **changes: Any) -> Baseline:
    """A rival with its authors' settings."""
    shared = {"seed": seed, "progress": False, **(_BRIEFLY if quick else {})}
    return METHODS[name](**_known(shared, METHODS[name]), **changes)


def applies(name: str, treatment: str) -> bool:
    """Whether a method takes this type of treatment."""
    return treatment == "binary" or not (name in METHODS and METHODS[name].binary_only)


def _known(settings: Mapping[str, Any], holder: Any) -> dict[str, Any]:
    return {field.name: settings[field.name] for field in fields(holder) if field.name in settings}
