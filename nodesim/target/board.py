"""The board interface of exported C, and stub implementations for replaying test vectors."""

from firmware_model.compiler.c.export import Export, Replacement
from firmware_model.defences import mic

SCHEDULING = "loop"  # `firmware_step` is not re-entrant, so no handler pre-empts a slice
STACK_RESERVE_BYTES = 1536  # tests check that it covers every bundled node

MIC_REPLACEMENT = Replacement(
    origin=mic.compute_mic,
    body=(
        "const uint8_t *key = board_get_key((uint16_t)signer);",
        f"if (!key) return {mic.INVALID_MIC}; /* differs from every MIC */",
        "return board_compute_mic(key, data.at + start, (uint32_t)(end - start));",
    ),
    header=(
        "",
        "/* The board defines these two functions: see PORTING.md. */",
        "/* The key of the node with this address, or NULL if the board has none. */",
        "const uint8_t *board_get_key(uint16_t address);",
        "/* A 32-bit message integrity code, such as a truncated AES-CMAC. */",
        "uint32_t board_compute_mic(const uint8_t *key, const uint8_t *data, uint32_t length);",
    ),
    symbols=("board_get_key", "board_compute_mic"),
)

_MIC_STUBS = f"""
/* The emulator's checksum, with which the test vectors were recorded. It is not cryptography,
 * and its keys are public: never copy it into a board's firmware. */
const uint8_t *board_get_key(uint16_t address) {{
    static uint8_t key[2];
    key[0] = (uint8_t)address;
    key[1] = (uint8_t)(address >> 8);
    return key;
}}

uint32_t board_compute_mic(const uint8_t *key, const uint8_t *data, uint32_t length) {{
    uint32_t state = {mic.CHECKSUM_SEED:#x}u + ((uint32_t)key[0] << 8) + ((uint32_t)key[1] << 16);
    for (uint32_t index = 0; index < length; index++) {{
        state = (state ^ data[index]) * {mic.CHECKSUM_MULTIPLIER:#x}u;
    }}
    return state;
}}
"""


def get_stub_source(export: Export) -> str:
    """Return C stubs of the board functions that `export` calls; empty if it calls none."""
    return _MIC_STUBS if MIC_REPLACEMENT in export.replacements else ""


def get_replay_sources(export: Export) -> dict[str, str]:
    """Return the sources of a temporary image that replays a recording, by file name."""
    return export.files | {"stubs.c": f'#include "firmware.h"\n{get_stub_source(export)}'}
