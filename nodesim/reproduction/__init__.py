"""Reproduction of the experiments in the two papers on which nodesim is based."""
