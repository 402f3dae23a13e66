"""How near simulated tables come to real ones, beside a Gaussian copula."""
