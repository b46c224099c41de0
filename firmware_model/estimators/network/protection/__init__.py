"""Protection levels for a leader's map. `check.py` describes the method."""
