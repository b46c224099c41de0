"""A staging directory, whose files are committed atomically to the output directory.

A commit writes a journal and the next manifest, moves the earlier files into `old/`, moves the
staged files out of `new/`, and then renames the manifest. Until that last rename it can be rolled
back, also by the next process after a crash.
"""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from nodesim.output.manifest import (
    Manifest,
    encode_manifest,
    get_manifest_file,
    hash_file,
    is_contained,
    read_manifest,
)


class StagingDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._directory = path.parent
        self._new_directory, self._old_directory = path / "new", path / "old"
        self._journal_file = path / "journal.json"
        self._manifest_file = path / "manifest.json"

    def get_path(self, name: str) -> Path:
        path = self._new_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def commit(self, added: Manifest, removed: Collection[str], manifest: Manifest) -> None:
        """Install the staged files in `added`, delete `removed`, and store `manifest`."""
        self.path.mkdir(exist_ok=True)
        existing_names = [name for name in (*added, *removed) if (self._directory / name).exists()]
        for name in added:
            sync_file(self._new_directory / name)
            if name in existing_names:
                shutil.copymode(self._directory / name, self._new_directory / name)
        try:
            self._manifest_file.write_bytes(encode_manifest(manifest))
            self._journal_file.write_bytes(encode_manifest(added))
            sync_file(self._manifest_file)
            for name in reversed(existing_names):
                self._save_old_file(name, keep_in_place=len(added) == 1 and not removed)
            for name in added:
                (self._directory / name).parent.mkdir(parents=True, exist_ok=True)
                (self._new_directory / name).replace(self._directory / name)
            self._manifest_file.replace(get_manifest_file(self._directory))
        finally:
            self.clean_up(keep_staged=True)
        self._remove_empty_parents(removed)
        if not manifest:
            get_manifest_file(self._directory).unlink()

    def clean_up(self, *, keep_staged: bool = False) -> None:
        """Roll back an incomplete commit, and delete the staging directory."""
        if self._manifest_file.exists():
            self._roll_back()
        # In this order, an interruption never leaves a journal that undoes a complete commit.
        self._journal_file.unlink(missing_ok=True)
        shutil.rmtree(self._old_directory, ignore_errors=True)
        self._manifest_file.unlink(missing_ok=True)
        if not keep_staged:
            shutil.rmtree(self.path, ignore_errors=True)

    def _save_old_file(self, name: str, *, keep_in_place: bool) -> None:
        old_file = self._old_directory / name
        old_file.parent.mkdir(parents=True, exist_ok=True)
        if keep_in_place:  # a hard link lets one rename replace a single file
            with suppress(OSError):
                old_file.hardlink_to(self._directory / name)
                return
        (self._directory / name).replace(old_file)

    def _roll_back(self) -> None:
        added = read_manifest(self._directory, self._journal_file)
        for name, entry in added.items():
            file = self._directory / name
            was_moved = not (self._new_directory / name).exists()
            if was_moved and file.is_file() and hash_file(file) == entry.sha256:
                file.replace(self.get_path(name))
        for old_file in sorted(self._old_directory.rglob("*")):
            name = old_file.relative_to(self._old_directory).as_posix()
            file = self._directory / name
            if old_file.is_file() and is_contained(self._directory, name) and not file.exists():
                old_file.replace(file)
        self._remove_empty_parents(added)

    def _remove_empty_parents(self, names: Collection[str]) -> None:
        for name in names:
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (self._directory / parent).rmdir()


def sync_file(file: Path) -> None:
    """Flush `file` to disk. Some file systems report ENOSPC only on fsync."""
    with file.open("r+b") as stream:
        os.fsync(stream)
