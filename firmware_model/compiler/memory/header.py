"""The header at the start of every block."""

from dataclasses import dataclass, field

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.annotations import resolve_struct_type
from firmware_model.lang import Long
from firmware_model.lang.op_counters import OpCounters

FAULT = dt.LONG.min_value  # an entry point's return value after a fault


@dataclass
class BlockHeader:
    op_counters: OpCounters = field(default_factory=OpCounters)
    fault_site: Long = 0  # identifies the failed check
    fault_index: Long = 0
    fault_length: Long = 0
    iterations_left: Long = 0  # loop iterations remaining in this call
    jump_buffer: Long = 0  # during a call, the address of the jmp_buf used by faults


HEADER = resolve_struct_type(BlockHeader, dt.F64)
_OP_COUNTERS = resolve_struct_type(OpCounters, dt.F64)
OFFSETS = {name: member.offset for name, member in (_OP_COUNTERS.fields | HEADER.fields).items()}
