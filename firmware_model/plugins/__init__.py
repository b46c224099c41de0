"""The interfaces that estimator, ranging and MAC plugins implement, and their input types."""
