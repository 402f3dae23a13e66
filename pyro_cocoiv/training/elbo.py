"""The loss, term by term.

Its total equals ``TraceEnum_ELBO`` per row, in value and in gradient. It is written out because
the history needs each term, and because it can run under ``vmap``.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.infer import TraceEnum_ELBO
from pyro.poutine.messenger import Messenger
from pyro.poutine.trace_struct import Trace
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model

Losses = dict[str, Tensor]


class Batch(NamedTuple):
    """The arguments of a model and its guide."""

    d: Tensor
    treatment: Tensor | None = None
    outcome: Tensor | None = None
    total: int | None = None


Objective = Callable[[Model, Guide, Batch], Losses]


class AtMeans(Messenger):
    """Replace each latent draw by its mean, where the distribution knows it."""

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and not site_is_subsample(msg):
            try:
                msg["value"] = msg["fn"].mean
            except NotImplementedError:
                return


class Enumerate(Messenger):
    """Give each enumerated site its own axis, as ``poutine.enum`` does outside ``vmap``."""

    def __init__(self) -> None:
        super().__init__()
        self.axes = 1

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and msg["infer"].get("enumerate"):
            support = msg["fn"].enumerate_support(expand=False)
            msg["value"] = support.reshape(-1, *[1] * self.axes, *msg["fn"].event_shape)
            self.axes += 1


def traces(model: Model, guide: Guide, batch: Batch) -> tuple[Trace, Trace]:
    """Draw from the guide, and replay the model on the draw with its discrete sites enumerated."""
    guide_trace = poutine.trace(guide.forward).get_trace(*batch)
    return _replay(model, guide_trace, batch), guide_trace


def sample_sites(trace: Trace) -> Iterator[tuple[str, Any]]:
    """A trace's sample sites and factors, without its plates."""
    for name, site in trace.nodes.items():
        if site["type"] == "sample" and not site_is_subsample(site):
            yield name, site


def values_of(trace: Trace) -> dict[str, Tensor]:
    """The value at each of a trace's sample sites."""
    return {name: site["value"] for name, site in sample_sites(trace)}


def log_ratios(model_trace: Trace, guide_trace: Trace) -> Iterator[tuple[str, Tensor, Any]]:
    """Unscaled log p − log q by site, each with the site's scale.

    Sites that depend on an enumerated one are summed over it together, and share one name.
    """
    ratios: Losses = {}
    enumerated: Losses = {}
    scales, sites = {}, dict(sample_sites(model_trace))
    for name, site in sites.items():
        log_prob, scales[name] = _log_prob(site), site["scale"]
        (enumerated if log_prob.dim() > 1 else ratios)[name] = log_prob
    tied = [name for name in enumerated if "enumerate" not in sites[name]["infer"]]
    label = "+".join(tied or enumerated)
    if enumerated:
        joint = sum(enumerated.values(), torch.zeros(()))
        ratios[label] = joint.logsumexp(tuple(range(joint.dim() - 1)))
        scales[label] = scales[next(iter(enumerated))]
    for name, site in sample_sites(guide_trace):
        key = label if name in enumerated else name
        ratios[key] = ratios.get(key, 0.0) - _log_prob(site)
        scales.setdefault(key, site["scale"])
    for name, ratio in ratios.items():
        yield name, ratio, scales[name]


def negative_elbo(model: Model, guide: Guide, batch: Batch) -> Losses:
    """The loss per row, by site, factors included. A latent's term is its KL divergence."""
    total = batch.total or len(batch.d)
    ratios = log_ratios(*traces(model, guide, batch))
    return {name: ratio.sum() * (-scale / total) for name, ratio, scale in ratios}


def stock_elbo(model: Model, guide: Guide, batch: Batch) -> Losses:
    """The same objective by Pyro's own estimator, for guides that cannot be reparameterised."""
    elbo = TraceEnum_ELBO(max_plate_nesting=1, strict_enumeration_warning=False)
    estimate = elbo.differentiable_loss if torch.is_grad_enabled() else elbo.loss
    loss = torch.as_tensor(estimate(model.forward, guide.forward, *batch), device=batch.d.device)
    return {"elbo": loss / (batch.total or len(batch.d))}


def reconstruction(model: Model, guide: Guide, batch: Batch) -> Losses:
    """The pretraining loss: a plain autoencoder through the guide's means."""
    with AtMeans():
        guide_trace = poutine.trace(guide.forward).get_trace(batch.d)
    if type(model).forward is Model.forward and type(model).sample_globals is Model.sample_globals:
        # The stock story reaches d through d_dist alone, so the priors need not be run.
        latents = values_of(guide_trace)
        model.random_attributes.pin(latents)
        decoded = poutine.condition(model.d_dist, latents)(latents["z"], latents["c"])
        return {"d": -decoded.log_prob(batch.d).mean()}
    return {"d": -_log_prob(_replay(model, guide_trace, Batch(batch.d)).nodes["d"]).mean()}


def _replay(model: Model, guide_trace: Trace, batch: Batch) -> Trace:
    replayed = Enumerate()(poutine.replay(model.forward, guide_trace))
    return poutine.trace(replayed).get_trace(*batch)


def _log_prob(site: Any) -> Tensor:
    return scale_and_mask(site["fn"].log_prob(site["value"]), mask=site["mask"])
