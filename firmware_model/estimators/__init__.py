"""Position estimators that run on a node, in short slices."""
