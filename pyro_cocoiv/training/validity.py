"""Refuse a model or guide that would train, and give a wrong answer."""

from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.nn.likelihood import Covariates
from pyro_cocoiv.training.elbo import Batch, Enumerate, values_of
from pyro_cocoiv.training.ensemble import Pair
from pyro_cocoiv.training.isolation import isolated


@torch.no_grad()
def require_no_leak(pair: Pair, batch: Batch) -> None:
    """Give each row another's controls, treatment and outcome. Z must not notice."""
    model, guide, spec = pair.model, pair.guide, pair.model.spec
    assert batch.treatment is not None
    assert batch.outcome is not None
    # A learned map reads every column, and is tested for independence instead.
    d = batch.d.roll(1, 0) if spec.unmixing is None else batch.d.clone()
    d[:, spec.z_features] = batch.d[:, spec.z_features]
    batches = batch, Batch(d, batch.treatment.roll(1), batch.outcome.roll(1), batch.total)
    drawn, priors = [], []
    for own in batches:
        with isolated(0, d.device):
            drawn.append(values_of(poutine.trace(guide.forward).get_trace(*own)))
            story = Enumerate()(poutine.condition(model.forward, drawn[-1]))
            prior: Any = poutine.trace(story).get_trace(*own).nodes["z"]["fn"]
            priors.append(prior.log_prob(drawn[0]["z"]))
    for program, (before, after) in ((guide, [own["z"] for own in drawn]), (model, priors)):
        if not torch.allclose(before, after, rtol=1e-4, atol=1e-6, equal_nan=True):
            raise InputError(
                f"In {type(program).__name__}, z changes when the controls, the treatment or the "
                "outcome do, so it would be no instrument. It may depend on self.z_inputs(d) "
                "alone, and not on c."
            )


@torch.no_grad()
def require_supports(pair: Pair, batch: Batch) -> None:
    """Each likelihood must allow the values that it will be given."""
    model, schema = pair.model, pair.model.spec.schema
    assert batch.treatment is not None
    with isolated(0, batch.d.device):
        drawn = values_of(poutine.trace(pair.guide.forward).get_trace(*batch))
        z, c = drawn["z"], drawn["c"]
        decoded = (
            poutine.trace(poutine.condition(model.forward, drawn))
            .get_trace(*batch)
            .nodes["d"]["fn"]
        )
        with poutine.condition(data=drawn):
            heads = [
                (model.treatment_from_z_dist(z), batch.treatment, schema.treatment.name),
                (model.treatment_from_zc_dist(z, c), batch.treatment, schema.treatment.name),
                (model.outcome_dist(batch.treatment, c), batch.outcome, schema.outcome.name),
            ]
    advice = "standardize=False keeps their units. To model the outcome itself, pass outcome_model="
    for likelihood, values, name in heads:
        _require_support(model, likelihood, values, f"{name!r}", advice)
    covariates = batch.d
    if isinstance(decoded, Covariates):
        layout, decoded = decoded.layout, decoded.continuous
        covariates = layout.continuous_part(covariates).clone()
        # A gap holds the column's mean and is ignored, so any recorded value can stand in for it.
        for position in layout.gappy.tolist():
            gaps = batch.d[:, layout.continuous[position] + 1] > 0
            covariates[gaps, position] = covariates[gaps.int().argmin(), position].item()
    advice = "counts= keeps the units of counts, and standardize=False those of all"
    _require_support(model, decoded, covariates, "the covariates", advice)


def _require_support(
    model: Any, likelihood: Any, values: Tensor | None, of: str, advice: str
) -> None:
    try:
        allowed = bool(likelihood.support.check(values).all())
    except (NotImplementedError, AttributeError):
        return  # A distribution of the user's own need not state its support.
    if not allowed:
        raise InputError(
            f"{type(model).__name__} gives {of} a {type(likelihood).__name__} likelihood, which "
            f"cannot produce the values that it would see. Columns are standardised; "
            f"{advice}."
        )
