"""Find the mode of a small Pyro program's sites by SVI."""

from collections.abc import Callable, Mapping
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import init_to_value
from pyro.infer.autoguide.initialization import InitMessenger
from pyro.optim import PyroOptim
from torch import Tensor
from torch.distributions import transform_to

from pyro_cocoiv.training.sites import sample_sites


class Point:
    """A value for each of a program's latent sites, all held in one of Pyro's parameters.

    A model that is conditioned on it has the loss that ``AutoDelta`` would give. That guide has a
    parameter and a site for each latent, which take as long to run as the program itself.
    """

    def __init__(self, program: Callable[[], object], start: Mapping[str, Tensor]) -> None:
        with poutine.trace() as run, InitMessenger(init_to_value(values=dict(start))):
            program()
        sites = {k: site for k, site in sample_sites(run.trace) if not site["is_observed"]}
        self._maps = {name: transform_to(site["fn"].support) for name, site in sites.items()}
        self._start = [self._maps[name].inv(site["value"]).detach() for name, site in sites.items()]

    def __call__(self) -> dict[str, Tensor]:
        """The sites' present values."""
        if not self._start:
            return {}
        vector = pyro.param("point", lambda: torch.cat([part.flatten() for part in self._start]))
        parts = vector.split([part.numel() for part in self._start])
        return {
            name: constrain(part if first.dim() == 1 else part.view(first.shape))
            for (name, constrain), part, first in zip(
                self._maps.items(), parts, self._start, strict=True
            )
        }

    def climb(self, model: Callable[[], None], steps: int) -> None:
        """Take so many ``steps`` towards the mode of a ``model`` with these latent sites."""

        def conditioned() -> None:
            with poutine.condition(data=self()):
                model()

        svi = SVI(conditioned, lambda: None, Rprop(), Trace_ELBO())
        for _ in range(steps):
            svi.step()


class Rprop(PyroOptim):
    """Riedmiller's steps: each grows while its gradient keeps its sign, and halves when it turns.

    They suit log scales, whose gradients differ by orders of magnitude. Pyro's own class would
    import torch's compiler, which takes as long as the fit.
    """

    def __init__(self) -> None:
        self.steps: dict[Tensor, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        for value in params:
            size, last = self.steps.get(value, (torch.full_like(value, 0.3), 0 * value))
            # A slope this slight is not worth a step, and its sign may be rounding's.
            sign = value.grad.sign() * (value.grad.abs() > 0.01)
            turned = sign * last
            size = (size * (1 + 0.2 * (turned > 0) - 0.5 * (turned < 0))).clamp(max=1.0)
            sign *= turned >= 0
            value -= size * sign
            self.steps[value], value.grad = (size, sign), None
