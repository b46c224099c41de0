"""Only a plugin's own module may depend on which ranging protocol or MAC is selected."""

import ast
import re
from pathlib import Path

import pytest

from nodesim.scenario import registry

ROOT = Path(__file__).parents[2]
MODULES_BY_NAME = {
    name: target.partition(":")[0]
    for name, target in (registry.RANGING_PROTOCOLS | registry.MACS).items()
}
# Flags and enum members that stand for one plugin, or for one family of them.
STAND_IN_PATTERN = re.compile(
    r"(is|uses|has)_(tdma|aloha|csma|broadcast|twr|(single|double)_sided)|TDMA|ALOHA|CSMA"
)


def iter_branch_operands(node):
    match node:
        case ast.Compare():
            yield from (node.left, *node.comparators)
        case ast.MatchValue():
            yield node.value
        case ast.Dict():
            yield from filter(None, node.keys)
        case ast.Call(func=ast.Attribute(attr="startswith" | "endswith")):
            yield from node.args


def find_violations(source, module):
    """Return the lines of `source` that test for a plugin that `module` does not define."""
    foreign_names = {name for name, owner in MODULES_BY_NAME.items() if owner != module}
    lines = set()
    for node in ast.walk(ast.parse(source)):
        if STAND_IN_PATTERN.fullmatch(getattr(node, "id", None) or getattr(node, "attr", "")):
            lines.add(node.lineno)
        for operand in iter_branch_operands(node):
            constants = (each for each in ast.walk(operand) if isinstance(each, ast.Constant))
            lines.update(each.lineno for each in constants if each.value in foreign_names)
    return sorted(lines)


@pytest.mark.parametrize(
    "source",
    [
        'x = kind == "tdma"',
        'x = protocol in ("ds-twr", "sds-twr")',
        'x = {"broadcast": 1}[protocol]',
        'x = protocol.startswith("ss-twr")',
        'match kind:\n case "aloha": pass',
        "x = timing.is_broadcast",
        "x = access != Access.CSMA",
    ],
)
def test_detector_finds_each_form_of_branch(source):
    assert find_violations(source, "nodesim.example")


def test_no_source_file_branches_on_protocol_or_mac():
    files = [*(ROOT / "nodesim").rglob("*.py"), *(ROOT / "firmware_model").rglob("*.py")]
    assert len(files) > 100
    violations = [
        f"{file}:{line}"
        for file in files
        if file != ROOT / "nodesim/scenario/registry.py"
        for line in find_violations(
            file.read_text(), ".".join(file.relative_to(ROOT).with_suffix("").parts)
        )
    ]
    assert violations == []
