"""Prints the typed tree as C99, preserving source names and comments."""
