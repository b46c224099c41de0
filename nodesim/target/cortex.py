"""Execution of a firmware image in Unicorn, which counts instructions but not cycles."""

import numpy as np
import unicorn
from unicorn import arm_const

from nodesim.target.toolchain import FLASH_ADDRESS, RAM_ADDRESS, Image
from nodesim.target.verification import CrashError

_CPU_MODELS = {
    "m0plus": arm_const.UC_CPU_ARM_CORTEX_M0,  # same instruction set
    "m4f": arm_const.UC_CPU_ARM_CORTEX_M4,
    "m33": arm_const.UC_CPU_ARM_CORTEX_M33,
    "m7": arm_const.UC_CPU_ARM_CORTEX_M7,
}
_PAGE_BYTES = 1 << 12
_FLASH_BYTES = 1 << 24
_RETURN_ADDRESS = FLASH_ADDRESS + _FLASH_BYTES - 4
_STACK_BYTES = 1 << 16
_STACK_FILL_BYTE = 0xA5
_MAX_INSTRUCTIONS = 10**10
_FIRST_WIDE_HALFWORD = 0xE800  # a first halfword of at least this starts a 32-bit Thumb instruction


class CortexEmulator:
    def __init__(self, image: Image, state_bytes: int) -> None:
        self.instruction_counts: list[int] = []  # per step
        self._symbols = image.symbols
        self._instruction_count = 0
        self._block_lengths: dict[tuple[int, int], int] = {}
        data_bytes = (image.static_ram_bytes // _PAGE_BYTES + 2) * _PAGE_BYTES
        self._ram = np.zeros(data_bytes + _STACK_BYTES, np.uint8)
        self._stack = self._ram[data_bytes:]
        self._stack[:] = _STACK_FILL_BYTE
        self.state = self._get_variable_view("firmware", state_bytes)
        self._counters = [
            self._get_variable_view(name, 4).view(np.uint32)
            for name in ("firmware_flops", "firmware_saturations")
        ]

        core = self._core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        core.ctl_set_cpu_model(_CPU_MODELS[image.mcu])
        core.mem_map(FLASH_ADDRESS, _FLASH_BYTES)
        read_write = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
        core.mem_map_ptr(RAM_ADDRESS, len(self._ram), read_write, self._ram.ctypes.data)
        for address, content in image.sections.items():
            core.mem_write(address, content)
        core.hook_add(unicorn.UC_HOOK_BLOCK, self._count_instructions)

    @property
    def stack_bytes(self) -> int:
        """The stack's high-water mark over all steps so far."""
        used_offsets = np.flatnonzero(self._stack != _STACK_FILL_BYTE)
        return len(self._stack) - int(used_offsets[0]) // 4 * 4 if len(used_offsets) else 0

    def run_step(self) -> tuple[int, int]:
        core, self._instruction_count = self._core, 0
        for counter in self._counters:
            counter[0] = 0
        core.reg_write(arm_const.UC_ARM_REG_R0, self._symbols["firmware"])
        core.reg_write(arm_const.UC_ARM_REG_SP, RAM_ADDRESS + len(self._ram))
        core.reg_write(arm_const.UC_ARM_REG_LR, _RETURN_ADDRESS | 1)
        try:
            core.emu_start(self._symbols["firmware_step"], _RETURN_ADDRESS)
        except unicorn.UcError as error:
            raise CrashError(f"CPU emulation failed: {error}") from None
        self.instruction_counts.append(self._instruction_count)
        flops, saturations = (int(counter[0]) for counter in self._counters)
        return flops, saturations

    def _get_variable_view(self, name: str, size: int) -> np.ndarray:
        start = self._symbols[name] - RAM_ADDRESS
        return self._ram[start : start + size]

    def _count_instructions(self, core: unicorn.Uc, address: int, size: int, _: object) -> None:
        """Count per basic block, which is faster and includes condition-failed instructions."""
        length = self._block_lengths.get((address, size))
        if length is None:
            halfwords = iter(np.frombuffer(core.mem_read(address, size), np.uint16).tolist())
            length = 0
            for halfword in halfwords:
                length += 1
                if halfword >= _FIRST_WIDE_HALFWORD:
                    next(halfwords, None)
            self._block_lengths[address, size] = length
        self._instruction_count += length
        if self._instruction_count > _MAX_INSTRUCTIONS:
            raise CrashError(f"the step did not return within {_MAX_INSTRUCTIONS:,} instructions")
