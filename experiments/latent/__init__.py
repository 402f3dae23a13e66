"""Accuracy of the latent split."""
