import resource
from contextlib import contextmanager
from pathlib import Path


def read_tree(directory="."):
    """Return the contents of each file, including hidden ones. A directory maps to None."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() if path.is_file() else None
        for path in Path(directory).rglob("*")
        if "__pycache__" not in path.parts
    }


@contextmanager
def limit_file_size(size_bytes):
    """Make writes beyond `size_bytes` fail, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
