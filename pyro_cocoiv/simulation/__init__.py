"""A Pyro program for whole tables, in which each column keeps its own support."""
