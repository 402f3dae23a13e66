"""Record a lone pair's loss once and replay it without Python, as Pyro's ``Jit`` ELBOs do."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.training.batches import Stacked
from pyro_cocoiv.training.elbo import Objective, Terms
from pyro_cocoiv.training.ensemble import Ensemble


def can_trace(ensemble: Ensemble) -> bool:
    """A trace freezes Python's branches, so it is kept to the stock classes, which have none."""
    first, *others = ensemble.pairs
    stock = type(first.model) is Model and type(first.guide) is Guide
    return stock and not others and not ensemble.weights.is_cuda and hasattr(torch.jit, "trace")


def traced_terms(
    ensemble: Ensemble, objective: Objective, example: Stacked
) -> Callable[[Stacked], Terms]:
    """``ensemble.terms`` for batches shaped like ``example``."""

    def terms(d: Tensor, treatment: Tensor, outcome: Tensor, *parameters: Tensor) -> Terms:
        # Passing the parameters in makes the tracer treat them as inputs, not constants.
        return ensemble.terms(objective, Stacked(d, treatment, outcome, example.total))

    inputs = (*example[:3], *ensemble.parameters)
    # Recording must not use up random numbers, or a resumed fit would differ from an unbroken one.
    with torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        recorded = torch.jit.trace(terms, inputs, check_trace=False, strict=False)

    def replay(batch: Stacked) -> Terms:
        # The optimising executor takes longer to warm up than these fits take to run.
        with torch.jit.optimized_execution(False):
            return recorded(*batch[:3], *ensemble.parameters)

    return replay
