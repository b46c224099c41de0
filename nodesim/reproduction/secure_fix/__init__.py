"""Experiments of the VMP paper, run on the compiled firmware estimators."""
