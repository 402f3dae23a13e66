"""Find the independent, non-Gaussian latents that a table's columns mix."""
