"""SVI with a guide that the user chose."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoCallable, AutoGuide, AutoGuideList, AutoMultivariateNormal
from pyro.poutine.guide import GuideMessenger
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyro_cocoiv.errors import InputError, TrainingError
from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.outcomes.inference.importance import Proposal
from pyro_cocoiv.outcomes.inference.laplace import Gaussian
from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.outcomes.tracing import Sites, has_rows
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.training.sites import sample_sites

# Takes a Pyro model of the rows and returns a guide for it, as an AutoGuide's class does.
GuideFactory = Callable[[Any], Any]

_STEPS, _FIRST_RATE, _LAST_RATE = 1200, 0.05, 0.001


def guided(density: Density, normal: Gaussian, factory: GuideFactory) -> Proposal:
    """Train a guide, and return its draws of the shared latents.

    A guide written by hand samples sites in their own units. An ``AutoGuide`` gets each of its
    sites standardised by ``normal``, so that one learning rate suits any units. Shared sites that
    the guide leaves out get a full normal, and the rows' sites are then integrated out.
    """
    covered, automatic = _coverage(density, normal, factory)
    rest = [name for name in density.shared.sites if name not in covered]
    program = _Program(density, normal, covered - automatic, rest, covered & {*density.own.sites})
    guides = [factory(program)]
    if rest:
        guides.insert(
            0, AutoMultivariateNormal(poutine.block(program, expose=rest), init_scale=0.5)
        )

    def joined(rows: Observations) -> None:
        with _Weighted(rows), poutine.block(hide=[*density.quadrature.kinds]):
            for guide in guides:
                guide(rows)

    decay = (_LAST_RATE / _FIRST_RATE) ** (1 / _STEPS)
    optimizer = pyro.optim.ClippedAdam({"lr": _FIRST_RATE, "lrd": decay})
    # A messenger runs the model itself, and Pyro must be able to tell that it is one.
    whole = guides[0] if isinstance(guides[0], GuideMessenger) else joined
    svi = SVI(program, whole, optimizer, Trace_ELBO())
    with torch.enable_grad():
        for _ in range(_STEPS):
            if not np.isfinite(svi.step(density.rows)):
                raise TrainingError(f"The loss stopped being finite under the guide {factory!r}.")

    def proposal(count: int) -> tuple[Array, Array]:
        draws = [
            program.shared_part(poutine.trace(whole).get_trace(density.rows)) for _ in range(count)
        ]
        vectors, log_density = map(torch.stack, zip(*draws, strict=True))
        return vectors.detach().numpy(), log_density.detach().numpy()

    return proposal


class _Program:
    """The posterior as a Pyro model with the same sites. All but the ``raw`` ones are standardised.

    ``whitened`` sites are also made uncorrelated, and of the rows' sites it has only ``own``.
    """

    def __init__(
        self,
        density: Density,
        normal: Gaussian,
        raw: Collection[str],
        whitened: Collection[str],
        own: Collection[str],
    ) -> None:
        self.density, self.raw, self.own = density, raw, own
        covariance, among = normal.root @ normal.root.T, density.shared.among(whitened)
        kept = np.outer(among, among) | np.eye(len(among), dtype=bool)
        self.mean, self.root = (
            torch.tensor(normal.mean),
            torch.linalg.cholesky(torch.tensor(covariance * kept)),
        )

    def __call__(self, rows: Observations) -> None:
        density, quadrature = self.density, self.density.quadrature
        vector, jacobian = self._vector({name: self._site(name) for name in density.shared.sites})
        if not self.own:
            shared, by_row = poutine.block(density.marginal)(vector)
        else:
            with pyro.plate("rows", len(rows)):
                free, own = self._free({name: self._site(name) for name in density.own.sites})
            nodes = free.expand(len(quadrature.mean), -1, -1)
            shared, by_row = poutine.block(density.joint)(vector, nodes, quadrature.kinds)
            shared, by_row = shared.mean(), by_row.logsumexp(0) - own
        pyro.factor("posterior", shared - jacobian + by_row @ rows.weights)

    def shared_part(self, trace: Any) -> tuple[Tensor, Tensor]:
        """The vector in a guide's trace, and its log density under the guide."""
        sites, rows = dict(sample_sites(trace)), self.density.rows
        vector, jacobian = self._vector({k: sites[k]["value"] for k in self.density.shared.sites})
        drawn = (s for s in sites.values() if not (s["is_observed"] or has_rows(s, rows)))
        return vector, sum((s["fn"].log_prob(s["value"]).sum() for s in drawn), jacobian)

    def _site(self, name: str) -> Tensor:
        shared, own = self.density.shared, self.density.own
        coordinates = shared if name in shared.sites else own
        prior = coordinates.sites[name].prior
        if name not in self.raw:
            prior = dist.Normal(torch.zeros(coordinates.sizes[name]), 1.0).to_event(1)
        elif coordinates is shared:
            prior = prior.to_event()
        return pyro.sample(name, prior.mask(False))

    def _vector(self, values: Sites) -> tuple[Tensor, Tensor]:
        shared = self.density.shared
        white = [
            torch.zeros(size) if name in self.raw else values[name]
            for name, size in shared.sizes.items()
        ]
        return self._placed(shared, self.mean + self.root @ torch.cat(white), values)

    def _free(self, values: Sites) -> tuple[Tensor, Tensor]:
        own, quadrature = self.density.own, self.density.quadrature
        white = [
            torch.zeros(len(self.density.rows), size) if name in self.raw else values[name]
            for name, size in own.sizes.items()
        ]
        spread = quadrature.root.norm(dim=-1).mean(0)
        return self._placed(own, quadrature.mean.mean(0) + spread * torch.cat(white, -1), values)

    def _placed(self, coordinates: Any, vector: Tensor, values: Sites) -> tuple[Tensor, Tensor]:
        """The ``vector`` with the raw sites' values in it, and the log Jacobian of those."""
        raw = [name for name in coordinates.sites if name in self.raw]
        parts = coordinates.parts(vector) | {k: coordinates.part(k, values[k]) for k in raw}
        vector = torch.cat(list(parts.values()), -1)
        jacobians = coordinates.latents(vector)[1] if raw else {}
        return vector, sum((jacobians[k] for k in raw if k in jacobians), torch.zeros(()))


class _Weighted(Messenger):
    """Gives a guide's sites for the rows the rows' weights, as the model's have."""

    def __init__(self, rows: Observations) -> None:
        super().__init__()
        self.rows = rows

    def _pyro_sample(self, msg: Any) -> None:
        if hasattr(msg["fn"], "batch_shape") and has_rows(msg, self.rows):
            msg["scale"] = msg["scale"] * self.rows.weights


def _coverage(density: Density, normal: Gaussian, factory: GuideFactory) -> tuple[set, set]:
    """The latents that the guide samples, and those of them that an ``AutoGuide`` does."""
    sites = {**density.shared.sites, **density.own.sites}
    with pyro.get_param_store().scope():
        guide = factory(_Program(density, normal, sites, (), density.own.sites))
        with poutine.trace() as run:
            guide(density.rows)
    drawn = dict(sample_sites(run.trace))
    drawn = {
        name: site
        for name, site in drawn.items()
        if not (site["is_observed"] or site["infer"].get("is_auxiliary"))
        and name not in density.quadrature.kinds
    }
    owner = f"The guide does not match {density.model!r}"
    for name, site in drawn.items():
        if name not in sites:
            raise InputError(f"{owner}: the model has no latent site {name!r}.")
        if (shape := site["value"].shape) != (wanted := sites[name].prior.shape()):
            raise InputError(
                f"{owner}: site {name!r} has shape {tuple(wanted)} in the model, but "
                f"{tuple(shape)} in the guide."
            )
    if (missing := density.own.sites.keys() - drawn) and len(missing) < len(density.own.sites):
        raise InputError(
            f"{owner}: it samples some of the rows' latents, but not {min(missing)!r}."
        )
    if isinstance(guide, GuideMessenger):
        return set(drawn), set(drawn)
    parts = guide.modules() if isinstance(guide, torch.nn.Module) else ()
    prototypes = [
        part.prototype_trace
        for part in parts
        if isinstance(part, AutoGuide) and not isinstance(part, AutoGuideList | AutoCallable)
    ]
    return set(drawn), {name for name in drawn if any(name in own for own in prototypes if own)}
