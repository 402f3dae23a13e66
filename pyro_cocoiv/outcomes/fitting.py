"""Put an outcome model to a study's rows, with the instruments that the moments stage chose."""

from dataclasses import replace

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.moments.instruments import Instruments
from pyro_cocoiv.moments.plan import NO_GAIN
from pyro_cocoiv.moments.pooling import fixed_moments, pooled
from pyro_cocoiv.outcomes.density import Density, in_double
from pyro_cocoiv.outcomes.inference import Sampler
from pyro_cocoiv.outcomes.observations import Observations, require_few_controls
from pyro_cocoiv.outcomes.posterior import OutcomeDraws, OutcomePosterior
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.roles.terms import Split


def require_suited(model: Outcome, study: Study, split: Split) -> None:
    """Refuse a model that cannot describe this study, before any network is trained for it."""
    require_few_controls(study, study.schema.width - len(study.schema.features(split)))
    with in_double(0):
        Density(model, Observations.of(study, study.x[:, None], study.d[:, :0]))


def with_posterior(estimation: Estimation, model: Outcome, sampler: Sampler) -> Estimation:
    """The stages' values with the model's posterior. Without an instrument there is none."""
    study, instruments, seed = (
        estimation.study,
        estimation.specifications.instruments,
        estimation.seed,
    )
    if instruments is None:
        return estimation
    rows = observations(study, instruments, model, seed)
    draws = OutcomeDraws.infer(model, rows, study.design, sampler, seed)
    return replace(estimation, posterior=OutcomePosterior(draws, rows, seed))


def observations(study: Study, instruments: Instruments, model: Outcome, seed: int) -> Observations:
    """The model's rows. Its first stage must be complete, so Z is in it wherever Z is valid."""
    plan, moments = instruments.plan, instruments.fixed
    if instruments.with_z is not None and plan.z_refusal in ("", NO_GAIN):
        moments = instruments.with_z
    elif plan.compliers is not None and not model.linear:
        moments = fixed_moments(study, plan.fixed)
        moments = moments.with_instruments(pooled(moments, seed)[0])
    return Observations.of(study, moments.instruments, moments.controls)
