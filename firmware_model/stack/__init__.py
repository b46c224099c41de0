"""Framing, medium access, ranging and routing, in integer arithmetic only."""
