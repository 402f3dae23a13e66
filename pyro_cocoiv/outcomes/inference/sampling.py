"""The kinds of inference, and the order in which ``"auto"`` tries them."""

from dataclasses import dataclass, replace
from math import nan
from typing import Literal, get_args

import numpy as np

from pyro_cocoiv.errors import InputError, TrainingError
from pyro_cocoiv.outcomes.inference import laplace
from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.outcomes.inference.guided import GuideFactory, guided
from pyro_cocoiv.outcomes.inference.importance import Proposal, Weighed, weighed
from pyro_cocoiv.outcomes.inference.laplace import Gaussian
from pyro_cocoiv.outcomes.inference.nested import nested
from pyro_cocoiv.outcomes.inference.nuts import nuts
from pyro_cocoiv.outcomes.inference.refinement import refined
from pyro_cocoiv.outcomes.inference.sandwich import sandwiched
from pyro_cocoiv.outcomes.inference.variational import variational
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array

Sampler = Literal["auto", "laplace", "svi", "nuts"]
Used = Literal["laplace", "svi", "nested", "nuts"]

DRAWS = 1000
# A costly model gets fewer draws: as many as take so many likelihoods.
_FEWEST_DRAWS, _LIKELIHOODS = 400, 40_000_000
# Many short chains of short paths take fewer gradients. A few long ones are easier to diagnose.
_CHAINS, _DEPTH = {"auto": 10, "nuts": 4}, {"auto": 6, "nuts": 8}
# Past so many likelihoods in one gradient, NUTS would take minutes, and must be asked for.
MAX_NUTS_CELLS = 20_000
# A guide is suspect if it has under this share of the spread that the curvature implies.
_SHORT = 0.7
# Quadrature is not trusted if under this share of its nodes is effective.
_ROUGH = 0.6


@dataclass(frozen=True)
class Inference:
    """How to draw from an outcome model's posterior: ``CoCoIV``'s arguments, checked."""

    sampler: Sampler = "auto"
    guide: GuideFactory | None = None

    def __post_init__(self) -> None:
        if self.sampler not in get_args(Sampler):
            raise InputError(f"inference must be one of {get_args(Sampler)}, not {self.sampler!r}.")
        if self.guide is not None and (
            self.sampler not in ("auto", "svi") or not callable(self.guide)
        ):
            raise InputError(
                'outcome_guide needs inference="svi" or "auto", and must make a guide from a '
                "model, as the class AutoNormal does."
            )


@dataclass(frozen=True)
class Diagnostics:
    """How some draws were made.

    Attributes
    ----------
    sampler
        The method that gave them.
    holds, pareto_k
        Whether an approximation passed its check by importance weights, and their tail's shape.
    widened
        The factor by which a sandwich widened the effect's posterior.
    spread
        The effect's standard deviation under the best approximation, for when this one fails.
    """

    sampler: Used
    holds: bool
    pareto_k: float
    divergences: int
    widened: float
    spread: float


def sample(
    density: Density, inference: Inference, design: SamplingDesign, count: int = DRAWS
) -> tuple[Array, Diagnostics]:
    """Up to ``count`` vectors (chains, draws, size) from the posterior.

    If the hidden cause needs more nodes, at the mode or at the draws, it starts again with them.

    Raises
    ------
    TrainingError
        If Laplace's method was asked for and there is no mode, or the rows' latents cannot be
        integrated out.
    """
    start = laplace.start(density)
    if (finer := refined(density, start)[0]) is density:
        vectors, diagnostics = _sample_from(start, density, inference, design, count)
        if (finer := refined(density, vectors)[0]) is density:
            return vectors, diagnostics
    return sample(finer, inference, design, count)


def _sample_from(
    start: Array, density: Density, inference: Inference, design: SamplingDesign, count: int
) -> tuple[Array, Diagnostics]:
    """:func:`sample` with the nodes as they are, and a search that begins at ``start``."""
    count = min(count, max(_LIKELIHOODS // density.cells, _FEWEST_DRAWS))
    sampler, normal, approximate = _approximation(density, start, inference, count)
    _require_smooth(density, normal)
    auto = inference.sampler == "auto" and density.cells <= MAX_NUTS_CELLS
    if approximate is None or (auto and not approximate.holds):
        chains, depth = _CHAINS[inference.sampler], _DEPTH[inference.sampler]
        vectors, divergences = nuts(density, normal, chains, count, depth)
        vectors, widened = sandwiched(vectors, density, normal, design)
        return vectors, Diagnostics("nuts", True, nan, divergences, widened, 0.0)
    vectors, widened = sandwiched(approximate.vectors[None], density, normal, design)
    spread = normal.spread
    if not approximate.holds and inference != Inference():
        # The interval must not be as narrow as a poor guide that the user asked for.
        best = _approximation(density, laplace.start(density), Inference(), count)[2]
        spread = float(density.effect((best or approximate).vectors).std())
    how = Diagnostics(
        sampler, approximate.holds, approximate.pareto_k, 0, widened, widened * spread
    )
    return vectors, how


def _approximation(
    density: Density, start: Array, inference: Inference, count: int
) -> tuple[Used, Gaussian, Weighed | None]:
    """The first approximation that holds, or the last one allowed. NUTS needs only its normal."""
    asked = inference.sampler
    if asked in ("auto", "laplace") and inference.guide is None:
        if (normal := laplace.laplace(density, start)) is not None:
            draws = weighed(density, normal.draws, count)
            if draws.holds or asked == "laplace":
                return "laplace", normal, draws
        elif asked == "laplace":
            steepest = np.abs(density.gradient(start[None])[1][0]).argmax()
            site = next(k for k in density.shared.sites if density.shared.among([k])[steepest])
            raise TrainingError(
                f"The posterior of {density.model!r} has no clear mode, least of all in site "
                f'{site!r}. inference="auto" needs none.'
            )
    normal = variational(density, start)
    if asked == "nuts":
        return "nuts", normal, None
    local = Gaussian.of(density, normal.mean, laplace.curvature(density, normal.mean)[0])
    if inference.guide is not None:
        draws = _trained(density, guided(density, normal, inference.guide), local, count)
        if draws.holds or asked == "svi":
            return "svi", normal, draws
    draws = _trained(density, normal.draws, local, count)
    short = np.any(draws.vectors.std(axis=0) < _SHORT * np.linalg.norm(local.root, axis=1))
    for proposal in (
        nested(density, normal) if asked == "auto" and (short or not draws.holds) else ()
    ):
        if (along := weighed(density, proposal, count)).holds:
            return "nested", normal, along
    return "svi", normal, draws


def _trained(density: Density, proposal: Proposal, local: Gaussian, count: int) -> Weighed:
    """A guide's draws, which hold only if the effect is about as wide as the curvature implies.

    On a curved ridge a guide settles in one stretch, and its weights never see the rest.
    """
    draws = weighed(density, proposal, count)
    wide = density.effect(draws.vectors[:200]).std() > _SHORT * local.spread
    return replace(draws, holds=bool(draws.holds and wide))


def _require_smooth(density: Density, normal: Gaussian) -> None:
    density.adapt(normal.mean)
    if density.own.size and density.evenness(normal.mean) < _ROUGH:
        raise TrainingError(
            f"The rows' latents ({', '.join(map(repr, density.own.sites))}) of {density.model!r} "
            "are too far from normal, given each row, to be integrated out. A discrete latent can "
            "stand for several modes."
        )
