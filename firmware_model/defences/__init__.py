"""Defences that wrap the stack, the ranging protocol and the estimator. Integer arithmetic only."""
