"""``PyroSample`` attributes, as latents that all rows share."""

from collections.abc import Mapping

import pyro
from pyro.nn import PyroSample
from torch import Tensor, nn


class RandomAttributes:
    """Those of a module and its children.

    On its own, Pyro would draw one inside the rows' plate, or straight from its prior where no
    ``PyroModule`` is being called. So each is drawn here once, and its value is pinned.
    """

    def __init__(self, root: nn.Module) -> None:
        self._priors = {}
        for path, module in root.named_modules():
            plain = {k: v.prior for k, v in vars(module).items() if isinstance(v, PyroSample)}
            for name, prior in {**vars(module).get("_pyro_samples", {}), **plain}.items():
                self._priors[f"{path}.{name}".lstrip(".")] = module, name, prior

    def sample(self) -> None:
        """A site for each, named by its path."""
        for site, (module, name, prior) in self._priors.items():
            given = prior if hasattr(prior, "sample") else prior(module)
            vars(module)[name] = pyro.sample(site, given) if hasattr(given, "sample") else given

    def pin(self, values: Mapping[str, Tensor]) -> None:
        """Take a guide's values, for when part of the model is run without the rest."""
        for site, (module, name, _) in self._priors.items():
            if site in values:
                vars(module)[name] = values[site]
