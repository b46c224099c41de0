"""Memory blocks that store dataclasses, and Python views of them."""
