"""The names and options of release 0.1.0 still exist. Never regenerate the two JSON files."""

import json
import pkgutil
from pathlib import Path

import pytest
import typer

from nodesim.cli import app
from tests.released.interface import list_members

NAMES = json.loads(Path(__file__).with_name("names.json").read_text())
OPTIONS = json.loads(Path(__file__).with_name("commands.json").read_text())


@pytest.mark.parametrize("name", NAMES)
def test_name_keeps_its_members_in_order(name):
    members = list_members(pkgutil.resolve_name(name))
    assert [member for member in members if member in NAMES[name]] == NAMES[name]


@pytest.mark.parametrize("name", OPTIONS)
def test_command_keeps_its_options(name):
    parameters = typer.main.get_command(app).commands[name].params
    assert set(OPTIONS[name]) <= {option for parameter in parameters for option in parameter.opts}
