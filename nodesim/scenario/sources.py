"""Finds the local modules that a user's Python file imports, without executing any of them.

Bundles, sweep fingerprints and the module loader share this result, so the executed code
is identical to the stored code.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

PACKAGE_FILE = "__init__.py"
# These are never local, even for a file in the root of a checkout.
RESERVED_MODULES = frozenset({"nodesim", "firmware_model", "__main__", *sys.builtin_module_names})


class Import(NamedTuple):
    """The arguments of `__import__`."""

    name: str
    fromlist: tuple[str, ...] = ()
    level: int = 0


class SourceTree:
    """A snapshot of `entry_file` and of each local module that it imports, transitively.

    Absolute imports are searched for beside `entry_file`, then in `project_directory` if that
    contains `entry_file`. A module's path has no suffix: `lib.tuning` is `.../lib/tuning`.
    """

    def __init__(self, entry_file: Path, project_directory: Path) -> None:
        self.entry_file = entry_file.resolve()
        self.root_directory = self.entry_file.parent  # common ancestor of all local imports
        self.sources: dict[Path, bytes] = {}  # by file
        self.module_files: dict[Path, Path | None] = {}  # by path; None: a namespace package
        self.top_level_directories: dict[str, Path | None] = {}  # by name; None: not local
        self._search_directories = [self.root_directory]
        if project_directory.resolve() in self.root_directory.parents:
            self._search_directories.append(project_directory.resolve())
        self._add_file(self.entry_file)

    def _add_file(self, file: Path) -> None:
        if file not in self.sources:
            self.sources[file] = file.read_bytes()
            for statement in _parse_imports(self.sources[file]):
                self._add_import(file, statement)

    def _add_import(self, importer: Path, statement: Import) -> None:
        if statement.level:
            path = get_relative_base(importer, statement.level)
            self._add_module(path, is_directory=True)
        elif not statement.name:  # a computed name
            for file in sorted(self.entry_file.parent.glob("*.py")):
                self._add_import(importer, Import(file.stem))
            return
        elif directory := self._find_top_level_directory(statement.name.partition(".")[0]):
            path = directory
        else:
            return
        if path in self.root_directory.parents:
            self.root_directory = path
        for part in filter(None, statement.name.split(".")):
            self._add_module(path := path / part)
        for name in statement.fromlist:
            # A package's `__all__` can name any of its submodules.
            for child in sorted(path.glob("*")) if name == "*" else [path / name]:
                self._add_module(child.with_name(child.name.removesuffix(".py")))

    def _add_module(self, path: Path, is_directory: bool = False) -> None:
        file = _find_module_file(path)
        if is_directory and file != path / PACKAGE_FILE:
            return
        if file or path.is_dir():
            self.module_files[path] = file
        if file:
            self._add_file(file)

    def _find_top_level_directory(self, name: str) -> Path | None:
        """Apply Python's precedence: local module, installed module, local namespace package."""
        if name and name not in RESERVED_MODULES and name not in self.top_level_directories:
            paths = [directory / name for directory in self._search_directories]
            path = next(filter(_find_module_file, paths), None)
            if path is None and any(map(Path.is_dir, paths)) and not find_installed_file(name):
                path = next(filter(Path.is_dir, paths))
            self.top_level_directories[name] = path and path.parent
        return self.top_level_directories.get(name)


def get_relative_base(importer: Path, level: int) -> Path:
    """Return the directory that `level` leading dots refer to in the file `importer`."""
    return importer.parents[min(level, len(importer.parents)) - 1]


def find_installed_file(name: str) -> str | None:
    """Return the origin of the top-level module `name`, if Python can import it."""
    spec = importlib.util.find_spec(name)
    return spec.origin if spec else None


def _find_module_file(path: Path) -> Path | None:
    return next(filter(Path.is_file, (path / PACKAGE_FILE, Path(f"{path}.py"))), None)


@lru_cache(maxsize=256)
def _parse_imports(source: bytes) -> tuple[Import, ...]:
    try:
        return tuple(_iter_imports(ast.parse(source)))
    except SyntaxError, ValueError:
        return ()  # the loader reports it, with the line


def _iter_imports(module: ast.Module) -> Iterator[Import]:
    for node in ast.walk(module):
        match node:
            case ast.Import():
                yield from (Import(alias.name) for alias in node.names)
            case ast.ImportFrom():
                names = tuple(alias.name for alias in node.names)
                yield Import(node.module or "", names, node.level)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), ast.Constant(value=str(package))],
            ) if count_leading_dots(name) == 1:
                yield Import(package + name)
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__")
                | ast.Attribute(attr="import_module"),
                args=[argument, *_],
            ):
                yield _parse_dynamic_import(argument)


def _parse_dynamic_import(argument: ast.expr) -> Import:
    """Treat a computed name as every module in the package that its literal prefix names."""
    match argument:
        case ast.Constant(value=str(name)):
            return Import(name.lstrip("."), (), count_leading_dots(name))
        case (
            ast.JoinedStr(values=[ast.Constant(value=str(prefix)), *_])
            | ast.BinOp(left=ast.Constant(value=str(prefix)))
        ):
            return Import(prefix.lstrip(".").rpartition(".")[0], ("*",), count_leading_dots(prefix))
    return Import("")


def count_leading_dots(name: str) -> int:
    return len(name) - len(name.lstrip("."))
