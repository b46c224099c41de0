"""Atomic, conflict-checked output. All commands write files through this package.

    with OutputDirectory(out, "build", names=["main.c"], inputs=inputs, force=force) as output:
        text = generate_source()  # the long computation goes inside the block
        output.write("main.c", text)
        output.write("report.html", page.render_html())
        with output.open("table.csv") as stream:
            write_csv(frame, stream)

    with OutputFile(out, "calibration", inputs=[ranges, truth], force=force) as output:
        output.write(text)

Entering the block takes a lock and checks `names`, so conflicts are reported before the
computation. Writes go to a hidden staging directory. Leaving the block checks every staged file
and commits all of them or none; an exception leaves the earlier output unchanged. For an optional
`out`, use `ExitStack.enter_context`.

A manifest in the directory records the `kind` and the SHA-256 of each committed file. An existing
file is replaced only with `force`, and only if it has the same `kind`, is unmodified, and is not
one of `inputs`. With `force`, such files are deleted if the new output does not contain them.
`list_scenario_inputs(scenario)` returns the `inputs` of a command that reads a scenario; pass its
bundle as `files`. A run directory is written through `nodesim.api.result.record_run`.
"""

from nodesim.output.file import OutputFile, open_outputs
from nodesim.output.inputs import list_scenario_inputs
from nodesim.output.manifest import Ownership
from nodesim.output.transaction import ConflictError, OutputDirectory, PathArgument

__all__ = [
    "ConflictError",
    "OutputDirectory",
    "OutputFile",
    "Ownership",
    "PathArgument",
    "list_scenario_inputs",
    "open_outputs",
]
