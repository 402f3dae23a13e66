"""The models of the paper's Table 8."""

from torch import Tensor

from pyro_cocoiv import Model


class SinglePredictionModel(Model):
    """The row "w/o pred": there is no p(x | z), and x̂ comes from f(x | z, c)."""

    def prediction_terms(
        self, z: Tensor, c: Tensor, treatment: Tensor, outcome: Tensor
    ) -> dict[str, Tensor]:
        from_zc = self.treatment_from_zc_dist(z, c)
        return {
            "treatment_from_zc": from_zc.log_prob(treatment),
            "outcome_from_zc": self.outcome_term(from_zc.mean.detach(), c, outcome),
        }


class NoPredictionModel(Model):
    """The row "w/o aux": neither the treatment nor the outcome is predicted."""

    def prediction_terms(
        self, z: Tensor, c: Tensor, treatment: Tensor, outcome: Tensor
    ) -> dict[str, Tensor]:
        return {}
