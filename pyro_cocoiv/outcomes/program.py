"""The Pyro program for the treatment and the outcome."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from pyro_cocoiv.outcomes.distributions import (
    CURVES,
    Additive,
    Averaged,
    Threshold,
    curved,
    leading,
)
from pyro_cocoiv.outcomes.observations import Observations

# The outcome's distribution at an index, and each row's expected outcome at some treatments.
Family = Callable[[Tensor], dist.TorchDistribution]
Expected = Callable[[Tensor], Tensor]
# Each row's share of the index, at some treatments or at some values of the hidden cause.
Function = Callable[[Tensor], Tensor]

_STEP = 1e-4
_MEAN_DRAWS = 32


@dataclass(frozen=True)
class PotentialOutcomes:
    """What each row's outcome would be at any treatment, given one run's latents.

    Attributes
    ----------
    rows
        As the story saw them.
    confounded, masses
        λ at each row's hidden cause. If that can have k values, they make a first axis, and
        ``masses`` (k,) has their probabilities.
    """

    model: "Outcome"
    rows: Observations
    family: Family
    response: Function
    confounded: Tensor
    masses: Tensor | None

    def __call__(self, treatment: Tensor) -> Tensor:
        """Each row's expectation, of which ``effect`` is the change."""
        return self._averaged(self.model.expectation(self.index(treatment), self.family))

    def index(self, treatment: Tensor) -> Tensor:
        """The index, at each value of the hidden cause."""
        return self.response(treatment) + self.confounded

    def mean(self, treatment: Tensor) -> Tensor:
        """Each row's mean outcome as it would be recorded. A family with none is drawn from."""
        given = self.family(self.index(treatment))
        try:
            return self._averaged(given.mean)
        except NotImplementedError:
            return self._averaged(given.sample(torch.Size([_MEAN_DRAWS])).mean(0))

    def unconfounded(self) -> "PotentialOutcomes":
        """The same with no hidden cause."""
        return replace(self, confounded=torch.zeros(len(self.rows)), masses=None)

    def _averaged(self, values: Tensor) -> Tensor:
        if self.masses is None:
            return values
        return (leading(self.masses, values.dim() - 1) * values).sum(0)


class Outcome:
    """An instrumental-variable model as a Pyro program. Every outcome model extends it.

    For each row, with instruments z and controls w::

        u         ~ Normal(0, 1)                  the hidden cause, summed out given x
        treatment = first_stage(z, w) + σ·u       or, if binary, whether that is positive
        outcome   ~ family(response(treatment, w) + confounding(u))

    Override ``family`` to make your own. g and h are lines and λ is a gentle curve, unless you
    override ``first_stage``, ``response`` or ``confounding``. A site in ``pyro.plate("rows",
    len(rows))`` is a latent of each row's own.

    ``effect`` is the mean over rows of the expected outcome's slope in the treatment, or of its
    step between the arms. An instance is saved as its attributes, so keep those plain.

    Attributes
    ----------
    prior_width
        The coefficients' prior standard deviation, in those of the variables that they join.
    curvature
        The prior standard deviation of each of λ's curves, over the index's scale. They let the
        hidden cause be skewed or heavy-tailed, and zero leaves it normal.
    linear
        Whether a binary treatment also gets the linear first stage, as it does in 2SLS.
    estimand
        What ``effect`` is, for the summary.
    """

    prior_width = 5.0
    curvature = 0.1
    linear = False
    estimand = "the average effect on the outcome's own scale"

    def __call__(self, rows: Observations) -> PotentialOutcomes:
        """Sample every site. ``pyro.do`` on ``"treatment"`` leaves each row its hidden cause."""
        selection, family = self.first_stage(rows), self.family(rows)
        response, confounding = self.response(rows), self.confounding(rows)
        direct = self.direct_effects(rows)
        if isinstance(selection, Threshold):
            selection.nodes = rows.nodes
        # Hidden from traces, so that a subclass may make a plate of the same name.
        with poutine.block():
            plate = pyro.plate("rows", len(rows), dim=-1)
        # Pyro's enumeration takes only one scale for all the rows.
        with plate, poutine.scale(scale=1.0 if (rows.weights == 1).all() else rows.weights):
            with poutine.trace() as chosen:
                given = pyro.sample("treatment", selection.treatment, obs=rows.treatment)
            # The treatment that the row would choose, which an intervention does not change.
            natural: Any = chosen.trace.nodes["treatment"]["value"]
            hidden, masses = selection.hidden(natural)
            confounded = confounding(hidden)
            if masses is not None:
                confounded = torch.broadcast_tensors(torch.as_tensor(confounded), hidden)[0]
            outcomes = PotentialOutcomes(self, rows, family, response, confounded, masses)
            outcomes = outcomes if direct is None else _shifted(outcomes, direct, natural)
            index = outcomes.index(given)
            likelihood = family(index) if masses is None else Averaged(family, index, masses)
            pyro.sample("outcome", likelihood, obs=rows.outcome)
        if rows.reported:
            self.report(rows, outcomes, natural)
        return outcomes

    def own_columns(self, covariates: pd.DataFrame) -> Sequence[Hashable]:
        """Those of the ``covariates``, as the user gave them, that this model handles itself.

        They are left out of the rows' controls and instruments, and no row is dropped for a gap in
        one. :meth:`Observations.with_columns` puts back what should stand in their place.
        """
        return ()

    def family(self, rows: Observations) -> Family:
        """Sample the likelihood's own latents, and return it as a function of the index."""
        raise NotImplementedError

    def first_stage(self, rows: Observations) -> Additive | Threshold:
        """g: how the instruments, the controls and the hidden cause set the treatment."""
        inputs = rows.exogenous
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
        scale = self.index_scale(rows)
        weight = pyro.sample("confounding", self.prior(scale))
        if not self.curvature:
            return lambda hidden: weight * hidden
        each = dist.Normal(0.0, self.curvature * scale).expand([CURVES]).to_event(1)
        curves = pyro.sample("confounding_curves", each).reshape(*weight.shape, CURVES)
        return lambda hidden: curved(hidden, curves).addcmul(weight, hidden)

    def baseline(self, rows: Observations) -> Tensor:
        """Each row's index at the mean treatment."""
        center, scale = self.index_center(rows), self.index_scale(rows)
        return self.regression("baseline", rows.controls, center, scale)

    def slope(self, rows: Observations) -> Tensor:
        """What a unit of the treatment adds to the index: one number, or one for each row."""
        return pyro.sample("slope", self.prior(self.index_scale(rows) / rows.treatment_scale))

    def direct_effects(self, rows: Observations) -> Tensor | None:
        """What the instruments add to each outcome under ``Priors(exclusion=)``, in its units."""
        if rows.direct is None:
            return None
        mean, columns = rows.direct
        if not columns.shape[1]:
            return mean
        each = dist.Normal(0.0, 1.0).expand([columns.shape[1]]).to_event(1)
        sizes = pyro.sample("direct_effects", each)
        return mean + (sizes.reshape(len(sizes), -1) if sizes.dim() > 1 else sizes) @ columns.T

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
            belief = dist.Normal(*rows.effect_prior).log_prob(effect)
            pyro.factor("effect_prior", belief[..., None] if belief.dim() else belief)

    def index_center(self, rows: Observations) -> float:
        """Where the index is expected to lie. A family with a link overrides this."""
        return rows.outcome_center

    def index_scale(self, rows: Observations) -> float:
        """How far the index is expected to range. A family with a link overrides this."""
        return rows.outcome_scale

    def regression(self, name: str, inputs: Tensor, center: float, scale: float) -> Tensor:
        """An intercept and a coefficient for each of the inputs (rows, any), as two sites."""
        intercept = pyro.sample(f"{name}_intercept", self.prior(scale, center))
        if not inputs.shape[-1]:
            return intercept + inputs.new_zeros(inputs.shape[:-1])
        each = self.prior(scale).expand([inputs.shape[-1]]).to_event(1)
        # The export finds the coefficients' names from their inputs.
        noted: Any = {"inputs": inputs}
        slopes = pyro.sample(f"{name}_coefficients", each, infer=noted).to(inputs)
        if slopes.dim() == 1:
            return intercept + inputs @ slopes
        return intercept + (inputs @ slopes.reshape(*intercept.shape, -1).mT).squeeze(-1)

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
        changed = {
            k: v for k, v in vars(self).items() if repr(v) != repr(getattr(type(self), k, None))
        }
        given = (f"{name}={value!r}" for name, value in changed.items())
        return f"{type(self).__name__}({', '.join(given)})"


def _shifted(outcomes: PotentialOutcomes, direct: Tensor, treatment: Tensor) -> PotentialOutcomes:
    """The outcomes with ``direct`` added to them on average, through whatever link there is."""
    step = _STEP * outcomes.model.index_scale(outcomes.rows)
    higher = replace(outcomes, confounded=outcomes.confounded + step)
    gain = outcomes.rows.mean(higher(treatment) - outcomes(treatment))[..., None] / step
    return replace(outcomes, response=lambda given: outcomes.response(given) + direct / gain)
