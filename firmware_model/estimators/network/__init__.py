"""Cooperative localization of a whole network from inter-node ranges, with or without anchors."""
