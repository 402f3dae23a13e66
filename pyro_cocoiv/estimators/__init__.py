"""Instrumental-variable estimators and tests. Arrays go in, and nothing here knows of Pyro."""

from pyro_cocoiv.estimators.registry import NAMES, Result, estimate

__all__ = ["NAMES", "Result", "estimate"]
