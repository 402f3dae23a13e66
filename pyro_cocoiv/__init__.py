"""Instrumental-variable estimates when nobody knows which columns are instruments."""

import lazy_loader

# The names in __init__.pyi load on first use, so that only what trains imports torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
