"""The Pyro program for the treatment and the outcome."""

from collections.abc import Callable
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from pyro_cocoiv.outcomes.distributions import Additive, Averaged, Threshold
from pyro_cocoiv.outcomes.observations import Observations

# The outcome's distribution at an index, and each row's expected outcome at some treatments.
Family = Callable[[Tensor], dist.TorchDistribution]
Expected = Callable[[Tensor], Tensor]
# Each row's share of the index, at some treatments or at some values of the hidden cause.
Function = Callable[[Tensor], Tensor]

_STEP = 1e-4


class Outcome:
    """An instrumental-variable model as a Pyro program. Every outcome model extends it.

    For each row, with instruments z and controls w::

        u         ~ Normal(0, 1)                  the hidden cause, summed out given x
        treatment = first_stage(z, w) + σ·u       or, if binary, whether that is positive
        outcome   ~ family(response(treatment, w) + confounding(u))

    Override ``family`` to make your own. The three functions g, h and λ are lines unless you
    override ``first_stage``, ``response`` or ``confounding``.

    ``effect`` is the mean over rows of the expected outcome's slope in the treatment, or of its
    step between the arms. An instance is saved as its attributes, so keep those plain.

    Attributes
    ----------
    prior_width
        The coefficients' prior standard deviation, in those of the variables that they join.
    linear
        Whether a binary treatment also gets the linear first stage, as it does in 2SLS.
    estimand
        What ``effect`` is, for the summary.
    """

    prior_width = 5.0
    linear = False
    estimand = "the average effect on the outcome's own scale"

    def __call__(self, rows: Observations) -> Expected:
        """Sample every site. ``pyro.do`` on ``"treatment"`` leaves each row its hidden cause."""
        selection, family = self.first_stage(rows), self.family(rows)
        response, confounding = self.response(rows), self.confounding(rows)

        def index(treatment: Tensor) -> Tensor:
            return response(treatment) + confounding(hidden)

        def expected(treatment: Tensor) -> Tensor:
            return (masses * self.expectation(index(treatment), family)).sum(-2)

        with pyro.plate("rows", len(rows), dim=-1), poutine.scale(scale=rows.weights):
            with poutine.trace() as chosen:
                given = pyro.sample("treatment", selection.treatment, obs=rows.treatment)
            # The treatment that the row would choose, which an intervention does not change.
            natural: Any = chosen.trace.nodes["treatment"]["value"]
            hidden, masses = selection.hidden(natural)
            pyro.sample("outcome", Averaged(family(index(given)), masses), obs=rows.outcome)
        self.report(rows, expected, natural)
        return expected

    def family(self, rows: Observations) -> Family:
        """Sample the likelihood's own latents, and return it as a function of the index."""
        raise NotImplementedError

    def first_stage(self, rows: Observations) -> Additive | Threshold:
        """g: how the instruments, the controls and the hidden cause set the treatment."""
        inputs = torch.cat([rows.instruments, rows.controls], dim=1)
        if rows.binary_treatment and not self.linear:
            return Threshold(self.regression("first_stage", inputs, 0.0, 1.0))
        center, scale = rows.treatment_center, rows.treatment_scale
        index = self.regression("first_stage", inputs, center, scale)
        return Additive(index, pyro.sample("treatment_noise", self.noise_prior(scale)))

    def response(self, rows: Observations) -> Function:
        """h: what the treatment and the controls add to the index."""
        baseline, slope = self.baseline(rows), self.slope(rows)
        return lambda treatment: baseline + slope * (treatment - rows.treatment_center)

    def confounding(self, rows: Observations) -> Function:
        """λ: what the hidden cause adds to the index. Its mean must be zero."""
        weight = pyro.sample("confounding", self.prior(self.index_scale(rows)))
        return lambda hidden: weight * hidden

    def baseline(self, rows: Observations) -> Tensor:
        """Each row's index at the mean treatment."""
        center, scale = self.index_center(rows), self.index_scale(rows)
        return self.regression("baseline", rows.controls, center, scale)

    def slope(self, rows: Observations) -> Tensor:
        """What a unit of the treatment adds to the index: one number, or one for each row."""
        return pyro.sample("slope", self.prior(self.index_scale(rows) / rows.treatment_scale))

    def expectation(self, index: Tensor, family: Family) -> Tensor:
        """The quantity that ``effect`` is a change in."""
        return family(index).mean

    def report(self, rows: Observations, expected: Expected, treatment: Tensor) -> None:
        """Record ``effect``, and weigh it by the user's prior."""
        step = _STEP * rows.treatment_scale
        low, high = (0.0, 1.0) if rows.binary_treatment else (treatment - step, treatment + step)
        effect = rows.mean(
            (expected(torch.as_tensor(high)) - expected(torch.as_tensor(low))) / (high - low)
        )
        pyro.deterministic("effect", effect)
        if rows.effect_prior is not None:
            pyro.factor("effect_prior", dist.Normal(*rows.effect_prior).log_prob(effect))

    def index_center(self, rows: Observations) -> float:
        """Where the index is expected to lie. A family with a link overrides this."""
        return rows.outcome_center

    def index_scale(self, rows: Observations) -> float:
        """How far the index is expected to range. A family with a link overrides this."""
        return rows.outcome_scale

    def regression(self, name: str, inputs: Tensor, center: float, scale: float) -> Tensor:
        """An intercept and a coefficient for each of the inputs (rows, any), as two sites."""
        intercept = pyro.sample(f"{name}_intercept", self.prior(scale, center))
        if not inputs.shape[1]:
            return intercept.expand(len(inputs))
        each = self.prior(scale).expand([inputs.shape[1]]).to_event(1)
        return intercept + inputs @ pyro.sample(f"{name}_coefficients", each).to(inputs)

    def prior(self, scale: float, center: float = 0.0) -> dist.TorchDistribution:
        """The prior of a coefficient whose natural unit is ``scale``."""
        return dist.Normal(center, self.prior_width * scale)

    def noise_prior(self, scale: float) -> dist.TorchDistribution:
        """The prior of a positive quantity whose natural unit is ``scale``."""
        return dist.LogNormal(torch.tensor(scale).log(), self.prior_width / 4)

    @classmethod
    def qualified_name(cls) -> str:
        """The name under which saved files record this class."""
        return f"{cls.__module__}.{cls.__qualname__}"

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"
