"""Instrumental-variable estimates when nobody knows which columns are instruments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyro_cocoiv.cocoiv import CoCoIV as CoCoIV
    from pyro_cocoiv.comparison import compare as compare
    from pyro_cocoiv.data.reading import read_table as read_table
    from pyro_cocoiv.errors import InputError as InputError
    from pyro_cocoiv.errors import TrainingError as TrainingError
    from pyro_cocoiv.guide import Guide as Guide
    from pyro_cocoiv.mixture import GaussianMixture as GaussianMixture
    from pyro_cocoiv.model import Model as Model
    from pyro_cocoiv.networks import GaussianNetwork as GaussianNetwork
    from pyro_cocoiv.networks import Network as Network
    from pyro_cocoiv.results.effect import Effect as Effect
    from pyro_cocoiv.results.fit import Fit as Fit
    from pyro_cocoiv.results.fit import load as load
    from pyro_cocoiv.settings import Settings as Settings
    from pyro_cocoiv.spec import Spec as Spec

# Names load on first use, so that the command line starts without importing torch.
_MODULES = {
    "CoCoIV": "cocoiv",
    "Effect": "results.effect",
    "Fit": "results.fit",
    "GaussianMixture": "mixture",
    "GaussianNetwork": "networks",
    "Guide": "guide",
    "InputError": "errors",
    "Model": "model",
    "Network": "networks",
    "Settings": "settings",
    "Spec": "spec",
    "TrainingError": "errors",
    "compare": "comparison",
    "load": "results.fit",
    "read_table": "data.reading",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
