"""The message integrity code (MIC) of frames and records.

The emulator uses a checksum, which is not cryptography. C export replaces `compute_mic` with calls
to the board's key store and MIC function, so neither the checksum nor its seed is exported.
"""

from dataclasses import dataclass
from typing import Protocol

from firmware_model.lang import Bytes, Long

CHECKSUM_SEED = 0x5EA1_C0DE
CHECKSUM_MULTIPLIER = 0x0100_0193
WORD_MASK = 0xFFFF_FFFF
INVALID_MIC = -1  # differs from every 32-bit MIC


def compute_mic(signer: int, data: Bytes, start: int, end: int) -> Long:
    """The 32-bit MIC of `data[start:end]` under the key of the node with address `signer`."""
    state = Long(CHECKSUM_SEED + (signer << 8))
    for index in range(start, end):
        state = ((state ^ data[index]) * CHECKSUM_MULTIPLIER) & WORD_MASK
    return state


class Authenticator(Protocol):
    def compute_mic(self, signer: int, data: Bytes, start: int, end: int) -> Long: ...


@dataclass
class MicAuthenticator:
    unused: bool = False

    def compute_mic(self, signer: int, data: Bytes, start: int, end: int) -> Long:
        return compute_mic(signer, data, start, end)


@dataclass
class NullAuthenticator:
    """For replay counters without authentication, whose exported C needs no key."""

    unused: bool = False

    def compute_mic(self, signer: int, data: Bytes, start: int, end: int) -> Long:
        return INVALID_MIC
