"""An outcome model's posterior density over its shared latents, as one unconstrained vector."""

import math
from collections.abc import Collection
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pyro.distributions import Normal
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pyro_cocoiv.outcomes.inference.coordinates import Survey, Unconstrained
from pyro_cocoiv.outcomes.inference.quadrature import Quadrature
from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.outcomes.tracing import (
    Sites,
    has_rows,
    is_derived,
    mapped,
    over_batches,
    over_draws,
    traced,
)
from pyro_cocoiv.regression.linalg import Array

# The sites to leave out for the density of everything but the outcome.
OUTCOME = ("outcome", "effect_prior")
# The potential wherever the density or its gradient is not finite.
IMPOSSIBLE = 1e100
# Above this evenness a row's latents are as good as normal, and are drawn from so few pairs.
_NORMAL, _PAIRS = 0.99, 4


class Density:
    """p(shared latents, rows), with each row's own latents summed or integrated out.

    Sites that are ``left_out`` add nothing to it. It is accurate near the vector that it was last
    told to :meth:`adapt` to. Methods on arrays take many vectors (any, size) at once.

    Attributes
    ----------
    shared, own
        The coordinates of the shared sites, and of each row's continuous ones.
    summed
        Whether the hidden cause is summed out over ``rows.nodes`` values.
    """

    def __init__(self, model: Outcome, rows: Observations, left_out: Collection[str] = ()) -> None:
        self.model, self.left_out = model, left_out
        self.rows = replace(rows, reported=rows.effect_prior is not None and not left_out)
        with Survey(rows) as survey:
            self.summed = model(self.rows).masses is not None
        self.shared, self.own = (
            Unconstrained(survey.shared),
            Unconstrained(survey.by_row, len(rows)),
        )
        self.size, self.row_sites = self.shared.size, [*survey.by_row, *survey.discrete]
        self.quadrature = Quadrature.of(survey.discrete, survey.present())
        self._nodes = self.quadrature.nodes()

    @property
    def cells(self) -> int:
        """How many likelihoods one evaluation takes, as a measure of its cost."""
        return len(self.rows) * self.quadrature.cost * (self.rows.nodes if self.summed else 1)

    def with_nodes(self, count: int) -> "Density":
        """The same density in the same coordinates, with ``count`` nodes for the hidden cause."""
        other = copy(self)
        other.rows = replace(self.rows, nodes=count)
        return other

    def terms(self, vector: Tensor, free: Tensor, kinds: Sites) -> tuple[Sites, Sites]:
        """Each site's log density: the shared ones (), and the rows' (n,) before their weights.

        ``free`` (n, m) and ``kinds`` are the rows' continuous and discrete latents.
        """
        shared, jacobians = self.shared.latents(vector)
        own, by_row = self.own.latents(free)
        kinds = {name: kind.expand(len(self.rows)) for name, kind in kinds.items()}
        with _Scored(shared | own | kinds, self.rows, self.left_out) as scored:
            self.model(self.rows)
        for name, part in self.own.parts(free).items():
            term = scored.by_row[name] + by_row[name] if name in by_row else scored.by_row[name]
            if isinstance(mask := scored.masks[name], Tensor):
                # Where a latent is masked nothing reads it, so any proper density will do.
                term = torch.where(mask, term, -part.square().sum(-1) / 2)
            scored.by_row[name] = term
        return {k: v + jacobians.get(k, 0.0) for k, v in scored.shared.items()}, scored.by_row

    def joint(self, vector: Tensor, free: Tensor, kinds: Sites) -> tuple[Tensor, Tensor]:
        """The sums of :meth:`terms` at each of some nodes: (nodes,) and (nodes, n)."""

        def summed(node: Sites) -> Sites:
            terms = self.terms(vector, node[""], {name: node[name] for name in kinds})
            shared, by_row = (sum(own.values(), torch.zeros(())) for own in terms)
            return {"shared": shared, "by_row": by_row}

        both = mapped(summed, {"": free, **kinds})
        return both["shared"], both["by_row"]

    def marginal(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """The shared sites' log density (), and each row's (n,) without its own latents."""
        free, kinds, weights = self._nodes
        shared, by_row = self.joint(vector, free, kinds)
        return shared.mean(), (by_row + weights).logsumexp(0) if self.row_sites else by_row[0]

    def adapt(self, vector: Array) -> None:
        """Move the nodes to where the rows' latents lie, given these shared ones."""
        point, kinds = torch.tensor(vector), self.quadrature.kinds
        with torch.no_grad():
            self.quadrature = self.quadrature.adapted(lambda f: self.joint(point, f, kinds)[1])
        self._nodes = self.quadrature.nodes()

    @torch.no_grad()
    def evenness(self, vector: Array) -> float:
        """The nodes' effective share, over rows. It is one if a row's latents are normal."""
        free, kinds, weights = self._nodes
        shares = (self.joint(torch.tensor(vector), free, kinds)[1] + weights).softmax(0)
        shares = shares.unflatten(0, (len(self.quadrature.mean), -1))
        even = shares.sum(1, keepdim=True) * self.quadrature.log_masses.exp()
        return float((shares.square() / even.clamp(min=1e-300)).sum((0, 1)).reciprocal().mean())

    @torch.no_grad()
    def potential(self, vectors: Array) -> Array:
        """−log p (any,), up to a constant."""
        values = over_draws(self._potential, {"": torch.tensor(vectors)}, self.cells)[""].numpy()
        return np.where(np.isfinite(values), values, IMPOSSIBLE)

    @torch.enable_grad()
    def gradient(self, vectors: Array) -> tuple[Array, Array]:
        """The potential (any,) and its gradient (any, size)."""

        def of(batch: Sites) -> Sites:
            point = batch[""].requires_grad_()
            value = mapped(self._potential, {"": point})[""]
            (slope,) = torch.autograd.grad(value.sum(), point)
            return {"": torch.column_stack([value.detach(), slope])}

        both = over_batches(of, {"": torch.tensor(vectors)}, self.cells)[""].numpy()
        finite = np.isfinite(both).all(axis=1)
        return np.where(finite, both[:, 0], IMPOSSIBLE), np.where(finite[:, None], both[:, 1:], 0)

    @torch.no_grad()
    def by_row(self, vectors: Array) -> Array:
        """Each row's log density (any, n), before its weight."""
        draws = {"": torch.tensor(vectors)}
        return over_draws(lambda d: {"": self.marginal(d[""])[1]}, draws, self.cells)[""].numpy()

    @torch.no_grad()
    def effect(self, vectors: Array) -> Array:
        """The effect (any,), with each row's own latents at a typical value."""
        rows, quadrature = replace(self.rows, reported=True), self.quadrature
        own = self.own.latents(quadrature.mean[0])[0]
        own |= {name: kind[0].expand(len(rows)) for name, kind in quadrature.kinds.items()}

        def of(draw: Sites) -> Sites:
            latents = self.shared.latents(draw[""])[0] | own
            return {"": traced(self.model, rows, latents).nodes["effect"]["value"]}

        return over_draws(of, {"": torch.tensor(vectors)}, self.cells)[""].numpy()

    @torch.no_grad()
    def row_latents(self, vectors: Array) -> Sites:
        """One draw (any, n, ...) of each row's own latents, given each vector."""
        normal = not self.own.size or self.evenness(vectors.mean(axis=0)) > _NORMAL
        pairs = _PAIRS if normal else max(_PAIRS, len(self.quadrature.points) // 2 + 1)

        def of(draw: Sites) -> Sites:
            free, kinds, weights = self.quadrature.randomized(pairs).nodes()
            weights = (self.joint(draw[""], free, kinds)[1] + weights).nan_to_num(-torch.inf)
            chosen = (weights.softmax(0).cumsum(0)[:-1] < torch.rand(len(self.rows))).sum(0)
            free = free.mT.gather(0, chosen.expand(1, self.own.size, -1))[0].mT
            own = self.own.latents(free)[0]
            return own | {name: kind.gather(0, chosen) for name, kind in kinds.items()}

        return over_draws(of, {"": torch.tensor(vectors)}, self.cells)

    def _potential(self, draw: Sites) -> Sites:
        shared, by_row = self.marginal(draw[""])
        return {"": -shared - (by_row * self.rows.weights).sum()}


class _Scored(Messenger):
    """Gives the latents their values, and keeps each site's log density. It is a light trace."""

    def __init__(self, latents: Sites, rows: Observations, left_out: Collection[str]) -> None:
        super().__init__()
        self.latents, self.rows, self.left_out = latents, rows, left_out
        self.shared: Sites = {}
        self.by_row: Sites = {}
        self.masks: dict[str, Any] = {}

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.latents:
            msg["value"] = self.latents[msg["name"]]

    def _pyro_post_sample(self, msg: Any) -> None:
        name, scale, self.masks[msg["name"]] = msg["name"], msg["scale"], msg["mask"]
        if site_is_subsample(msg) or is_derived(msg) or name in self.left_out:
            return
        if not has_rows(msg, self.rows):
            log_prob = msg["fn"].log_prob(msg["value"])
            self.shared[name] = scale_and_mask(log_prob, scale, msg["mask"]).sum()
            return
        log_prob = _log_prob(msg["fn"], msg["value"])
        # A row's weight comes after its latents are integrated out.
        scale = scale / self.rows.weights if isinstance(scale, Tensor) else scale
        log_prob = scale_and_mask(log_prob, scale, msg["mask"])
        self.by_row[name] = log_prob if log_prob.dim() == 1 else log_prob.flatten(0, -2).sum(0)


def _log_prob(given: Any, value: Tensor) -> Tensor:
    """``given.log_prob(value)``. A plate repeats a normal's scale, whose log is taken only once."""
    if type(given) is not Normal:
        return given.log_prob(value)
    scale = given.scale[..., :1] if given.scale.stride(-1) == 0 else given.scale
    distance = value - given.loc
    height = -scale.log() - math.log(2 * math.pi) / 2
    return height.addcmul(distance.square(), -0.5 / scale.square())
