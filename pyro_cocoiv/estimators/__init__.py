"""Instrumental-variable estimators and tests. Arrays go in, and nothing here knows of Pyro."""
