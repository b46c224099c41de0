"""Batches of runs: parameter sweeps, and the runs of `assess` and the budget search."""
