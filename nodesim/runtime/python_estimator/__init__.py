"""A plain Python function as the estimator, in a run or a replay."""
