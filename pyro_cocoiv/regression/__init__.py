"""Least squares under weights, clusters and fixed effects."""
