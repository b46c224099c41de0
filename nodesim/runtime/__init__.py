"""What all callers of firmware share: CPU accounting and the estimator driver."""
