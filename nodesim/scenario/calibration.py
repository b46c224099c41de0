"""Loading of calibration files for scenarios and replays."""

from pathlib import Path
from typing import Any

from nodesim.errors import InputError
from nodesim.scenario.parsing import parse_toml, read_text
from nodesim.scenario.schema.calibration import Calibration
from nodesim.scenario.source_locations import SourceMap
from nodesim.scenario.validation import validate_model


def read_calibration(file: Path) -> Calibration:
    text = read_text(file)
    data = parse_toml(text, str(file))
    if not data:
        raise InputError(f"{file}: is empty. Regenerate it with `nodesim calibrate -o`.")
    return validate_model(Calibration, data, SourceMap(str(file), text))


def merge_calibration(data: dict[str, Any], directory: Path) -> None:
    """Replace the `calibration` key of `data` with that file's values.

    Keys already in `data` take precedence.
    """
    if not isinstance(data.get("calibration"), str):
        return
    calibration = read_calibration(directory / data.pop("calibration"))
    for table, values in calibration.model_dump(exclude_unset=True).items():
        if isinstance(data.setdefault(table, {}), dict):
            data[table] = values | data[table]
