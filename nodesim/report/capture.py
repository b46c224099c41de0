"""A run's frames as a packet capture, which Wireshark decodes as IEEE 802.15.4."""

import struct
from binascii import crc_hqx
from typing import IO

from nodesim.analysis.frame_activity import iter_frames_with_bytes
from nodesim.analysis.run import Run

NANOSECOND_MAGIC = 0xA1B23C4D
PCAP_VERSION = (2, 4)
LINK_802_15_4_WITH_FCS = 195
SNAP_LENGTH = 65_535
_BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def write_capture(run: Run, stream: IO[bytes]) -> None:
    """Write each frame as transmitted to `stream`, timestamped with the true start of its
    preamble.
    """
    fields = (NANOSECOND_MAGIC, *PCAP_VERSION, 0, 0, SNAP_LENGTH, LINK_802_15_4_WITH_FCS)
    stream.write(struct.pack("<IHHiIII", *fields))
    for frames, contents in iter_frames_with_bytes(run):
        for start_ns, content in zip((frames["start_ps"] // 1000).tolist(), contents, strict=True):
            packet = content + compute_fcs(content)
            record_header = struct.pack("<IIII", *divmod(start_ns, 10**9), len(packet), len(packet))
            stream.write(record_header + packet)


def compute_fcs(content: bytes) -> bytes:
    """Return the 802.15.4 FCS of `content`: the XMODEM CRC with the bits of every byte reversed."""
    return (
        crc_hqx(content.translate(_BIT_REVERSAL_TABLE), 0)
        .to_bytes(2, "big")
        .translate(_BIT_REVERSAL_TABLE)
    )
