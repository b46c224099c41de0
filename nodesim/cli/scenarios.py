"""`nodesim scenarios`."""

from pathlib import Path
from typing import Annotated

import typer

from nodesim.cli.options import ForceOption, JsonOption
from nodesim.cli.terminal import print_json, print_table, print_text, print_warning
from nodesim.errors import InputError
lazy from nodesim.output import OutputDirectory, list_scenario_inputs
lazy from nodesim.scenario import load
lazy from nodesim.scenario.builtin_scenarios import list_builtin_scenarios, read_descriptions
lazy from nodesim.scenario.bundle import iter_file_references


def run_command(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Scenario to print.")] = None,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", metavar="DIR", help="Copy it and its referenced files here."),
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """List the bundled scenarios, or print one to start from."""
    if name is None:
        if as_json:
            print_json(read_descriptions())
        else:
            print_table(read_descriptions().items())
        return
    if name not in list_builtin_scenarios():
        raise InputError(
            f"{name}: no such bundled scenario. Choose from {', '.join(list_builtin_scenarios())}."
        )
    file = list_builtin_scenarios()[name]
    scenario = load(file)
    data = scenario.model_dump(exclude_none=True)
    files = {
        reference.name: scenario.resolve_path(reference.name).read_bytes()
        for reference in iter_file_references(data)
    }
    if out is not None:
        files[file.name] = file.read_bytes()
        inputs = list_scenario_inputs(scenario)
        # Several scenarios may share the directory, so other scenarios' files are not pruned.
        with OutputDirectory(
            out, "scenarios", files=files, inputs=inputs, force=force, prune=False
        ):
            pass
        print_text(f"Wrote {', '.join(str(out / written_name) for written_name in files)}")
    elif as_json:
        print_json(data)
    else:
        print(file.read_text("utf-8"), end="")
        if files:
            print_warning(
                f"It needs {', '.join(files)}: `nodesim scenarios {name} -o DIR` copies every file."
            )
