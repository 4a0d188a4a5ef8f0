"""The published findings, rebuilt from experiments/results."""
