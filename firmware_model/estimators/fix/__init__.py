"""Secure position fixes from ranges to possibly malicious anchors: `robust` and `vmp`."""
