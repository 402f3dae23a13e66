"""Refuse a model or guide that cannot train, or that would give a wrong answer."""

from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.nn.likelihood import Covariates
from pyro_cocoiv.nn.summing import Explicit
from pyro_cocoiv.training.batches import Batch
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.pair import Pair
from pyro_cocoiv.training.sites import Enumerate, sample_sites, values_of


def matched_sites(pair: Pair, batch: Batch) -> tuple[dict[str, Any], dict[str, Any]]:
    """The sample sites of the model and of the guide, by name.

    Raises an ``InputError`` that names the site if the two disagree on a latent or its shape, if
    a log density has a stray axis, or if either calls ``pyro.param``.
    """
    model, guide = pair.model, pair.guide
    with Explicit():
        traces = [poutine.trace(program.forward).get_trace(*batch) for program in (model, guide)]
    for name in (name for trace in traces for name in trace.param_nodes):
        raise InputError(
            f"The parameter {name!r} comes from pyro.param, so all folds would share it. "
            "Make it a torch.nn.Parameter of the model or guide."
        )
    in_model, in_guide = (dict(sample_sites(trace)) for trace in traces)
    latent = {name: site for name, site in in_model.items() if not site["is_observed"]}
    owner = f"{type(guide).__name__} does not match {type(model).__name__}"
    for name, site in latent.items():
        if name not in in_guide and not site["infer"].get("enumerate"):
            raise InputError(f"{owner}: the guide has no site {name!r}.")
    for name, site in in_guide.items():
        if name not in latent:
            if site["infer"].get("is_auxiliary"):
                continue
            raise InputError(f"{owner}: the model has no latent site {name!r}.")
        shapes = [(s["fn"].batch_shape, s["fn"].event_shape) for s in (latent[name], site)]
        if shapes[0] != shapes[1]:
            expected, actual = (f"batch {tuple(b)} and event {tuple(e)}" for b, e in shapes)
            raise InputError(
                f"{owner}: site {name!r} has shapes {expected} in the model, "
                f"but {actual} in the guide."
            )
    for name, site in in_model.items():
        shape = tuple(site["fn"].log_prob(site["value"]).shape)
        sizes = [frame.size for frame in site["cond_indep_stack"]]
        if shape not in ((), (1,), (len(batch.d),), tuple(sizes[:1])) or len(sizes) > 1:
            raise InputError(
                f"Site {name!r} has a log density of shape {shape}. It needs one value for each "
                "row, for each member of a plate at dim=-1 outside the rows', or one in all; use "
                ".to_event() or sum over the other axes."
            )
    return in_model, in_guide


@torch.no_grad()
def require_valid(pair: Pair, batch: Batch) -> None:
    """Raise ``InputError`` if a likelihood cannot give its data, or if z reads what it may not."""
    training, spec = pair.training, pair.model.spec
    _require_supports(pair.eval(), batch)
    if len(spec.z_features) < spec.features:
        _require_no_leak(pair, batch)
    pair.train(training)


def _require_no_leak(pair: Pair, batch: Batch) -> None:
    """Give each row another's controls, treatment and outcome. Z must not notice."""
    model, guide, spec = pair.model, pair.guide, pair.model.spec
    # A learned map reads every column, and is tested for independence instead.
    d = batch.d.roll(1, 0) if spec.unmixing is None else batch.d.clone()
    d[:, spec.z_features] = batch.d[:, spec.z_features]
    batches = batch, Batch(d, batch.treatment.roll(1), batch.outcome.roll(1), batch.total)
    drawn, priors = [], []
    for arguments in batches:
        with isolated(0, d.device):
            drawn.append(values_of(poutine.trace(guide.forward).get_trace(*arguments)))
            story = Enumerate()(poutine.condition(model.forward, drawn[-1]))
            prior: Any = poutine.trace(story).get_trace(*arguments).nodes["z"]["fn"]
            priors.append(prior.log_prob(drawn[0]["z"]))
    for program, (before, after) in ((guide, [draw["z"] for draw in drawn]), (model, priors)):
        if not torch.allclose(before, after, rtol=1e-4, atol=1e-6, equal_nan=True):
            raise InputError(
                f"In {type(program).__name__}, z changes when the controls, the treatment or the "
                "outcome do, so it would be no instrument. It may depend on self.z_inputs(d) "
                "alone, and not on c."
            )


def _require_supports(pair: Pair, batch: Batch) -> None:
    """Each likelihood must allow the values that it will be given."""
    model, schema = pair.model, pair.model.spec.schema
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


def _require_support(model: Any, likelihood: Any, values: Tensor, of: str, advice: str) -> None:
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
