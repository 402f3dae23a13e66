"""Pyro programs for the treatment and the outcome, chosen by ``CoCoIV(outcome_model=...)``."""

from pyro_cocoiv.outcomes.distributions import Additive, Threshold
from pyro_cocoiv.outcomes.families import Binary, Censored, Count, Normal
from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.outcomes.process.program import GaussianProcess
from pyro_cocoiv.outcomes.program import Family, Function, Outcome, PotentialOutcomes

__all__ = [
    "Additive",
    "Binary",
    "Censored",
    "Count",
    "Family",
    "Function",
    "GaussianProcess",
    "Normal",
    "Observations",
    "Outcome",
    "PotentialOutcomes",
    "Threshold",
]
