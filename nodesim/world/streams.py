"""A random stream for each node and purpose, keyed by node id rather than by index."""

import hashlib
from statistics import NormalDist

import numpy as np

_STANDARD_NORMAL = NormalDist()


def derive_stream_key(seed: int, owner: str, purpose: str) -> int:
    """Return a 63-bit key hashed from `seed`, `owner` and `purpose`."""
    digest = hashlib.blake2b(f"{seed}/{owner}/{purpose}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def draw_uniform(seed: int, owner: str, purpose: str) -> float:
    """Draw one value uniformly from the open interval (0, 1)."""
    return ((derive_stream_key(seed, owner, purpose) >> 11) + 0.5) / 2**52


def draw_normal(seed: int, owner: str, purpose: str) -> float:
    return _STANDARD_NORMAL.inv_cdf(draw_uniform(seed, owner, purpose))


def create_rng(seed: int, owner: str, purpose: str) -> np.random.Generator:
    return np.random.Generator(np.random.Philox(key=derive_stream_key(seed, owner, purpose)))
