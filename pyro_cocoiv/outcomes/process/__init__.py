"""The default outcome model: Gaussian processes for g, h and λ, and how they are fitted."""
