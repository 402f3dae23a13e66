"""Put an outcome model to a study's rows, with the instruments that the moments stage chose."""

from dataclasses import replace

from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.question import Question
from pyro_cocoiv.data.schema import listed
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.outcomes.inference.sampling import Inference
from pyro_cocoiv.outcomes.inference.validity import require_fittable
from pyro_cocoiv.outcomes.observations import Observations, on_host
from pyro_cocoiv.outcomes.posterior import OutcomePosterior
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.outcomes.table import OutcomeTable
from pyro_cocoiv.outcomes.tabulating import flexible_table, stated_table
from pyro_cocoiv.outcomes.tracing import in_double
from pyro_cocoiv.roles.terms import Split


def require_plain(question: Question, family: bool) -> None:
    """Refuse an outcome model for a question that it cannot describe. A ``family`` takes fewer."""
    schema = question.schema
    if len(schema.treatments) > 1:
        cause = f"several treatments ({listed(schema.targets[:-1])})"
    elif family and schema.coded is not None:
        column = schema.covariates[schema.coded]
        cause = f"the instrument {column.name!r}, which has {len(column.levels):,} levels"
    else:
        return
    raise InputError(f"An outcome_model cannot be used with {cause}. Fit without one.")


def require_suited(model: Outcome, study: Study, split: Split, frame: Table) -> None:
    """Refuse a model that cannot describe this study, before any network is trained for it."""
    if split:
        with in_double(0):
            require_fittable(model, observed(stated_table(model, study, split, frame), study))


def with_posterior(
    estimation: Estimation,
    model: Outcome,
    inference: Inference | None = None,
    frame: Table | None = None,
    table: OutcomeTable | None = None,
) -> Estimation:
    """The stages' values with the model's posterior. Without an instrument there is none.

    The model is fitted to ``table`` if that is given, and otherwise to :func:`tabulated`.
    """
    if estimation.specifications.model is None:
        return estimation
    table = table or tabulated(estimation, model, frame)
    rows, seed = observed(table, estimation.study), estimation.seed
    posterior = OutcomePosterior.infer(model, table, rows, inference or Inference(), seed)
    return replace(estimation, posterior=posterior)


def tabulated(estimation: Estimation, model: Outcome, frame: Table | None) -> OutcomeTable:
    """What the model is fitted to. It needs the user's ``frame`` only to read beyond the study."""
    stated = stated_table(model, estimation.study, estimation.roles.split, frame)
    return flexible_table(model, estimation, stated)


def observed(table: OutcomeTable, study: Study) -> Observations:
    """The table's rows under the study's priors."""
    rows = replace(table.observations(), effect_prior=study.priors.effect)
    if not study.priors.exclusion:
        return rows
    if len(rows) != study.rows:
        raise InputError("Priors(exclusion=) cannot be used with a model that fills gaps.")
    # The intercept keeps its prior.
    mean, columns = (
        on_host((part - study.design.mean(part)) * study.schema.outcome.scale)
        for part in study.direct_effects
    )
    return replace(rows, direct=(mean, columns))
