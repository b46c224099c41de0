"""Step functions that combine the stack and an estimator."""
