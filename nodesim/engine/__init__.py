"""Emulation: SimPy schedules processes, and a compiled kernel runs radios and firmware."""
