"""Losses for SVI that report a term for each site, and that can run under ``vmap``."""

from collections.abc import Iterator
from typing import Any

import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.infer import ELBO, TraceEnum_ELBO
from pyro.poutine.trace_struct import Trace
from torch import Tensor

from pyro_cocoiv.training.sites import AtMeans, Enumerate, log_marginal, sample_sites, summed_out

Terms = dict[str, Tensor]


class SiteELBO(ELBO):
    """The negative ELBO, as a sum over sites s::

        loss = Σₛ scaleₛ · (log qₛ − log pₛ)

    So a latent's term estimates its KL divergence, and an observation's or a factor's is minus
    its log density. Enumerated sites are summed out. The loss and its gradient are those of
    ``TraceEnum_ELBO`` if the guide is reparameterised, every plate is at ``dim=-1``, and the
    enumerated sites share one plate.
    """

    def terms(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> Terms:
        """The loss by site, averaged over ``num_particles`` draws from the guide."""
        particles = [self._particle(model, guide, args, kwargs) for _ in range(self.num_particles)]
        if len(particles) == 1:
            return particles[0]
        return {name: terms.mean(0) for name, terms in stack_terms(particles).items()}

    def differentiable_loss(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The sum of the :meth:`terms`."""
        return torch.stack(list(self.terms(model, guide, *args, **kwargs).values())).sum()

    @torch.no_grad()
    def loss(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        """The loss, for ``SVI.evaluate_loss``."""
        return self.differentiable_loss(model, guide, *args, **kwargs).item()

    def loss_and_grads(self, model: Any, guide: Any, *args: Any, **kwargs: Any) -> float:
        """The loss, with its gradient added to the parameters', for ``SVI.step``."""
        loss = self.differentiable_loss(model, guide, *args, **kwargs)
        loss.backward()
        return loss.item()

    def _particle(self, model: Any, guide: Any, args: Any, kwargs: Any) -> Terms:
        ratios = log_ratios(*self._get_trace(model, guide, args, kwargs))
        return {name: ratio.sum() * -scale for name, ratio, scale in ratios}

    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> tuple[Trace, Trace]:
        return traces(model, guide, *args, **kwargs)


class ReconstructionLoss(SiteELBO):
    """−log p(d | the guide's means), which pretrains a model and its guide as an autoencoder."""

    def _particle(self, model: Any, guide: Any, args: Any, kwargs: Any) -> Terms:
        model_trace, _ = self._get_trace(model, AtMeans()(guide), args, kwargs)
        site: Any = model_trace.nodes["d"]
        return {"d": _log_prob(site).sum() * -site["scale"]}


class WrappedELBO(SiteELBO):
    """Any Pyro ELBO that has a ``differentiable_loss``, as one term named ``elbo``."""

    def __init__(self, elbo: Any, num_particles: int = 1) -> None:
        super().__init__(num_particles)
        self.elbo = elbo

    def _particle(self, model: Any, guide: Any, args: Any, kwargs: Any) -> Terms:
        if not isinstance(self.elbo, TraceEnum_ELBO):
            # The others would draw an enumerated site from its prior, and only warn.
            model = summed_out(model)
        estimate = self.elbo.differentiable_loss if torch.is_grad_enabled() else self.elbo.loss
        device = next((arg.device for arg in args if isinstance(arg, Tensor)), None)
        return {"elbo": torch.as_tensor(estimate(model, guide, *args, **kwargs), device=device)}


def traces(model: Any, guide: Any, *args: Any, **kwargs: Any) -> tuple[Trace, Trace]:
    """The model's and the guide's traces at one draw from the guide, with sites enumerated."""
    guide_trace = poutine.trace(guide).get_trace(*args, **kwargs)
    replayed = Enumerate()(poutine.replay(model, guide_trace))
    return poutine.trace(replayed).get_trace(*args, **kwargs), guide_trace


def log_ratios(model_trace: Trace, guide_trace: Trace) -> Iterator[tuple[str, Tensor, Any]]:
    """Each site's name, its unscaled log p − log q by member of its plate, and its scale.

    Sites that depend on an enumerated one are summed over it together, under their names joined
    by "+".
    """
    ratios: Terms = {}
    enumerated: Terms = {}
    scales, sites = {}, dict(sample_sites(model_trace))
    for name, site in sites.items():
        log_prob, scales[name] = _log_prob(site), site["scale"]
        (enumerated if log_prob.dim() > 1 else ratios)[name] = log_prob
    dependent = [name for name in enumerated if "enumerate" not in sites[name]["infer"]]
    label = "+".join(dependent or enumerated)
    if enumerated:
        ratios[label] = log_marginal(list(enumerated.values()))
        scales[label] = scales[next(iter(enumerated))]
    for name, site in sample_sites(guide_trace):
        key = label if name in enumerated else name
        ratios[key] = ratios.get(key, 0.0) - _log_prob(site)
        scales.setdefault(key, site["scale"])
    for name, ratio in ratios.items():
        yield name, ratio, scales[name]


def stack_terms(runs: list[Terms]) -> Terms:
    """Each term of several runs, stacked on a new leading axis."""
    return {name: torch.stack([terms[name] for terms in runs]) for name in runs[0]}


def _log_prob(site: Any) -> Tensor:
    return scale_and_mask(site["fn"].log_prob(site["value"]), mask=site["mask"])
