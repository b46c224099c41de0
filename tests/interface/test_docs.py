"""The manual's examples run, its links resolve, and its generated pages are up to date.

A code block is run if `<!-- tested -->` precedes it, and saved if `<!-- file: NAME -->` does. A
page's blocks share one directory and one Python namespace.
"""

import re
import shlex
from pathlib import Path

import pytest
import typer

from nodesim.cli import app
from tests.interface.support import run_cli
from tools.write_reference import render_documents

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MARKED_BLOCK_PATTERN = re.compile(
    r"^<!-- (?:tested|file: (\S+)) -->\n+```(\w*)\n(.*?)^```", re.M | re.S
)
COMMANDS = typer.main.get_command(app).commands


def parse_commands(block):
    """Return the arguments of each `nodesim ...` line in `block`, ignoring other lines."""
    lines = re.findall(r"^(?:\$ )?(?:uv run )?nodesim (.*)", block.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def run_command(tokens):
    arguments, target = (tokens[:-2], tokens[-1]) if ">" in tokens else (tokens, None)
    cli_result = run_cli(*arguments)
    assert cli_result.status == 0, (tokens, cli_result.err)
    if target:
        Path(target).write_text(cli_result.out)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if MARKED_BLOCK_PATTERN.search(page.read_text())],
    ids=lambda page: page.name,
)
def test_examples_run(page):
    namespace = {"__name__": "__main__"}
    for name, language, block in MARKED_BLOCK_PATTERN.findall(page.read_text()):
        if name:
            Path(name).write_text(block)
        elif language == "python":
            exec(compile(block, str(page), "exec"), namespace)
        else:
            assert parse_commands(block)
            for tokens in parse_commands(block):
                run_command(tokens)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_commands_and_options_exist(page):
    text = page.read_text()
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for block in re.findall(r"^```(?:console|sh|bash)\n(.*?)^```", text, re.M | re.S):
        for name, *tokens in parse_commands(block):
            options = {token.partition("=")[0] for token in tokens if re.match("--?[a-z]", token)}
            valid_options = {
                option for parameter in COMMANDS[name].params for option in parameter.opts
            }
            assert options <= valid_options | {"--help"}


def test_every_command_is_documented():
    text = (ROOT / "docs" / "commands.md").read_text()
    assert [name for name in COMMANDS if f"`nodesim {name}" not in text] == []


def test_generated_reference_is_up_to_date():
    stale = [
        file.name for file, content in render_documents().items() if file.read_text() != content
    ]
    assert not stale, "run tools/write_reference.py"
