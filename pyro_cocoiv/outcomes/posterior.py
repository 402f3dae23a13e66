"""An outcome model's draws, and what can be computed from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyro
import torch
from numpy.typing import ArrayLike
from pyro.ops.stats import split_gelman_rubin
from torch import Tensor

from pyro_cocoiv.findings.estimation import MomentCheck
from pyro_cocoiv.outcomes.inference.density import OUTCOME, Density
from pyro_cocoiv.outcomes.inference.refinement import refined
from pyro_cocoiv.outcomes.inference.sampling import (
    DRAWS,
    MAX_NUTS_CELLS,
    Diagnostics,
    Inference,
    sample,
)
from pyro_cocoiv.outcomes.inference.validity import require_fittable
from pyro_cocoiv.outcomes.moment_check import moment_check
from pyro_cocoiv.outcomes.observations import Observations, on_host
from pyro_cocoiv.outcomes.program import Outcome
from pyro_cocoiv.outcomes.table import OutcomeTable
from pyro_cocoiv.outcomes.tracing import Sites, in_double, is_derived, over_draws, traced
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.training.sites import sample_sites

_CONVERGED = 1.05
_CHECKED_DRAWS = 300
_METHODS = {
    "laplace": "Laplace's approximation",
    "svi": "SVI",
    "nested": "a nested Laplace approximation",
}


@dataclass(frozen=True)
class OutcomeDraws:
    """Draws by site (chains, draws, ...), and how they were made. They hold nothing of one row.

    Attributes
    ----------
    latents, derived
        The sampled sites that rows share, and those that follow from them, such as ``effect``.
    """

    model: Outcome
    latents: Mapping[str, Array]
    derived: Mapping[str, Array]
    inference: Inference
    diagnostics: Diagnostics

    @property
    def effect(self) -> Array:
        """The effect (chains, draws), given the instruments."""
        return self.derived["effect"]

    @property
    def r_hat(self) -> float:
        """The effect's split R-hat."""
        return float(split_gelman_rubin(on_host(self.effect)))


@dataclass(frozen=True)
class OutcomePosterior:
    """The draws with their rows. ``model(rows)`` is an ordinary Pyro program.

    Attributes
    ----------
    own
        Draws (chains, draws, rows, ...) of each row's own latents, joint with the shared ones.
    resolved
        Whether ``rows.nodes`` are enough to sum out the hidden cause at these draws.
    """

    draws: OutcomeDraws
    table: OutcomeTable
    rows: Observations
    seed: int
    own: Mapping[str, Array] = field(default_factory=dict)
    resolved: bool = True

    @classmethod
    def infer(
        cls,
        model: Outcome,
        table: OutcomeTable,
        rows: Observations,
        inference: Inference,
        seed: int,
        count: int = DRAWS,
    ) -> "OutcomePosterior":
        """Up to ``count`` draws. Raises what ``require_fittable`` and ``sample`` raise."""
        with in_double(seed), torch.no_grad():
            require_fittable(model, rows)
            density = Density(model, rows)
            vectors, diagnostics = sample(density, inference, table.design, count)
            values = torch.vmap(torch.vmap(density.shared.latents))(on_host(vectors))[0]
        latents = {name: draws.numpy() for name, draws in values.items()}
        draws = OutcomeDraws(model, latents, {}, inference, diagnostics)
        posterior = cls.of(draws, table, rows, seed)
        return replace(posterior, draws=replace(draws, derived=posterior.deterministic(False)))

    @classmethod
    def of(
        cls, draws: OutcomeDraws, table: OutcomeTable, rows: Observations, seed: int
    ) -> "OutcomePosterior":
        """Draws of the shared latents, with the nodes that they need and the rows' own latents."""
        posterior = cls(draws, table, rows, seed)
        with in_double(seed):
            density, vectors = posterior._density()
            density, resolved = refined(density, vectors)
            own = density.row_latents(vectors) if density.row_sites else {}
        rows = replace(rows, nodes=density.rows.nodes)
        return cls(draws, table, rows, seed, posterior._by_chain(own), resolved)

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
    def shape(self) -> tuple[int, ...]:
        """The number of chains, and of draws in each."""
        return next(iter(self.draws.latents.values())).shape[:2]

    @property
    def suits_nuts(self) -> bool:
        """Whether NUTS would finish on this model and table in a minute or two."""
        with in_double(self.seed):
            return Density(self.model, self.rows).cells <= MAX_NUTS_CELLS

    @property
    def converged(self) -> bool:
        """Whether the chains, if there are several, agree on the effect."""
        return self.shape[0] == 1 or self.draws.r_hat <= _CONVERGED

    @property
    def failure(self) -> str:
        """Why the draws may not be the posterior's. Empty if nothing says so."""
        how = self.draws.diagnostics
        if not self.converged:
            return f"The chains disagree on the effect (R-hat {self.draws.r_hat:.2f})."
        if not self.resolved:
            return (
                "The posterior does not hold, since the outcome reveals the hidden cause too "
                f"exactly for {self.rows.nodes} nodes to sum it out."
            )
        if how.holds:
            return ""
        advice = "nuts" if self.draws.inference.sampler == "auto" else "auto"
        return (
            f"{_METHODS[how.sampler]} fails its check by importance weights, so try "
            f'inference="{advice}".'
        )

    @cached_property
    def moment_check(self) -> MomentCheck:
        """How well the model meets the moment condition."""
        with in_double(self.seed), torch.no_grad():
            few, design = self.thinned(_CHECKED_DRAWS), self.table.design
            check = moment_check(
                self.model, self.rows, design, few._samples, few.effect(), self._cells
            )
        least = self.draws.diagnostics.spread if self.failure else 0.0
        return replace(check, std_error=max(check.std_error, least, float(self.effect().std())))

    @property
    def notes(self) -> tuple[str, ...]:
        """What a summary should say of the inference."""
        how = self.draws.diagnostics
        method = f"{_METHODS.get(how.sampler)}{', checked by importance weights' * how.holds}"
        if how.sampler == "nuts":
            method = f"NUTS (R-hat {self.draws.r_hat:.3f}, {how.divergences} divergences)"
        notes = [f"The posterior of {self.name} is from {method}.", self.failure]
        if how.widened > 1.005:
            notes.append(
                f"A sandwich made it {how.widened:.2f} times as wide, for clusters, weights or "
                "noise that the model lacks."
            )
        if own := self.table.own_columns:
            names = ", ".join(map(str, own))
            notes.append(f"It handles {names} itself, and uses {len(self.rows):,} rows.")
        return tuple(filter(None, notes))

    def effect(self, count: int | None = None) -> Array:
        """Draws (draws,) of the effect: all of them, or about ``count``."""
        return (self if count is None else self.thinned(count)).draws.effect.ravel()

    @property
    def samples(self) -> dict[str, Tensor]:
        """The latents (draws, ...), as ``Predictive`` takes them."""
        return {name: values.clone() for name, values in self._samples.items()}

    def thinned(self, count: int) -> "OutcomePosterior":
        """The same with at most about ``count`` draws, from the start of each chain."""
        length = max(1, count // self.shape[0])
        latents, derived, own = (
            {name: values[:, :length] for name, values in sites.items()}
            for sites in (self.draws.latents, self.draws.derived, self.own)
        )
        return replace(self, draws=replace(self.draws, latents=latents, derived=derived), own=own)

    def deterministic(self, by_row: bool) -> dict[str, Array]:
        """The ``pyro.deterministic`` sites (chains, draws, ...): the rows', or the shared ones."""

        def of(trace: Any) -> Sites:
            sites = (
                (name, site["value"]) for name, site in sample_sites(trace) if is_derived(site)
            )
            return {name: v for name, v in sites if (len(self.rows) in v.shape) == by_row}

        return self._by_chain(self._each(of, self.model, replace(self.rows, reported=not by_row)))

    def predict(self, treatment: ArrayLike | None = None) -> Array:
        """Outcomes (draws, rows) at each row's own treatment, or under ``pyro.do`` of this."""
        model: Any = self.model
        if treatment is not None:
            given = on_host(np.broadcast_to(treatment, len(self.rows)).astype(float))
            model = pyro.do(model, {"treatment": given})
        rows = replace(self.rows, outcome=None, reported=False)
        return self._each(lambda t: {"": t.nodes["outcome"]["value"]}, model, rows)[""].numpy()

    def log_likelihood(self) -> Array:
        """log p(outcome | the rest of the row), as (draws, rows). A row's own latents are out."""
        with in_double(self.seed):
            (whole, vectors), (rest, _) = self._density(), self._density(OUTCOME)
            return whole.by_row(vectors) - rest.by_row(vectors)

    def response(self, grid: Array, count: int = DRAWS) -> Array:
        """E[y | do(x)] at each x in ``grid``, averaged over rows, as (draws, grid)."""

        def of(trace: Any) -> Sites:
            expected = trace.nodes["_RETURN"]["value"]
            return {"": torch.stack([self.rows.mean(expected(dose)) for dose in on_host(grid)])}

        rows = replace(self.rows, reported=False)
        return self.thinned(count)._each(of, self.model, rows)[""].numpy()

    @property
    def _samples(self) -> Sites:
        """``samples`` with no copy of the rows' own, which may take hundreds of megabytes."""
        sites = {name: on_host(values) for name, values in self.draws.latents.items()}
        sites |= {name: torch.from_numpy(values) for name, values in self.own.items()}
        return {name: values.flatten(0, 1) for name, values in sites.items()}

    @property
    def _cells(self) -> int:
        summed = self.rows.binary_treatment and not self.model.linear
        return len(self.rows) * (self.rows.nodes if summed else 1)

    def _density(self, left_out: tuple[str, ...] = ()) -> tuple[Density, Array]:
        """The density, adapted to the draws, and their vectors (draws, size)."""
        density = Density(self.model, self.rows, left_out)
        shared = {
            name: on_host(values).flatten(0, 1) for name, values in self.draws.latents.items()
        }
        vectors = torch.vmap(density.shared.vector)(shared).numpy()
        density.adapt(vectors.mean(axis=0))
        return density, vectors

    def _by_chain(self, sites: Sites) -> dict[str, Array]:
        return {name: values.unflatten(0, self.shape).numpy() for name, values in sites.items()}

    def _each(self, read: Callable[[Any], Sites], model: Any, rows: Observations) -> Sites:
        with in_double(self.seed), torch.no_grad():
            return over_draws(lambda d: read(traced(model, rows, d)), self._samples, self._cells)
