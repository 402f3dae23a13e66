"""Accuracy of effects by group, and of the smooth conditional effect."""
