"""One round of fitting: SVI on the scales, and then the exact posterior of the weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from pyro_cocoiv.outcomes.observations import on_host
from pyro_cocoiv.outcomes.process.basis import in_blocks, joined
from pyro_cocoiv.outcomes.process.evidence import FAINTEST, MarginalLikelihood, factor
from pyro_cocoiv.outcomes.process.mode import Point
from pyro_cocoiv.outcomes.process.noise import Noise
from pyro_cocoiv.outcomes.process.program import Process, ProcessRows
from pyro_cocoiv.outcomes.process.summand import Summand
from pyro_cocoiv.outcomes.process.triangular import gram_of
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Mask, combined

# SVI's steps in a round, the most rounds, and the gain in log likelihood that calls for another.
_STEPS, _MOST_ROUNDS, _SETTLED = 22, 6, 10.0
# As shares of the noise and of the target's deviation. Beyond them, doubles lose the fit.
_WIDEST, _QUIETEST = 1e6, 1e-5
_UNDERSMOOTHING = 1.5


@dataclass(frozen=True)
class Round:
    """A target's posterior on some parts and on nuisance columns.

    Attributes
    ----------
    parts, values
        With the scales that SVI found, and the values of all the sites that it moved.
    assumed, noise
        What this round took the errors to be, and what it found them to be.
    scales, learned, mean
        For each feature: its prior deviation, whether SVI set that, and its posterior mean.
    root, scores
        R with R·Rᵀ the weights' covariance over the noise's, and F·R for the whitened features F.
    residuals, errors
        The target less the fit, and the whitened ones as they would be without their own row.
    """

    parts: tuple[Summand, ...]
    values: Mapping[str, Tensor]
    design: SamplingDesign
    assumed: Noise
    noise: Noise
    evidence: MarginalLikelihood
    scales: Array
    learned: Mask
    mean: Array
    root: Array = field(repr=False)
    scores: Array = field(repr=False)
    residuals: Array = field(repr=False)
    errors: Array = field(repr=False)

    def span(self, part: int) -> slice:
        """Where one part's weights lie."""
        start = sum(earlier.size for earlier in self.parts[:part])
        return slice(start, start + self.parts[part].size)

    def log_evidence(self, without: Mask | None = None) -> float:
        """The marginal likelihood, or that ``without`` some of the learned features."""
        scales = self.scales / self.assumed.scale * (1 if without is None else ~without + FAINTEST)
        return float(self.evidence(on_host(scales[self.learned])))

    @cached_property
    def spread(self) -> Array:
        """A root (features, any) of the weights' covariance.

        The scales are only estimates, and a curve is often rougher in one place than they say. So
        it is the posterior's under wider scales, as undersmoothing is the usual price of coverage.
        To that it adds the sandwich's excess, in any direction that has one (Müller 2013).
        """
        prior = self.root * (self.assumed.scale / self.scales[:, None])
        unit, learned = np.eye(len(prior)), prior[self.learned]
        precision = unit - (1 - _UNDERSMOOTHING**-2) * (learned.T @ learned)
        meat = self.design.outer([(slice(None), self.scores * self.errors[:, None])])
        # In these coordinates the rows' precision, scoresᵀ·scores, and the prior's add up to one.
        excess = meat / self.assumed.design_effect - (unit - prior.T @ prior)
        sizes, axes = np.linalg.eigh(excess)
        covariance = np.linalg.inv(precision) + axes * sizes.clip(min=0) @ axes.T
        return self.noise.scale * self.root @ np.linalg.cholesky(covariance)


@dataclass(frozen=True)
class Fitter:
    """Fits one target, round after round, and starts each from the last."""

    rows: ProcessRows
    target: Array
    device: torch.device

    def __call__(
        self,
        parts: Sequence[Summand],
        design: SamplingDesign,
        last: Round | None = None,
        nuisance: Array | None = None,
    ) -> Round:
        """The regression on ``parts``, and on ``nuisance`` (n, any) with unit normal weights."""
        noise = Noise(float(self.target.std())) if last is None else last.noise
        parts = [replace(part, process=noise.facing(design, part.process)) for part in parts]
        nuisance = self.target[:, None][:, :0] if nuisance is None else nuisance
        target = self.target - sum(part.offset for part in parts)
        blocks = chain(*(part.features for part in parts), in_blocks(nuisance), [target[:, None]])
        width = sum(part.size for part in parts) + nuisance.shape[1] + 1
        whole = joined((noise.whitened(design, block) for block in blocks), design.rows, width)
        placed = torch.from_numpy(whole).to(self.device)
        gram = gram_of(placed) / noise.design_effect
        priors, units = [part.priors(self.rows) for part in parts], torch.ones(nuisance.shape[1])

        def scales() -> list[Tensor]:
            return [*(scale for prior in priors for scale in prior()), units]

        start = dict({} if last is None else last.values)
        for part in parts:
            start |= part.sites(np.zeros(part.size))
        dof = max(design.rows - design.hat.dof, 1) / noise.design_effect
        values, widths, learned, evidence = _infer(scales, start, gram, noise.scale, dof)

        sizes = np.sqrt(gram.diagonal()[:-1].cpu().numpy() * noise.design_effect / design.rows)
        widths = widths.clip(FAINTEST * noise.scale, _WIDEST * noise.scale / sizes.clip(min=1e-100))
        mean, root, inverse = _posterior(gram, widths / noise.scale)
        whitened = combined(whole, np.append(-mean, 1.0))
        residuals = noise.restored(design, whitened)
        # The scores take the features' place, so that a round holds one matrix of rows.
        features, inverse = placed[:, :-1], inverse * noise.design_effect**0.5
        torch.linalg.solve_triangular(inverse, features, upper=True, left=False, out=features)
        scores = features.cpu().numpy()
        after, errors = Noise.left_by(
            design, scores, residuals, whitened, _QUIETEST * self.target.std()
        )
        return Round(
            parts=tuple(replace(part, process=_learned(part, values)) for part in parts),
            values=values,
            design=design,
            noise=after,
            assumed=noise,
            evidence=evidence,
            scales=widths,
            learned=learned,
            mean=mean,
            root=root,
            scores=scores,
            residuals=residuals,
            errors=errors,
        )


def settled(fit: Round, step: Callable[[Round], Round]) -> Round:
    """Take ``step`` after step from a ``fit``, until one more no longer lowers the noise much."""
    for count in range(_MOST_ROUNDS):
        fit, last = step(fit), fit
        rows = fit.design.rows / fit.noise.design_effect
        if count and rows * np.log(last.noise.scale / fit.noise.scale) < _SETTLED:
            break
    return fit


def _infer(
    scales: Callable[[], list[Tensor]],
    start: Mapping[str, Tensor],
    gram: Tensor,
    noise: float,
    dof: float,
) -> tuple[dict[str, Tensor], Array, Mask, MarginalLikelihood]:
    """SVI, for the mode of the sites behind the ``scales()`` with the weights summed out."""
    with pyro.get_param_store().scope(), torch.enable_grad():
        point = Point(scales, start)
        first = poutine.condition(scales, point())()
        learned = np.concatenate([np.full(len(scale), scale.requires_grad) for scale in first])
        evidence = MarginalLikelihood(gram, torch.cat(first).detach().numpy() / noise, learned, dof)
        moved = torch.tensor(np.flatnonzero(learned))

        def model() -> None:
            ratios = (torch.cat(scales()).index_select(0, moved) / noise).clamp(FAINTEST, _WIDEST)
            pyro.factor("evidence", evidence(ratios))

        point.climb(model, _STEPS * bool(learned.any()))
        values = {name: value.detach() for name, value in point().items()}
    return values, torch.cat(poutine.condition(scales, values)()).numpy(), learned, evidence


def _posterior(gram: Tensor, ratios: Array) -> tuple[Array, Array, Tensor]:
    """The weights' mean, R and R⁻¹, for the Gram matrix of [F, t] and scales over the noise's."""
    lower = factor(gram[:-1, :-1], torch.tensor(ratios, device=gram.device))
    unit = torch.eye(len(lower), device=gram.device)
    root = torch.linalg.solve_triangular(lower, unit, upper=False).T
    mean = root @ (root.T @ gram[:-1, -1])
    return mean.cpu().numpy(), root.cpu().numpy(), lower.T


def _learned(part: Summand, values: Mapping[str, Tensor]) -> Process:
    kernel, name = part.process.kernel, part.lines.name
    own = {key: values.get(f"{name}_{key}", value) for key, value in kernel.current.items()}
    return part.process.but(kernel=kernel.at(own))
