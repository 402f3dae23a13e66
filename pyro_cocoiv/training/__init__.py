"""Pretraining, SVI and cross-fitting."""
