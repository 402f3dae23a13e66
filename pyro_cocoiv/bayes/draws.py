"""One draw of everything for some rows, from the posterior or from the trained priors.

Draws run the user's own model and guide under Pyro's handlers, so added sites are included.
"""

from dataclasses import dataclass

import torch
from pyro import poutine
from pyro.poutine.trace_struct import Trace
from torch import Tensor

from pyro_cocoiv.bayes.observed import Part
from pyro_cocoiv.model import Model
from pyro_cocoiv.training.elbo import Batch, sample_sites, traces, values_of


@dataclass(frozen=True)
class Draw:
    """Latents by site; fresh values and log likelihoods of ``d``, ``treatment`` and ``outcome``."""

    latents: dict[str, Tensor]
    replicates: dict[str, Tensor]
    log_likelihood: dict[str, Tensor]


def posterior_draw(part: Part) -> Draw:
    """Latents from the guide, then data given them. This is a reconstruction of each row."""
    model, (d, treatment, outcome, _) = part.pair.model, part.batch
    assert treatment is not None
    assert outcome is not None
    model_trace, guide_trace = traces(model, part.pair.guide, Batch(d))
    latents = {name: value for name, value in values_of(guide_trace).items() if name in model_trace}
    latents |= _enumerated_draws(model_trace, len(d))
    sites = dict(
        sample_sites(poutine.trace(poutine.condition(model.forward, latents)).get_trace(d))
    )
    z, c = latents["z"], latents["c"]
    with poutine.condition(data=latents):
        log_likelihood = {
            "d": sites["d"]["fn"].log_prob(d),
            "treatment": model.treatment_from_zc_dist(z, c).log_prob(treatment),
            "outcome": model.outcome_term(model.treatment_from_z_dist(z).mean, c, outcome),
        }
        replicates = {"d": sites["d"]["fn"].sample(), **_targets(model, z, c)}
    for name in (name for name in latents if not sites[name]["cond_indep_stack"]):
        # A site outside the plate has one value for all of this network's rows.
        latents[name] = latents[name].expand(len(d), *latents[name].shape)
    return Draw(latents, replicates, log_likelihood)


def prior_draw(part: Part) -> dict[str, Tensor]:
    """New rows that owe nothing to the observed ones.

    p(z | d) needs some d. It gets a random training row, which makes it the paper's p(z).
    """
    model, reference = part.pair.model, part.reference
    chosen = torch.randint(len(reference), (len(part.positions),), device=reference.device)
    values = values_of(
        poutine.trace(poutine.uncondition(model.forward)).get_trace(reference[chosen])
    )
    with poutine.condition(data=values):
        return {"d": values["d"], **_targets(model, values["z"], values["c"])}


def _targets(model: Model, z: Tensor, c: Tensor) -> dict[str, Tensor]:
    from_z = model.treatment_from_z_dist(z)
    predicted = from_z.sample() if model.spec.schema.treatment.kind == "binary" else from_z.mean
    return {
        "treatment": model.treatment_from_zc_dist(z, c).sample(),
        "outcome": model.outcome_dist(predicted, c).sample(),
    }


def _enumerated_draws(model_trace: Trace, rows: int) -> dict[str, Tensor]:
    """Draw the summed-out sites from their exact posterior given the rest."""
    sites = dict(sample_sites(model_trace))
    summed = {name: site["value"] for name, site in sites.items() if site["infer"].get("enumerate")}
    log_probs = (site["fn"].log_prob(site["value"]) for site in sites.values())
    tied = [log_prob for log_prob in log_probs if log_prob.dim() > 1]
    if not tied:
        return {}
    joint = torch.stack(torch.broadcast_tensors(*tied)).sum(0)
    joint = joint.expand(*joint.shape[:-1], rows)
    choice = torch.distributions.Categorical(logits=joint.flatten(0, -2).T).sample()
    return {
        name: support.expand_as(joint).flatten(0, -2).gather(0, choice[None])[0]
        for name, support in summed.items()
    }
