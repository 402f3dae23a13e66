"""One draw of everything for some rows, from the posterior or from the trained priors.

Draws run the user's own model and guide under Pyro's handlers, so added sites are included.
"""

from dataclasses import dataclass

import torch
from pyro import poutine
from pyro.infer import infer_discrete
from torch import Tensor

from pyro_cocoiv.criticism.observed import Part
from pyro_cocoiv.model import Model
from pyro_cocoiv.training.pair import Pair
from pyro_cocoiv.training.sites import in_rows, sample_sites, values_of


@dataclass(frozen=True)
class Draw:
    """The rows' and the shared latents; fresh values and log likelihoods of the observed sites."""

    latents: dict[str, Tensor]
    shared: dict[str, Tensor]
    replicates: dict[str, Tensor]
    log_likelihood: dict[str, Tensor]


def posterior_draw(part: Part, replicated: bool = True) -> Draw:
    """Latents from the guide, and if ``replicated`` a reconstruction of each row from them."""
    model, (d, treatment, outcome, _) = part.pair.model, part.batch
    assert treatment is not None
    assert outcome is not None
    drawn = values_of(poutine.trace(part.pair.guide.forward).get_trace(d))
    # The summed-out sites are drawn from their exact posterior given the rest.
    completed = infer_discrete(poutine.condition(model.forward, drawn), first_available_dim=-2)
    sites = dict(sample_sites(poutine.trace(completed).get_trace(d)))
    latents = {
        k: site["value"] for k, site in sites.items() if k in drawn or not site["is_observed"]
    }
    z, c = latents["z"], latents["c"]
    with poutine.condition(data=latents):
        log_likelihood = {
            "d": sites["d"]["fn"].log_prob(d),
            "treatment": model.treatment_from_zc_dist(z, c).log_prob(treatment),
            "outcome": model.outcome_term(model.treatment_from_z_dist(z).mean, c, outcome),
        }
        replicates = {"d": sites["d"]["fn"].sample(), **_targets(model, z, c)} if replicated else {}
    shared = {name: latents.pop(name) for name in list(latents) if not in_rows(sites[name])}
    return Draw(latents, shared, replicates, log_likelihood)


def prior_draw(part: Part) -> dict[str, Tensor]:
    """New rows from the trained priors, as ``d``, ``treatment`` and ``outcome``, encoded.

    p(z | d) needs some d. It gets a random training row, which makes it the paper's p(z).
    """
    reference = part.reference
    chosen = torch.randint(len(reference), (len(part.positions),), device=reference.device)
    values = prior_values(part.pair, reference[chosen])
    with poutine.condition(data=values):
        return {"d": values["d"], **_targets(part.pair.model, values["z"], values["c"])}


def prior_values(pair: Pair, reference: Tensor) -> dict[str, Tensor]:
    """A draw of every site from the trained priors, where p(z | d) reads these rows."""
    # Shared latents are part of what was trained, so they come from the guide.
    shared = values_of(poutine.trace(pair.guide.sample_globals).get_trace())
    story = poutine.condition(poutine.uncondition(pair.model.forward), shared)
    return values_of(poutine.trace(story).get_trace(reference))


def _targets(model: Model, z: Tensor, c: Tensor) -> dict[str, Tensor]:
    from_z = model.treatment_from_z_dist(z)
    predicted = from_z.sample() if model.spec.schema.treatment.kind == "binary" else from_z.mean
    return {
        "treatment": model.treatment_from_zc_dist(z, c).sample(),
        "outcome": model.outcome_dist(predicted, c).sample(),
    }
