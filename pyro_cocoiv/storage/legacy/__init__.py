"""Saved fits of formats 1 to 6, as the content of format 7.

The keys, rules and numbers here are those of past releases, and must not follow the package's. So
nothing here imports its statistics.
"""

from pyro_cocoiv.storage.legacy.formats import convert
from pyro_cocoiv.storage.legacy.instruments import Instruments

__all__ = ["Instruments", "convert"]
