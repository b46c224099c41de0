"""The input files of a command that reads a scenario."""

from pathlib import Path

from nodesim.scenario import Scenario
from nodesim.scenario.bundle import iter_file_references
from nodesim.scenario.sources import SourceTree


def list_scenario_inputs(scenario: Scenario) -> list[Path]:
    """Return the scenario file, its referenced files, and the local modules that those import."""
    paths = [scenario.resolve_path(Path(scenario._source_map.file).name)]
    for reference in iter_file_references(scenario.model_dump(mode="json", exclude_none=True)):
        file = scenario.resolve_path(reference.name)
        paths += SourceTree(file, scenario.resolve_path("")).sources if reference.suffix else [file]
    return paths
