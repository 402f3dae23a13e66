"""A program's latents, sorted by kind, and the continuous ones as unconstrained vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Independent, LogNormal, Normal, Transform, biject_to, constraints

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.outcomes.tracing import Sites, has_rows
from pyro_cocoiv.regression.linalg import Mask

_PRIOR_DRAWS = 100
# A coordinate's unit, in its prior's standard deviations.
_UNIT = 0.2


@dataclass(frozen=True)
class Latent:
    """A continuous site, whose value is constrain(center + scale · coordinates)."""

    prior: Any
    constrain: Transform
    center: Tensor
    scale: Tensor

    @classmethod
    def of(cls, prior: Any) -> "Latent":
        """Centre and scale a site by its prior. One that cannot be drawn from is left as it is."""
        constrain, base = biject_to(prior.support), elementwise(prior)
        if isinstance(base, Normal | LogNormal):
            center, spread = (
                part.expand(prior.shape()).double() for part in (base.loc, base.scale)
            )
            return cls(prior, constrain, center, _UNIT * spread)
        try:
            drawn = constrain.inv(prior.sample((_PRIOR_DRAWS,)).double())
        except NotImplementedError:
            center = torch.zeros(constrain.inverse_shape(prior.shape()))
            return cls(prior, constrain, center, center + 1)
        center = drawn.median(0).values
        return cls(prior, constrain, center, 1.5 * _UNIT * (drawn - center).abs().median(0).values)

    @cached_property
    def bounded(self) -> bool:
        """Whether ``constrain`` does anything."""
        support = self.prior.support
        return getattr(support, "base_constraint", support) is not constraints.real


class Unconstrained:
    """Some continuous sites as one vector (size,), or as one for each row (rows, size)."""

    def __init__(self, sites: Mapping[str, Latent], *leading: int) -> None:
        self.sites, self._leading = sites, leading
        self.sizes = {
            name: site.center.shape[len(leading) :].numel() for name, site in sites.items()
        }
        self.size = sum(self.sizes.values())

    def parts(self, vector: Tensor) -> Sites:
        """Each site's coordinates."""
        return dict(zip(self.sites, vector.split(list(self.sizes.values()), -1), strict=True))

    def latents(self, vector: Tensor) -> tuple[Sites, Sites]:
        """Each site's value, and each bounded site's log Jacobian, up to a constant."""
        values, jacobians = {}, {}
        for name, part in self.parts(vector).items():
            site = self.sites[name]
            values[name] = free = site.center.addcmul(site.scale, part.reshape(site.center.shape))
            if site.bounded:
                values[name] = site.constrain(free)
                jacobian = site.constrain.log_abs_det_jacobian(free, values[name])
                jacobians[name] = jacobian.reshape(*self._leading, -1).sum(-1)
        return values, jacobians

    def part(self, name: str, value: Tensor) -> Tensor:
        """The coordinates at which a site has this ``value``."""
        site = self.sites[name]
        return ((site.constrain.inv(value) - site.center) / site.scale).reshape(*self._leading, -1)

    def vector(self, values: Mapping[str, Tensor]) -> Tensor:
        """The inverse of :meth:`latents`."""
        return torch.cat([self.part(name, values[name]) for name in self.sites], -1)

    def among(self, names: Any) -> Mask:
        """Whether each coordinate belongs to one of these sites."""
        return np.repeat([name in names for name in self.sites], list(self.sizes.values()))


class Survey(Messenger):
    """Runs a program with each latent at its prior's centre, and notes what kind it is.

    Attributes
    ----------
    shared, by_row
        The continuous sites that all rows share, and those with a value for each row.
    discrete
        The values that each discrete site of the rows can take.
    masks
        Which rows (n,) have each site of ``by_row`` that is masked, as by ``obs_mask``.
    """

    def __init__(self, rows: Observations) -> None:
        super().__init__()
        self.rows = rows
        self.shared: dict[str, Latent] = {}
        self.by_row: dict[str, Latent] = {}
        self.discrete: Sites = {}
        self.masks: Sites = {}

    def present(self) -> Tensor:
        """Whether each row has each coordinate (n, m) of ``by_row``. Nothing reads a masked one."""
        count = len(self.rows)
        parts = [torch.ones(count, 0, dtype=torch.bool)]
        for name, site in self.by_row.items():
            # A mask may depend on a discrete latent, of which the survey saw only one value.
            mask = self.masks[name] if name in self.masks and not self.discrete else True
            parts.append(torch.as_tensor(mask).reshape(-1, 1).expand(count, site.center[0].numel()))
        return torch.cat(parts, 1)

    def _pyro_param(self, msg: Any) -> None:
        raise InputError(
            f"{msg['name']!r} comes from pyro.param, so its error would be left out of the "
            "interval. Give it a prior, with pyro.sample."
        )

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is not None or site_is_subsample(msg):
            return
        name, prior, own = msg["name"], msg["fn"], has_rows(msg, self.rows)
        if own and len(prior.batch_shape) > 1:
            raise InputError(
                f"Site {name!r} has the batch shape {tuple(prior.batch_shape)}. Put the rows "
                "first, and its other axes under .to_event()."
            )
        if not prior.support.is_discrete:
            latent = (self.by_row if own else self.shared)[name] = Latent.of(prior)
            msg["value"] = latent.constrain(latent.center)
            if own and isinstance(msg["mask"], Tensor):
                self.masks[name] = msg["mask"]
        elif own and prior.has_enumerate_support and not prior.event_shape:
            self.discrete[name] = prior.enumerate_support(expand=False).flatten()
            msg["value"] = self.discrete[name][0].expand(len(self.rows))
        else:
            raise InputError(
                f"Site {name!r} is discrete. That can be summed out only if each row has one "
                "value of its own, from a few."
            )


def elementwise(prior: Any) -> Any:
    """A distribution without its event dimensions. A transformed one is left whole."""
    while isinstance(prior, Independent):
        prior = prior.base_dist
    return prior
