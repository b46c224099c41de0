"""Project files for an exported node: C sources, test vectors, a Makefile and a porting guide."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template

import numpy as np

from firmware_model import hal
from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.c.declarations import format_literal
from firmware_model.compiler.c.export import Export, export_c
from firmware_model.compiler.c.state import ScalarSlot
from nodesim.target.board import MIC_REPLACEMENT, get_stub_source
from nodesim.target.recording import Patch, Recording
from nodesim.target.toolchain import C_FLAGS, COMPILER, CORE_FLAGS
from nodesim.target.verification import find_slots, read_slot

PROJECT_FILES = (
    *("firmware.h", "firmware.c", "arithmetic.h", "state.c"),
    *("vectors.h", "check.c", "PORTING.md", "Makefile"),
)
_HAL_CONSTANTS = {name: value for name, value in vars(hal).items() if name.isupper()}


def export_node(recording: Recording) -> Export:
    return export_c(
        recording.program,
        recording.initial_block,
        recording.flop_weights,
        _HAL_CONSTANTS,
        [MIC_REPLACEMENT],
    )


def render_project_files(recording: Recording, export: Export, mcu: str) -> dict[str, str]:
    """Return the contents of the project's files, keyed by file name."""
    io_name = export.scalar_slots[0].path.partition(".")[0]
    io_members = {
        _get_member_name(slot): None
        for slot in export.scalar_slots
        if _is_io_slot(io_name, recording, slot)
    }
    substitutions = {
        "io": io_name,
        "io_members": " ".join(f"X({member})" for member in io_members),
        "vectors": "\n".join(_format_test_vectors(recording, export.scalar_slots, set(io_members))),
        "board_stubs": get_stub_source(export),
        "compiler": COMPILER,
        "core_flags": CORE_FLAGS[mcu],
        "c_flags": C_FLAGS,
    }
    templates = (files(__package__) / "templates").iterdir()
    return export.files | {
        template.name: Template(template.read_text("utf-8")).substitute(substitutions)
        for template in templates
    }


def _get_member_name(slot: ScalarSlot) -> str:
    return slot.path.replace("[", ".").partition(".")[0]


def _is_io_slot(io_name: str, recording: Recording, slot: ScalarSlot) -> bool:
    """Return whether `slot` belongs to `Io` or to one of its arrays."""
    io_type = recording.program.layout.arguments[0].type
    assert isinstance(io_type, dt.Struct)
    return _get_member_name(slot) in (io_name, *(f"{io_name}_{name}" for name in io_type.fields))


def _format_test_vectors(
    recording: Recording, slots: Sequence[ScalarSlot], members: set[str]
) -> Iterator[str]:
    state = recording.initial_block.state.copy()
    is_io_byte = np.zeros(len(state), bool)
    for slot in slots:
        is_io_byte[slot.offset : slot.offset + slot.storage_type.size] = (
            _get_member_name(slot) in members
        )

    def format_patch(macro: str, patch: Patch) -> str:
        patch.apply_to(state)
        return " ".join(
            _format_macro_calls(
                macro, find_slots(patch.offsets[is_io_byte[patch.offsets]], slots), state
            )
        )

    for index, step in enumerate(recording.steps):
        yield from filter(
            None, (format_patch("SET", step.inputs), format_patch("EXPECT", step.outputs))
        )
        yield f"STEP({index}, {recording.compute_flops(step.counts)})"


def _format_macro_calls(
    macro: str, changed_slots: list[ScalarSlot], state: np.ndarray
) -> Iterator[str]:
    last_byte_slots: dict[str, ScalarSlot] = {}
    for slot in changed_slots:
        if slot.storage_type == dt.BYTE:
            last_byte_slots[_get_member_name(slot)] = slot
        else:
            yield (
                f"{macro}({slot.path}, {format_literal(read_slot(slot, state), slot.storage_type)})"
            )
    for name, last_slot in last_byte_slots.items():
        start = last_slot.offset - int(last_slot.path.removeprefix(f"{name}[").rstrip("]"))
        escaped = "".join(f"\\x{byte:02x}" for byte in state[start : last_slot.offset + 1].tolist())
        yield f'{macro}_BYTES({name}, "{escaped}")'
