"""The unit and value range of a metric, derived from its name's suffix."""

UNITS = {"m": "m", "ms": "ms", "us": "µs", "ns": "ns", "s": "s", "h": "h", "hz": "Hz"}
UNITS |= {"mj": "mJ", "mw": "mW", "mps": "m/s", "ppm": "ppm", "ps": "ps", "bytes": "bytes"}
PROPORTION_SUFFIXES = ("_rate", "_share", "availability")  # between 0 and 1
LOAD_SUFFIXES = ("_load", "_use")  # 1 is full utilization
SIGNED_SUFFIXES = (".bias_m",)


def get_unit(name: str) -> str:
    return (
        "%"
        if name.endswith(PROPORTION_SUFFIXES + LOAD_SUFFIXES)
        else UNITS.get(name.rpartition("_")[2], "")
    )
