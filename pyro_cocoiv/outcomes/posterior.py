"""An outcome model's draws, and what can be computed from them."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyro
import torch
from numpy.typing import ArrayLike
from pyro.ops.stats import split_gelman_rubin
from torch import Tensor

from pyro_cocoiv.outcomes.density import Density, in_double, traced
from pyro_cocoiv.outcomes.inference import DRAWS, Laplace, Sampler
from pyro_cocoiv.outcomes.observations import Observations, on_host
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.training.ensemble import VMAP_REFUSAL
from pyro_cocoiv.training.sites import sample_sites

Sites = dict[str, Tensor]

_BATCH_ROWS = 40_000
_CONVERGED = 1.05


@dataclass(frozen=True)
class OutcomeDraws:
    """Draws by site (chains, draws, ...), and how they were made. They hold no rows.

    Attributes
    ----------
    latents, derived
        The sampled sites, and those that follow from them, such as ``effect``.
    widened
        The factor by which a sandwich widened the effect's posterior.
    """

    model: Outcome
    latents: Mapping[str, Array]
    derived: Mapping[str, Array]
    sampler: Sampler
    widened: float
    divergences: int

    @classmethod
    def infer(
        cls,
        model: Outcome,
        rows: Observations,
        design: SamplingDesign,
        sampler: Sampler,
        seed: int,
        count: int = DRAWS,
    ) -> "OutcomeDraws":
        """About ``count`` posterior draws. Raises what ``Density`` and ``Laplace`` raise."""

        def sites(draw: Sites) -> Sites:
            latents = density.latents(draw["vector"])[0]
            return latents | {
                name: site["value"]
                for name, site in sample_sites(traced(model, rows, latents))
                if site["infer"].get("_deterministic") and len(rows) not in site["value"].shape
            }

        with in_double(seed), torch.no_grad():
            laplace = Laplace(density := Density(model, rows), design)
            vectors, divergences = (
                laplace.chains(count) if sampler == "nuts" else (laplace.draws(count, seed), 0)
            )
            drawn = _over_draws(sites, {"vector": on_host(vectors).flatten(0, 1)}, len(rows))
        derived = {k: site.unflatten(0, vectors.shape[:2]).numpy() for k, site in drawn.items()}
        latents = {name: derived.pop(name) for name in density.names}
        return cls(model, latents, derived, sampler, laplace.factor, divergences)

    @property
    def effect(self) -> Array:
        """The effect (chains, draws), given the instruments."""
        return self.derived["effect"]

    @property
    def r_hat(self) -> float:
        """The effect's split R-hat."""
        return float(split_gelman_rubin(on_host(self.effect)))

    def thinned(self, count: int) -> "OutcomeDraws":
        """At most about ``count`` draws, from the start of each chain."""
        length = max(1, count // len(self.effect))
        latents, derived = (
            {name: values[:, :length] for name, values in sites.items()}
            for sites in (self.latents, self.derived)
        )
        return replace(self, latents=latents, derived=derived)


@dataclass(frozen=True)
class OutcomePosterior:
    """The draws with their rows. ``model(rows)`` is an ordinary Pyro program."""

    draws: OutcomeDraws
    rows: Observations
    seed: int

    @property
    def model(self) -> Outcome:
        """The Pyro program that was fitted."""
        return self.draws.model

    @property
    def name(self) -> str:
        """The model, as the user would write it."""
        return repr(self.model)

    @property
    def estimand(self) -> str:
        """What its effect is, in words."""
        return self.model.estimand

    @property
    def doubt(self) -> str:
        """Why the draws cannot be trusted. Empty if nothing says so."""
        if self.draws.sampler == "nuts" and self.draws.r_hat > _CONVERGED:
            return f"The chains disagree on the effect (R-hat {self.draws.r_hat:.2f})."
        return ""

    @property
    def notes(self) -> tuple[str, ...]:
        """What a summary should say of the inference."""
        draws, how = self.draws, "Laplace's approximation"
        if draws.sampler == "nuts":
            how = f"NUTS (R-hat {draws.r_hat:.3f}, {draws.divergences} divergences)"
        widening = (
            f"A sandwich made it {draws.widened:.2f} times as wide, for clusters, weights or "
            "noise that the model lacks."
        )
        return f"The posterior of {self.name} is from {how}.", *[widening] * (draws.widened > 1.005)

    def effect(self, count: int | None = None) -> Array:
        """Draws (draws,) of the effect: all of them, or about ``count``."""
        return (self.draws if count is None else self.draws.thinned(count)).effect.ravel()

    @property
    def samples(self) -> dict[str, Tensor]:
        """The latents (draws, ...), as ``Predictive`` takes them."""
        return {name: on_host(values).flatten(0, 1) for name, values in self.draws.latents.items()}

    def thinned(self, count: int) -> "OutcomePosterior":
        """The same with at most about ``count`` draws."""
        return replace(self, draws=self.draws.thinned(count))

    def predict(self, treatment: ArrayLike | None = None) -> Array:
        """Outcomes (draws, rows) at each row's own treatment, or under ``pyro.do`` of this."""
        model: Any = self.model
        if treatment is not None:
            given = on_host(np.broadcast_to(treatment, len(self.rows)).astype(float))
            model = pyro.do(model, {"treatment": given})
        return self._each(
            lambda trace: trace.nodes["outcome"]["value"], model, replace(self.rows, outcome=None)
        )

    def log_likelihood(self) -> Array:
        """log p(outcome | treatment), as (draws, rows)."""

        def of(trace: Any) -> Tensor:
            return trace.nodes["outcome"]["fn"].log_prob(self.rows.outcome)

        return self._each(of, self.model, self.rows)

    def response(self, grid: Array, count: int = DRAWS) -> Array:
        """E[y | do(x)] at each x in ``grid``, averaged over rows, as (draws, grid)."""

        def of(trace: Any) -> Tensor:
            expected = trace.nodes["_RETURN"]["value"]
            return torch.stack([self.rows.mean(expected(dose)) for dose in on_host(grid)])

        return self.thinned(count)._each(of, self.model, self.rows)

    def _each(self, read: Callable[[Any], Tensor], model: Any, rows: Observations) -> Array:
        with in_double(self.seed), torch.no_grad():
            each = _over_draws(
                lambda draw: {"": read(traced(model, rows, draw))}, self.samples, len(rows)
            )
        return each[""].numpy()


def _over_draws(function: Callable[[Sites], Sites], draws: Sites, rows: int) -> Sites:
    """``function`` of each draw, stacked: many at a time, unless the model does not allow that."""
    batched = torch.vmap(function, randomness="different", chunk_size=_BATCH_ROWS // rows + 1)
    try:
        with warnings.catch_warnings():
            # For an operation such as log_ndtr, vmap loops, and says so.
            warnings.filterwarnings("ignore", "There is a performance drop")
            return batched(draws)
    except RuntimeError as error:
        if not VMAP_REFUSAL.search(str(error)):
            raise
    each = [
        function(dict(zip(draws, draw, strict=True))) for draw in zip(*draws.values(), strict=True)
    ]
    return {name: torch.stack([sites[name] for sites in each]) for name in each[0]}
