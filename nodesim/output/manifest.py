"""The manifest: which files in a directory nodesim wrote, and with what content."""

import hashlib
import json
import os
import stat
import sys
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

RESERVED_PREFIX = ".nodesim"
# The kind of a user's file that an output reuses because its content is identical.
EXTERNAL_KIND = "external"


class Ownership(Enum):
    OWNED = auto()
    UNVERIFIED = auto()  # part of an output, but with no checksum: replacing it keeps a backup
    MODIFIED = auto()
    FOREIGN = auto()


class ManifestEntry(NamedTuple):
    kind: str
    sha256: str


type Manifest = dict[str, ManifestEntry]  # by POSIX path relative to the directory


def get_hidden_prefix(directory: Path) -> str:
    """Return the prefix of the manifest and lock files in `directory`.

    It includes the user id in a sticky directory, where users cannot replace each other's files.
    """
    if sys.platform != "win32" and directory.is_dir() and directory.stat().st_mode & stat.S_ISVTX:
        return f"{RESERVED_PREFIX}.{os.getuid()}"
    return RESERVED_PREFIX


def get_manifest_file(directory: Path) -> Path:
    return directory / f"{get_hidden_prefix(directory)}.json"


def hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def is_contained(directory: Path, name: str) -> bool:
    """Return whether `name` is inside the resolved `directory`, with no symlink in its path."""
    path = directory / name
    return path.resolve() == path and directory in path.parents


def read_manifest(directory: Path, file: Path | None = None) -> Manifest:
    """Return an empty manifest, which permits no overwrite, if the file is missing or corrupt."""
    try:
        records = json.loads((file or get_manifest_file(directory)).read_bytes())["files"]
        return {
            name: ManifestEntry(record["kind"], record["sha256"])
            for name, record in records.items()
            if is_contained(directory, name)
        }
    except FileNotFoundError, ValueError, TypeError, KeyError, AttributeError:
        return {}


def encode_manifest(manifest: Manifest) -> bytes:
    records = {name: entry._asdict() for name, entry in sorted(manifest.items())}
    return json.dumps({"format": 1, "files": records}, indent=1).encode() + b"\n"
