"""Sentinel values and scale factors."""

NO_INDEX = -1
NEVER_US = -(1 << 60)  # earlier than any time, with headroom for subtraction
MILLION = 1_000_000
