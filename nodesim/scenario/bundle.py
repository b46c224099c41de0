"""Self-contained bundles of a scenario and the files that it references."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w

from nodesim.scenario.schema import Scenario
from nodesim.scenario.sources import SourceTree

SCENARIO_FILE = "scenario.toml"
# File names that run and sweep directories reserve.
RESERVED_FILE_NAMES = (SCENARIO_FILE, "summary.json", "summary.csv", "results.csv", "sweep.json")

_CODE_KEYS = ("firmware", "script", "estimator", "protocol", "kind")

Bundle = dict[str, bytes]  # file contents, by path relative to the scenario


@dataclass(frozen=True)
class FileReference:
    key: str
    table: dict[str, Any]
    name: str
    suffix: str = ""  # the `:function` part of a firmware or script reference

    def set_path(self, name: str) -> None:
        self.table[self.key.rpartition(".")[2]] = name + self.suffix


def iter_file_references(data: Any, prefix: str = "") -> Iterator[FileReference]:
    """Yield the file references in `data`: `file.py:NAME` values, and the keys `file` and
    `*_file`.
    """
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        if isinstance(value, dict | list):
            yield from iter_file_references(value, f"{prefix}{key}.")
        elif isinstance(value, str) and f"_{key}".endswith("_file"):
            yield FileReference(f"{prefix}{key}", data, value)
        elif isinstance(value, str) and key in _CODE_KEYS and ".py:" in value:
            name, _, function = value.rpartition(":")
            yield FileReference(f"{prefix}{key}", data, name, f":{function}")


class FileCollector:
    """Collects files under short relative paths. Files from one directory share a prefix."""

    def __init__(self) -> None:
        self.files: Bundle = {}
        self._prefixes: dict[Path, str] = {}
        self._entry_names: dict[Path, str] = {}
        self._external_prefixes: dict[Path, str] = {}

    def resolve_scenario(self, scenario: Scenario) -> dict[str, Any]:
        """Return `scenario` as a dict with all defaults, and with paths to the collected files."""
        data = scenario.model_dump(mode="json", exclude_none=True)
        for reference in list(iter_file_references(data)):
            file = scenario.resolve_path(reference.name).resolve()
            if reference.suffix and file not in self._entry_names:
                self._entry_names[file] = self._add_sources(
                    file, scenario.resolve_path("").resolve()
                )
            reference.set_path(
                self._entry_names[file] if reference.suffix else self._add_file(file)
            )
        return data

    def _add_file(self, file: Path) -> str:
        new_prefix = f"files-{len(self._prefixes) + 1}/" if self._prefixes else ""
        prefix = self._prefixes.setdefault(file.parent, new_prefix)
        name = (prefix or ("files/" if file.name in RESERVED_FILE_NAMES else "")) + file.name
        if name not in self.files:
            self.files[name] = file.read_bytes()
        return name

    def _add_sources(self, entry_file: Path, project_directory: Path) -> str:
        """Add `entry_file` and its local modules, keeping the layout that their imports need."""
        tree = SourceTree(entry_file, project_directory)
        root, prefix = project_directory, ""
        if not tree.root_directory.is_relative_to(project_directory):
            root = tree.root_directory
            prefixes = (f"modules-{number}/" for number in count(len(self._external_prefixes) + 1))
            unused_prefix = next(
                candidate
                for candidate in prefixes
                if candidate not in self._external_prefixes.values()
                and not (project_directory / candidate).exists()
            )
            prefix = self._external_prefixes.setdefault(root, unused_prefix)
        for file, source in tree.sources.items():
            self.files.setdefault(prefix + file.relative_to(root).as_posix(), source)
        return prefix + entry_file.relative_to(root).as_posix()


def create_bundle(scenario: Scenario) -> Bundle:
    collector = FileCollector()
    return {SCENARIO_FILE: to_toml(collector.resolve_scenario(scenario)), **collector.files}


def to_toml(data: dict[str, Any]) -> bytes:
    return tomli_w.dumps(data).encode()


def write_bundle(files: Bundle, directory: Path) -> None:
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
