"""An output directory: locking, conflict checks and commits."""

import hashlib
import os
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Self

from nodesim.errors import InputError
from nodesim.output.locking import LockHeldError, hold_lock
from nodesim.output.manifest import (
    EXTERNAL_KIND,
    RESERVED_PREFIX,
    Manifest,
    ManifestEntry,
    Ownership,
    get_hidden_prefix,
    hash_file,
    is_contained,
    read_manifest,
)
from nodesim.output.staging import StagingDirectory, sync_file

type PathArgument = str | os.PathLike[str]
type Recognizer = Callable[[Path, str], Ownership]

_NEEDS_FORCE = "already exists"


class ConflictError(InputError):
    """`conflicts` maps each path that cannot be written to the reason."""

    def __init__(self, conflicts: dict[Path, str]) -> None:
        super().__init__(conflicts)
        self.conflicts = conflicts

    def __str__(self) -> str:
        lines = [f"{path}: {reason}." for path, reason in self.conflicts.items()]
        if set(self.conflicts.values()) == {_NEEDS_FORCE}:
            hint = "Choose another output path, or add --force to replace the earlier output."
        else:
            hint = (
                "Choose another output path, or move these files: "
                "--force replaces only unmodified output of the same kind."
            )
        return ("\n" if len(lines) > 1 else " ").join([*lines, hint])


class OutputDirectory:
    """A set of files in one directory. See the package's docstring.

    `names` are the files to check on entry. `files` are contents known in advance: they are staged
    on entry, except where an identical file exists. `recognize(directory, name)` classifies a file
    that the manifest does not list. `prune=False` keeps the other files of the same `kind`.
    `locked_file` narrows the lock from the directory to that file.
    """

    def __init__(
        self,
        directory: PathArgument,
        kind: str,
        *,
        names: Iterable[str] = (),
        files: Mapping[str, bytes] | None = None,
        inputs: Iterable[PathArgument | None] = (),
        force: bool = False,
        prune: bool = True,
        recognize: Recognizer | None = None,
        locked_file: Path | None = None,
    ) -> None:
        self.directory = Path(directory)
        self._root = self.directory.resolve()  # unaffected by a later chdir
        self._prefix = get_hidden_prefix(self._root)
        self._kind, self._force, self._recognize = kind, force, recognize
        self._names, self._files = list(names), dict(files or {})
        self._inputs = [Path(path).absolute() for path in inputs if path is not None]
        self._prune = prune and force
        self._display_path = locked_file or self.directory
        lock_name = "output"
        if locked_file:
            lock_name = hashlib.sha256(os.fsencode(locked_file.name)).hexdigest()[:16]
        self._staging = StagingDirectory(self._root / f"{self._prefix}-{lock_name}.tmp")
        self._staged_names: list[str] = []
        self._reused_names: list[str] = []
        self._in_place_names: list[str] = []
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        weakref.finalize(self, self._resources.close)
        try:
            with set_os_error_path(self._display_path):
                self._acquire_lock()
            self._reused_names = [name for name in self._files if self._is_identical(name)]
            changed_names = [name for name in self._files if name not in self._reused_names]
            self.check_conflicts([*changed_names, *self._names])
            for name in changed_names:
                self.write(name, self._files[name])
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self.commit()
        finally:
            self.close()

    def stage_file(self, name: str) -> Path:
        """Return the path at which to write `name`, for a writer that cannot use `open`."""
        if name not in self._staged_names:
            self._staged_names.append(name)
        return self._staging.get_path(name)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with set_os_error_path(self.directory / name), self.stage_file(name).open("wb") as stream:
            yield stream

    def write(self, name: str, content: bytes | str) -> None:
        with self.open(name) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)

    def discard_staged_files(self) -> None:
        self._staged_names, self._reused_names = [], []

    def write_in_place(self, name: str) -> Path:
        """Return the final path of a file that grows by appends and must survive a crash.

        The manifest omits it until `close`, so `recognize` must identify it after a crash.
        """
        file = self._root / name
        with set_os_error_path(self.directory / name), self._lock_manifest():
            manifest = read_manifest(self._root)
            if not file.exists() or self._get_ownership(name, manifest) is Ownership.OWNED:
                self._in_place_names.append(name)
                if manifest.pop(name, None):
                    self._staging.commit({}, (), manifest)
        return file

    @contextmanager
    def rewrite_in_place(self, name: str) -> Iterator[IO[bytes]]:
        """Atomically replace a file that `write_in_place` returned."""
        with set_os_error_path(self.directory / name):
            with (staged_file := self._staging.get_path(name)).open("wb") as stream:
                yield stream
            sync_file(staged_file)
            staged_file.replace(self._root / name)

    def check_conflicts(self, names: Iterable[str]) -> None:
        manifest = read_manifest(self._root)
        reasons = {name: self._find_conflict(name, manifest) for name in names}
        conflicts = {self.directory / name: text for name, text in reasons.items() if text}
        if conflicts:
            raise ConflictError(conflicts)

    def commit(self, *, obsolete: Iterable[str] = (), prune: bool = True) -> None:
        """Install the staged files, and delete those of `obsolete` that nodesim owns."""
        with set_os_error_path(self._display_path), self._lock_manifest():
            self.check_conflicts(self._staged_names)
            manifest = read_manifest(self._root)
            manifest = {name: manifest[name] for name in manifest if (self._root / name).exists()}
            candidates = {*obsolete, *(manifest if prune and self._prune else ())}
            candidates -= {*self._staged_names, *self._reused_names, *self._in_place_names}
            removed = [name for name in candidates if self._is_removable(name, manifest)]
            external_names = [
                name
                for name in self._reused_names
                if name not in manifest and self._get_ownership(name, manifest) is Ownership.FOREIGN
            ]
            added = self._stage_backups(manifest) | {
                name: ManifestEntry(self._kind, hash_file(self._staging.get_path(name)))
                for name in self._staged_names
            }
            manifest = {name: entry for name, entry in manifest.items() if name not in removed}
            manifest |= dict.fromkeys(external_names, ManifestEntry(EXTERNAL_KIND, "")) | added
            if added or removed or external_names:
                self._staging.commit(added, removed, manifest)
        self._staged_names, self._prune = [], False

    def close(self) -> None:
        """Discard uncommitted files, and release the lock."""
        with self._resources:
            names, self._in_place_names = self._in_place_names, []
            if names := [name for name in names if (self._root / name).is_file()]:
                # On a full disk these files stay unlisted, as they do after a crash.
                with suppress(OSError), self._lock_manifest():
                    added = {
                        name: ManifestEntry(self._kind, hash_file(self._root / name))
                        for name in names
                    }
                    self._staging.commit({}, (), read_manifest(self._root) | added)

    def _acquire_lock(self) -> None:
        missing_directories = [
            path for path in (self._root, *self._root.parents) if not path.exists()
        ]
        self._resources.callback(_remove_empty_directories, missing_directories)
        if self._root.exists() and not self._root.is_dir():
            raise ConflictError({self.directory: "is not a directory"})
        self._root.mkdir(parents=True, exist_ok=True)
        with self._lock_manifest():
            self._remove_abandoned_staging()
            try:
                lock_file = self._staging.path.with_suffix(".lock")
                self._resources.enter_context(hold_lock(lock_file, blocking=False))
            except LockHeldError:
                raise InputError(
                    f"{self._display_path}: another nodesim command is writing to this path. "
                    "Wait for it to finish, or choose another output path."
                ) from None
        self._resources.callback(self._staging.clean_up)

    def _lock_manifest(self) -> AbstractContextManager[None]:
        """Return a short-lived manifest lock, so that different outputs can share a directory."""
        return hold_lock(self._root / f"{self._prefix}.lock", blocking=True)

    def _remove_abandoned_staging(self) -> None:
        for path in list(self._root.glob(f"{self._prefix}-*")):
            if path.suffix in (".tmp", ".lock") and not path.is_symlink():
                lock = hold_lock(path.with_suffix(".lock"), blocking=False)
                with suppress(LockHeldError), lock:
                    StagingDirectory(path.with_suffix(".tmp")).clean_up()

    def _is_identical(self, name: str) -> bool:
        file, content = self._root / name, self._files[name]
        if not (file.is_file() and file.stat().st_size == len(content)):
            return False
        return file.read_bytes() == content

    def _is_input(self, file: Path) -> bool:
        return file.exists() and any(path.exists() and file.samefile(path) for path in self._inputs)

    def _is_removable(self, name: str, manifest: Manifest) -> bool:
        is_owned = self._get_ownership(name, manifest) is Ownership.OWNED
        return is_owned and not self._is_input(self._root / name)

    def _get_ownership(self, name: str, manifest: Manifest) -> Ownership:
        file, entry = self._root / name, manifest.get(name)
        if not (file.is_file() and is_contained(self._root, name)):
            return Ownership.FOREIGN
        if entry is None:
            return self._recognize(self._root, name) if self._recognize else Ownership.FOREIGN
        if entry.kind != self._kind:
            return Ownership.FOREIGN
        return Ownership.OWNED if hash_file(file) == entry.sha256 else Ownership.MODIFIED

    def _find_conflict(self, name: str, manifest: Manifest) -> str | None:
        file = self._root / name
        if self._is_input(file):
            return "is an input of this command"
        if name.startswith(RESERVED_PREFIX):
            return "has a name that nodesim reserves"
        if not is_contained(self._root, name):
            return "is a symbolic link, or is outside the output directory"
        if any(parent.is_file() for parent in file.parents):
            return "has a parent that is not a directory"
        if not file.exists():
            return None
        if not file.is_file():
            return "is not a regular file"
        entry = manifest.get(name)
        if entry and entry.kind not in (self._kind, EXTERNAL_KIND):
            return f"already exists as {entry.kind} output, not {self._kind} output"
        match self._get_ownership(name, manifest):
            case Ownership.FOREIGN:
                return "already exists, and nodesim has no record of writing it"
            case Ownership.MODIFIED:
                return "already exists, and was modified after nodesim wrote it"
            case _:
                return None if self._force else _NEEDS_FORCE

    def _stage_backups(self, manifest: Manifest) -> Manifest:
        backups = {}
        for name in self._staged_names:
            if name not in manifest and self._get_ownership(name, manifest) is Ownership.UNVERIFIED:
                candidates = (f"{name}.{number}.bak" for number in count(1))
                backup = next(
                    candidate
                    for candidate in candidates
                    if not os.path.lexists(self._root / candidate)
                )
                shutil.copyfile(self._root / name, self._staging.get_path(backup))
                backups[backup] = ManifestEntry(EXTERNAL_KIND, hash_file(self._root / name))
        return backups


@contextmanager
def set_os_error_path(path: Path) -> Iterator[None]:
    """Set `path` as the filename of any OSError, replacing a staging path or None."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def _remove_empty_directories(directories: list[Path]) -> None:
    with suppress(OSError):
        for directory in directories:
            directory.rmdir()
