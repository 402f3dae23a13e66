"""Put an outcome model to a study's rows, with the instruments that the moments stage chose."""

from dataclasses import replace

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.outcomes.density import Density, in_double
from pyro_cocoiv.outcomes.inference import Sampler
from pyro_cocoiv.outcomes.observations import Observations, require_few_controls
from pyro_cocoiv.outcomes.posterior import OutcomeDraws, OutcomePosterior
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.terms import Split

_FEW_COLUMNS = 3


def require_suited(model: Outcome, study: Study, split: Split) -> None:
    """Refuse a model that cannot describe this study, before any network is trained for it."""
    require_few_controls(study, study.schema.width - len(study.schema.features(split)))
    with in_double(0):
        Density(model, Observations.of(study, study.x[:, None], study.d[:, :0]))


def with_posterior(estimation: Estimation, model: Outcome, sampler: Sampler) -> Estimation:
    """The stages' values with the model's posterior. Without an instrument there is none."""
    if estimation.specifications.model is None:
        return estimation
    study, seed = estimation.study, estimation.seed
    rows = Observations.of(study, *design_matrices(estimation, model))
    draws = OutcomeDraws.infer(model, rows, study.design, sampler, seed)
    return replace(estimation, posterior=OutcomePosterior(draws, rows, seed))


def design_matrices(estimation: Estimation, model: Outcome) -> tuple[Array, Array]:
    """The model's instruments and controls, each (n, any).

    The controls have the default's fitted curves beside them. A few instrument columns enter as
    they are, and any richer first stage enters through the default's left-out index.
    """
    default, flexible = estimation.specifications["both"], estimation.specifications.model
    assert flexible is not None
    stage = flexible.stage
    shaped = flexible.shapes.blocks or flexible.learned or stage.levels is not None
    # Only a linear model takes the compliers' weights, which are no first stage for a link.
    weighted = flexible.compliers is not None and model.linear
    indexed = shaped or weighted or stage.moments.instruments.shape[1] > _FEW_COLUMNS
    learned = estimation.representation.controls.filter(flexible.learned).to_numpy()
    # The default has shrunk these curves. With free slopes they would take more of a cut-off.
    index, root = flexible.index.values, estimation.study.design.root[:, None]
    shared = np.linalg.lstsq(index, flexible.curves * root, rcond=None)[0]
    controls = np.hstack([stage.moments.controls, flexible.curves - index @ shared / root, learned])
    return (default.moments if indexed else stage.moments).instruments, controls
