"""Accuracy of the outcome models."""
