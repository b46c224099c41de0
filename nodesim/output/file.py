"""A single output file, and several outputs that are written together."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO, Self

from nodesim.output.transaction import ConflictError, OutputDirectory, PathArgument, Recognizer


class OutputFile:
    """A single output file with a per-file lock. Symbolic links are followed."""

    def __init__(
        self,
        file: PathArgument,
        kind: str,
        *,
        inputs: Iterable[PathArgument | None] = (),
        force: bool = False,
        recognize: Recognizer | None = None,
    ) -> None:
        self.file = Path(file)
        if self.file.exists() and not self.file.is_file():
            raise ConflictError({self.file: "is not a regular file"})
        target = self.file.resolve() if self.file.is_symlink() else self.file
        self._name = target.name
        self._output = OutputDirectory(
            target.parent,
            kind,
            names=[target.name],
            inputs=inputs,
            force=force,
            prune=False,
            recognize=recognize,
            locked_file=target,
        )

    def __enter__(self) -> Self:
        self._output.__enter__()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._output.__exit__(error_type)

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return self._output.open(self._name)

    def write(self, content: bytes | str) -> None:
        self._output.write(self._name, content)


@contextmanager
def open_outputs(*outputs: OutputDirectory | OutputFile | None) -> Iterator[None]:
    """Enter several outputs, with one error for all conflicts. All commit at the end."""
    with ExitStack() as stack:
        conflicts: dict[Path, str] = {}
        for output in filter(None, outputs):
            try:
                stack.enter_context(output)
            except ConflictError as error:
                conflicts |= error.conflicts
        if conflicts:
            raise ConflictError(conflicts)
        yield
