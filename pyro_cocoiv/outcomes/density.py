"""An outcome model's posterior density, over one unconstrained vector."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from pyro import poutine
from pyro.poutine.trace_struct import Trace
from torch import Tensor
from torch.distributions import biject_to

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.sites import in_rows, sample_sites

_PRIOR_DRAWS = 200


@contextmanager
def in_double(seed: int) -> Iterator[None]:
    """Seeded, on the CPU and in double precision, which curvature by differences needs."""
    with isolated(seed, torch.device("cpu")):
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(before)


def traced(model: Any, rows: Observations, latents: Mapping[str, Tensor]) -> Trace:
    """The trace of ``model(rows)``, conditioned on these latents."""
    return poutine.trace(poutine.condition(model, dict(latents))).get_trace(rows)


class Density:
    """log p(latents, x, y) as a function of one unconstrained vector (size,).

    Each site is constrain(centre + scale · its part of the vector), where the centre is its
    prior's, and the scale is about a fifth of its prior's standard deviation.

    Raises
    ------
    InputError
        If a latent is discrete or has a value for each row, or the model cannot produce y.
    """

    def __init__(self, model: Outcome, rows: Observations) -> None:
        self.model, self.rows = model, rows
        sites = dict(sample_sites(traced(model, rows, {})))
        _require_support(model, sites["outcome"])
        self._sites = {}
        for name, site in sites.items():
            if site["is_observed"]:
                continue
            if in_rows(site) or site["fn"].support.is_discrete:
                raise InputError(
                    f"Site {name!r} of {model!r} is discrete, or has a value for each row. An "
                    "outcome model's latents must be continuous and shared; sum that one out."
                )
            constrain = biject_to(site["fn"].support)
            drawn = constrain.inv(site["fn"].sample((_PRIOR_DRAWS,)))
            exact = isinstance(
                getattr(site["fn"], "base_dist", site["fn"]), torch.distributions.Normal
            )
            center = _center(site["fn"]) if exact else drawn.median(0).values
            self._sites[name] = constrain, center, (drawn - center).abs().median(0).values * 0.3
        self._sizes = [center.numel() for _, center, _ in self._sites.values()]
        self.names, self.size = list(self._sites), sum(self._sizes)

    def latents(self, vector: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The latents by site, and the log Jacobian of the change."""
        values, jacobian = {}, vector.new_zeros(())
        for (name, site), part in zip(self._sites.items(), vector.split(self._sizes), strict=True):
            constrain, center, scale = site
            free = center + scale * part.view(center.shape)
            values[name] = constrain(free)
            jacobian = jacobian + constrain.log_abs_det_jacobian(free, values[name]).sum()
        return values, jacobian

    def potential(self, vector: Tensor, first_stage: bool = False) -> Tensor:
        """−log p(latents, x, y), or −log p(latents, x) for the ``first_stage`` alone."""
        values, jacobian = self.latents(vector)
        trace = traced(self.model, self.rows, values)
        left_out = ("outcome", "effect_prior") if first_stage else ()
        return -jacobian - trace.log_prob_sum(lambda name, site: name not in left_out)

    def gradient(self, vector: Array, first_stage: bool = False) -> tuple[float, Array]:
        """The potential and its gradient (size,), or 1e100 and zeros if either is not finite."""
        with torch.enable_grad():
            point = torch.tensor(vector, requires_grad=True)
            value = self.potential(point, first_stage)
            slope = torch.autograd.grad(value, point)[0].numpy()
        finite = bool(value.isfinite()) and np.isfinite(slope).all()
        return (value.item(), slope) if finite else (1e100, np.zeros_like(vector))

    @torch.no_grad()
    def by_row(self, vector: Array) -> Array:
        """Each row's weighted log p(x, y | latents), and then the effect, as (rows + 1,)."""
        nodes: Any = traced(self.model, self.rows, self.latents(torch.tensor(vector))[0]).nodes
        sites: list[Any] = [nodes["treatment"], nodes["outcome"]]
        total = sum(site["fn"].log_prob(site["value"]) for site in sites) * self.rows.weights
        return np.append(total, nodes["effect"]["value"])


def _center(prior: Any) -> Tensor:
    """The location of a normal or log-normal prior, which draws would give only roughly."""
    return getattr(prior, "base_dist", prior).loc.expand(prior.shape()).to(torch.float64)


def _require_support(model: Outcome, site: Any) -> None:
    possible = site["fn"].support.check(site["value"]).reshape(-1, len(site["value"])).all(0)
    if not possible.all():
        raise InputError(
            f"The outcome has the value {float(site['value'][~possible][0]):.6g}, which "
            f"{model!r} cannot produce."
        )
