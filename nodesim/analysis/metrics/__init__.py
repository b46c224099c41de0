"""The summary's sections. Each is a function from a run to its metrics."""
