"""An analysis whose headline comes from an outcome model's posterior."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects.checked import Checked
from pyro_cocoiv.effects.draws import EffectDraws
from pyro_cocoiv.effects.effect import Effect, workable
from pyro_cocoiv.effects.findings import BOUNDED, Findings
from pyro_cocoiv.effects.plan import NO_GAIN
from pyro_cocoiv.effects.verdict import breakdown, instrument_spread
from pyro_cocoiv.estimators.intervals import Interval, central, hull
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.outcomes.density import Density, in_double
from pyro_cocoiv.outcomes.inference import Sampler
from pyro_cocoiv.outcomes.observations import Observations, require_few_controls
from pyro_cocoiv.outcomes.posterior import OutcomeDraws, OutcomePosterior
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.priors import Priors
from pyro_cocoiv.roles.regressors import pooled
from pyro_cocoiv.roles.terms import Split

_CURVE_DRAWS = 400
_CONVERGED = 1.05


def require_suited(model: Outcome, study: Study, split: Split) -> None:
    """Refuse a model that cannot describe this study, before any network is trained for it."""
    require_few_controls(study, study.schema.width - len(study.schema.features(split)))
    stand_in = Problem(study.y, study.x, study.x[:, None], study.d[:, :0], study.design)
    with in_double(0):
        Density(model, Observations.of(study, stand_in))


class Modelled(Checked):
    """The instruments and their verdict are the default's, and the effect is the model's."""

    def __init__(
        self, base: Checked, model: Outcome, sampler: Sampler, draws: OutcomeDraws | None = None
    ) -> None:
        super().__init__(base.study, base.found, base.learned, base.seed, base.plan)
        rows = Observations.of(self.study, self._problem(model))
        draws = draws or OutcomeDraws.infer(model, rows, self.study.design, sampler, self.seed)
        self.posterior = OutcomePosterior(draws, rows, self.seed)

    def headline(self) -> Effect:
        return self._headline

    @cached_property
    def _headline(self) -> Effect:
        own = self.restated(self.judge("2sls", "both"))
        return own if self._usual is None else self._usual.headline().with_intervals_of(own)

    def _rebuilt(self, source: Study) -> "Modelled":
        draws = self.posterior.draws
        return Modelled(super()._rebuilt(source), draws.model, draws.sampler, draws)

    def restated(self, linear: Effect) -> Effect:
        """The posterior, under the verdict on 2SLS and with whatever widened its interval."""
        if linear.estimate is None or linear.conditional_interval is None:
            return linear
        draws = self.posterior.draws
        low, estimate, high = np.quantile(draws.effect, central(linear.level)).tolist()
        given: Interval = low, high
        if linear.method != "Wald":
            given = hull([given, self._carried(linear.conditional_interval, linear)])
        interval = given
        if linear.interval != linear.conditional_interval:
            interval = hull([given, self._carried(linear.interval, linear)])
        verdict, reason = linear.verdict, linear.reason
        if draws.sampler == "nuts" and draws.r_hat > _CONVERGED:
            verdict = "ambiguous"
            reason += f" The chains disagree on the effect (R-hat {draws.r_hat:.2f})."
        spread = instrument_spread(self.response("both").problem, self.study.schema)
        return replace(
            linear,
            verdict=verdict,
            reason=reason,
            estimate=estimate,
            std_error=float(draws.effect.std()),
            interval=interval,
            confidence_set=(interval,),
            conditional_interval=given,
            rivals=(),
            estimand=f"{draws.model.estimand}, under the outcome model {draws.model!r}",
            varies_with=(),
            method="posterior",
            p_value=None,
            breakdown=breakdown(workable(interval, given), spread),
        )

    def headline_band(self, grid: ArrayLike) -> pd.DataFrame:
        treatment, effect = self.study.schema.treatment, self.headline()
        values = pd.Series(np.atleast_1d(grid), name=treatment.name)
        x = treatment.encode(values)[:, 0]
        x = x if treatment.kind == "binary" else treatment.decode(x[:, None])
        low, middle, high = np.quantile(
            self.posterior.thinned(_CURVE_DRAWS).response(x), central(effect.level), 0
        )
        stretch = np.ptp(effect.interval) / np.ptp(
            np.quantile(self.posterior.draws.effect, central(effect.level))
        )
        band = middle, middle - stretch * (middle - low), middle + stretch * (high - middle)
        return pd.DataFrame(np.column_stack(band), pd.Index(values), BOUNDED)

    def under(self, priors: Priors) -> Checked:
        other, draws = super().under(priors), self.posterior.draws
        return Modelled(other, draws.model, draws.sampler) if other.found.split else other

    def effect_draws(self, count: int) -> EffectDraws:
        """The model's draws. Under more doubt than it has, the default's in the same order."""
        own, effect = self.posterior.draws.thinned(count).effect.ravel(), self.headline()
        linear = self.judge("2sls", "both")
        roles = self._draws_of(linear, len(own))
        if linear.method == "Wald" and linear.interval == linear.conditional_interval:
            return replace(roles, effect=own)
        wider = EffectDraws(np.array(self._carried(roles.effect, linear)), roles.is_instrument)
        return wider.calibrated(effect).at(wider.effect.argsort()[own.argsort().argsort()])

    @cached_property
    def findings(self) -> Findings:
        draws = self.posterior.draws
        how = "Laplace's approximation"
        if draws.sampler == "nuts":
            how = f"NUTS (R-hat {draws.r_hat:.3f}, {draws.divergences} divergences)"
        notes = [f"The posterior of {draws.model!r} is from {how}."]
        if draws.widened > 1.005:
            notes.append(
                f"A sandwich made it {draws.widened:.2f} times as wide, for clusters, weights or "
                "noise that the model lacks."
            )
        return replace(super().findings, outcome_model=repr(draws.model), notes=tuple(notes))

    def _later_steps(self) -> dict[str, Any]:
        return {f"the outcome model {self.posterior.model!r}": self.headline().estimate}

    def _problem(self, model: Outcome) -> Problem:
        """Z joins the fixed terms wherever it is valid: a first stage here has to be complete."""
        instruments, plan = self.instruments, self.instruments.plan
        if plan.z_refusal in ("", NO_GAIN):
            return instruments.with_z
        if plan.compliers is None or model.linear:
            return instruments.problem("terms")
        unweighted = plan.fixed.problem(self.study)
        return unweighted.with_instruments(pooled(unweighted, self.seed)[0])

    def _carried(self, values: Any, linear: Any) -> Any:
        """Effects on 2SLS's scale, moved to the same number of standard errors on the model's."""
        draws = self.posterior.draws.effect
        errors = np.subtract(values, linear.estimate) / linear.std_error
        return tuple((np.median(draws) + errors * draws.std()).tolist())
