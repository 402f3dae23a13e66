"""Pyro programs for the treatment and the outcome, chosen by ``CoCoIV(outcome_model=...)``."""

from pyro_cocoiv.outcomes.families import Binary, Censored, Count, Normal
from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.outcomes.program import Outcome

__all__ = ["Binary", "Censored", "Count", "Normal", "Observations", "Outcome"]
