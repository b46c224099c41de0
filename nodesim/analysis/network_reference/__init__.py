"""Host-side baselines and bounds for network tracking, in NumPy."""
