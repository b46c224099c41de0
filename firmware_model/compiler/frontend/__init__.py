"""Translates Python source to the typed tree, and rejects code outside the subset."""
