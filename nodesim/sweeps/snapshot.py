"""A copy of a scenario's files, from which every run of a batch starts."""

import hashlib
import json
from functools import cache
from pathlib import Path

import firmware_model
from nodesim.scenario import Scenario
from nodesim.scenario.bundle import SCENARIO_FILE, Bundle, FileCollector, to_toml


class Snapshot:
    """Referenced files are read once, so later edits have no effect."""

    def __init__(self, base: Scenario) -> None:
        self._collector = FileCollector()
        self._base_toml = to_toml(self._collector.resolve_scenario(base))

    @property
    def referenced_files(self) -> Bundle:
        return self._collector.files

    @property
    def files(self) -> Bundle:
        return {SCENARIO_FILE: self._base_toml, **self.referenced_files}

    def resolve_variant(self, variant: Scenario) -> str:
        """Return `variant` as JSON, with paths into `referenced_files`."""
        return json.dumps(self._collector.resolve_scenario(variant))

    def compute_fingerprints(self, options: Bundle) -> dict[str, str]:
        """Return a SHA-256 digest of each file, each of `options`, and nodesim's source."""
        contents = self.files | options
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        return digests | {"nodesim itself": compute_code_fingerprint()}


@cache
def compute_code_fingerprint() -> str:
    """Hash the emulator and firmware sources, which can change without a version bump."""
    digest = hashlib.sha256()
    for package in (Path(firmware_model.__file__).parent, Path(__file__).parents[1]):
        for file in sorted(package.rglob("*.py")):
            if "_scenarios" not in file.relative_to(package).parts:
                digest.update(file.read_bytes())
    return digest.hexdigest()
