"""A response that may jump at a known dose, as where a subsidy or a tax bracket starts."""

import pyro

from pyro_cocoiv import outcomes


class ThresholdResponse(outcomes.GaussianProcess):
    """h(x, w) = the default's smooth response + jump · [x ≥ threshold]."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def response(self, rows: outcomes.Observations) -> outcomes.Function:
        smooth = super().response(rows)
        jump = pyro.sample("jump", self.prior(rows.outcome_scale))
        return lambda treatment: smooth(treatment) + jump * (treatment >= self.threshold)
