"""The rival methods of the paper's Table 1, behind one interface.

None of them checks its instrument, so every verdict is ``"unchecked"``.
"""

from pyro_cocoiv.baselines.autoiv import AutoIV
from pyro_cocoiv.baselines.civ import CIVVAE, DVAECIV
from pyro_cocoiv.baselines.interface import Baseline, BaselineFit
from pyro_cocoiv.baselines.ivy import Ivy
from pyro_cocoiv.baselines.scores import UAS, WAS
from pyro_cocoiv.baselines.viv import VIV

METHODS: dict[str, type[Baseline]] = {
    method.name: method for method in (UAS, WAS, Ivy, AutoIV, CIVVAE, DVAECIV, VIV)
}

__all__ = [
    "CIVVAE",
    "DVAECIV",
    "METHODS",
    "UAS",
    "VIV",
    "WAS",
    "AutoIV",
    "Baseline",
    "BaselineFit",
    "Ivy",
]
