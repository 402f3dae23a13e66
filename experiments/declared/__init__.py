"""Accuracy with the instrument declared."""
