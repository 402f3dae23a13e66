"""Saved fits: the format's keys, and one migration for each earlier version."""
