"""Plumbing that knows no statistics: files, numerals, progress and parallel jobs."""
