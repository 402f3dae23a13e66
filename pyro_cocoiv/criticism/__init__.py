"""The Bayesian workflow: predictive draws, checks, scores and the ArviZ export."""
