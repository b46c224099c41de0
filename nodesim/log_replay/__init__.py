"""Runs firmware estimators on recorded measurements."""
