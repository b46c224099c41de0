"""The command line. Each command is the function `run_command` in the module of the same name.

Command modules import the rest of nodesim inside that function, so that `--help` is fast.
"""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from nodesim._version import __version__
from nodesim.cli.terminal import print_error
from nodesim.errors import GateError, InputError

COMMANDS = (
    "run",
    "scenarios",
    "check",
    "sweep",
    "assess",
    "report",
    "profile",
    "compare",
    "build",
    "replay",
    "calibrate",
    "export",
    "explain",
    "reproduce",
)
EXIT_GATE_FAILED = 1
EXIT_INVALID_INPUT = 2

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in COMMANDS:
    app.command(_name)(import_module(f"{__name__}.{_name}").run_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"nodesim {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Emulates networks of small wireless nodes that find their positions under attack.

    Start with: nodesim run warehouse
    """


def main(arguments: list[str] | None = None) -> None:
    # The matrices are small, so starting BLAS threads costs more time than it saves.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Most objects are created by imports and never freed, so frequent garbage collection is wasted.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="nodesim")
    except GateError as error:
        print_error(f"failed: {error}", error)
        sys.exit(EXIT_GATE_FAILED)
    except InputError as error:
        print_error(f"error: {error}", error)
        sys.exit(EXIT_INVALID_INPUT)
    except MemoryError as error:
        print_error(
            "error: out of memory. Use fewer nodes, a smaller file, or fewer --jobs.", error
        )
        sys.exit(EXIT_INVALID_INPUT)
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        hint = "Check the path, its permissions and free space."
        print_error(f"error: {location}{error.strerror or error}. {hint}", error)
        sys.exit(EXIT_INVALID_INPUT)
