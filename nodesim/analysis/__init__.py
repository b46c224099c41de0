"""Metrics and bounds: the only package that compares estimates with ground truth."""
