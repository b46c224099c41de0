"""Executes a user's Python file and its local modules from a `SourceTree`.

Each module gets its own `__import__`, so `sys.path` is not changed, function-level and `lazy`
imports work at any time, and two projects can both have a package `lib`.
"""

import builtins
import hashlib
import importlib.util
import linecache
import re
import site
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import LazyImportType, ModuleType

from nodesim.errors import InputError
from nodesim.scenario.sources import (
    PACKAGE_FILE,
    RESERVED_MODULES,
    SourceTree,
    count_leading_dots,
    find_installed_file,
    get_relative_base,
)

_cached_modules: dict[Path, tuple[dict[Path, bytes], ModuleType]] = {}


def load_module(file: Path, project_directory: Path) -> ModuleType:
    """Execute `file` and its local modules uncached, so that no module-level state persists."""
    return _Loader(SourceTree(file, project_directory), "uncached").load_entry_module()


def load_cached_module(file: Path, project_directory: Path) -> ModuleType:
    """Execute `file` again only after an edit, so that a sweep translates firmware once."""
    tree = SourceTree(file, project_directory)
    cached = _cached_modules.get(tree.entry_file)
    if cached is None or cached[0] != tree.sources:
        _cached_modules.pop(tree.entry_file, None)
        cached = tree.sources, _Loader(tree, "cached").load_entry_module()
        _cached_modules[tree.entry_file] = cached
    return cached[1]


def evict_cached_module(file: Path) -> None:
    """Make the next `load_cached_module` of `file`, a resolved path, execute it again."""
    _cached_modules.pop(file, None)


@contextmanager
def convert_user_errors(file: Path) -> Iterator[None]:
    """Convert an exception to an `InputError` at the innermost line of the user's modules."""
    try:
        yield
    except InputError:
        raise
    except SyntaxError as error:
        raise InputError(f"{error.filename or file}:{error.lineno or 1}: {error.msg}") from error
    except (Exception, SystemExit) as error:
        location = str(file)
        for frame, line in traceback.walk_tb(error.__traceback__):
            if "__user_module__" in frame.f_globals:
                location = f"{frame.f_code.co_filename}:{line}"
        raise InputError(f"{location}: {type(error).__name__}: {error}") from error


class _Loader:
    def __init__(self, tree: SourceTree, namespace: str) -> None:
        self._tree = tree
        self._namespace = namespace
        self._modules: dict[Path, ModuleType] = {}  # by file; a namespace package by directory
        self._uses_sys_path = any(b"sys.path" in source for source in tree.sources.values())

    def load_entry_module(self) -> ModuleType:
        with convert_user_errors(self._tree.entry_file):
            return self._load_file(self._tree.entry_file)

    def _create_module(self, path: Path) -> ModuleType:
        # The name is stable, so a reload replaces the previous entry in `sys.modules`.
        identity = repr((self._namespace, self._tree.entry_file, path)).encode()
        stem = re.sub(r"\W", "_", path.parent.name if path.name == PACKAGE_FILE else path.stem)
        module = ModuleType(f"{stem}_{hashlib.sha256(identity).hexdigest()[:12]}")
        directory = path.parent if path.name == PACKAGE_FILE else path
        if directory.is_dir():
            vars(module)["__getattr__"] = partial(self._load_lazy_child, module, directory)
        self._modules[path] = sys.modules[module.__name__] = module  # dataclasses look it up
        return module

    def _load_file(self, file: Path) -> ModuleType:
        if file in self._modules:
            return self._modules[file]
        module = self._create_module(file)
        # Python rejects a lazy relative import unless the module's package is deep enough.
        package = ".".join([module.__name__, *file.parent.parts[1:]])
        loader = SourceFileLoader(f"{package}.{file.stem}", str(file))
        vars(module).update(
            __file__=str(file),
            __spec__=ModuleSpec(loader.name, loader, origin=str(file)),
            __package__=package,
            __loader__=loader,
            __user_module__=True,
            __builtins__=vars(builtins) | {"__import__": partial(self._import_name, file)},
        )
        linecache.cache.pop(str(file), None)  # it misses an edit that keeps the size and mtime
        try:
            exec(compile(self._tree.sources[file], file, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del self._modules[file]
            raise
        return module

    def _load_package(self, directory: Path) -> ModuleType:
        if directory / PACKAGE_FILE in self._tree.sources:
            return self._load_file(directory / PACKAGE_FILE)
        return self._modules.get(directory) or self._create_module(directory)

    def _load_child(self, parent: ModuleType | None, path: Path) -> ModuleType:
        file = self._tree.module_files[path]
        is_new = (file or path) not in self._modules
        module = self._load_file(file) if file else self._load_package(path)
        if parent is not None and (is_new or _is_unbound(parent, path.name)):
            setattr(parent, path.name, module)
        return module

    def _load_lazy_child(self, package: ModuleType, directory: Path, name: str) -> ModuleType:
        """`lazy import a.b, a.c` imports only `a.c` when `a` is used, and `a.b` on access."""
        if directory / name not in self._tree.module_files:
            raise AttributeError(f"package {directory.name!r} has no attribute {name!r}")
        return self._load_child(package, directory / name)

    def _import_name(
        self,
        importer: Path,
        name: str,
        globals: object = None,
        locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Implement `__import__` for the file `importer`."""
        top_level_name = name.partition(".")[0]
        modules = []
        if level:
            path = get_relative_base(importer, level)
            modules.append(self._load_package(path))
        elif directory := self._tree.top_level_directories.get(top_level_name):
            path = directory
        else:
            return self._import_installed(importer, name, fromlist or ())
        for part in filter(None, name.split(".")):
            if (path := path / part) not in self._tree.module_files:
                raise ModuleNotFoundError(f"No module named {'.' * level + name!r}", name=name)
            modules.append(self._load_child(modules[-1] if modules else None, path))
        if not fromlist:
            return modules[0]
        for child in vars(modules[-1]).get("__all__", ()) if "*" in fromlist else fromlist:
            if _is_unbound(modules[-1], child) and path / child in self._tree.module_files:
                self._load_child(modules[-1], path / child)
        return modules[-1]

    def _import_installed(self, importer: Path, name: str, fromlist: Sequence[str]) -> ModuleType:
        if self._uses_sys_path:
            _require_installed(name.partition(".")[0])
        module = builtins.__import__(name, fromlist=fromlist)
        if module is not importlib:
            return module
        proxy = ModuleType(module.__name__)
        vars(proxy).update(
            __getattr__=partial(getattr, module),
            import_module=partial(self._import_module, importer),
        )
        return proxy

    def _import_module(self, importer: Path, name: str, package: str | None = None) -> ModuleType:
        """Implement `importlib.import_module` for the file `importer`."""
        if package and not package.startswith(self._modules[importer].__name__):
            name = importlib.util.resolve_name(name, package)
        level = count_leading_dots(name)
        return self._import_name(importer, name[level:], fromlist=["__name__"], level=level)


def _is_unbound(module: ModuleType, name: str) -> bool:
    return name not in vars(module) or type(vars(module)[name]) is LazyImportType


def _require_installed(name: str) -> None:
    """Reject a module that is found through an added `sys.path` entry, which is not bundled."""
    file = None if name in RESERVED_MODULES else find_installed_file(name)
    if file and name not in sys.stdlib_module_names:
        directories = [*site.getsitepackages(), site.getusersitepackages()]
        if not any(map(Path(file).is_relative_to, directories)):
            raise ImportError(
                f"{name} ({file}) is found only through sys.path, so it cannot be stored with the "
                f"run; import it by its path, as in `from lib import {name}` or "
                f"`from ..common import {name}`"
            )
