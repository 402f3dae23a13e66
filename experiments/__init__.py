"""Studies that produce the figures in the docs. Run each as ``python -m experiments.NAME``."""
