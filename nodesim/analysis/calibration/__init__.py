"""Fitting of the emulator's range error model to a log with ground truth."""
