"""Draws from an outcome model's posterior. `sampling` chooses among the methods."""
