"""Experiments of the dynamic MDS paper, and extensions to them."""
