"""The built-in scenarios."""

import tomllib
from pathlib import Path


def list_builtin_scenarios() -> dict[str, Path]:
    """Return the path of each built-in scenario, by name."""
    package_directory = Path(__file__).parents[1]
    installed_directory = package_directory / "_scenarios"
    directory = (
        installed_directory
        if installed_directory.is_dir()
        else package_directory.parent / "scenarios"
    )
    return {
        file.stem: file for file in sorted(directory.glob("*.toml"), key=lambda file: file.stem)
    }


def read_descriptions() -> dict[str, str]:
    return {
        name: tomllib.loads(file.read_text("utf-8")).get("description", "")
        for name, file in list_builtin_scenarios().items()
    }
