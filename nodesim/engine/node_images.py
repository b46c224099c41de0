"""Every node's program and memory."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import numpy as np

from firmware_model.compiler import (
    Block,
    CompileError,
    Options,
    PackError,
    Program,
    get_dtype,
    translate_program,
)
from firmware_model.lang.op_counters import OpCounters
from nodesim.errors import InputError, SettingError
from nodesim.planning import Plan
from nodesim.planning.initial_states import FirmwareImage, build_image, get_image_key

CACHE_LINE_BYTES = 64
MAX_MEMORY_BYTES = 8 << 30
OP_COUNTERS_DTYPE = get_dtype(OpCounters)
MAX_CACHED_NODES = 256

# Most runs of a sweep start from equal images, and comparing is much faster than packing.
_image_cache: dict[int, tuple[Options, FirmwareImage, Program, Block]] = {}


class NodeImages:
    """Programs and blocks, indexed by address. `allocate_blocks` puts all blocks in one array."""

    def __init__(self, plan: Plan) -> None:
        built_by_key: dict[Hashable, tuple[Program, Block]] = {}
        self.programs: list[Program] = []
        self._initial_blocks: list[Block] = []
        self._offsets = [0]
        remaining_by_group = Counter(node_spec.key for node_spec in plan.deployment.node_specs)
        for address, node_spec in enumerate(plan.deployment.node_specs):
            image_key = get_image_key(plan, address)
            if image_key not in built_by_key:
                built_by_key[image_key] = _build_node(plan, address)
            program, block = built_by_key[image_key]
            self.programs.append(program)
            self._initial_blocks.append(block)
            cache_line_count = -(-len(block.memory) // CACHE_LINE_BYTES)
            self._offsets.append(self._offsets[-1] + cache_line_count * CACHE_LINE_BYTES)
            remaining_by_group[node_spec.key] -= 1
            is_representative = address != plan.assignment.host
            projected_bytes = (
                is_representative * remaining_by_group[node_spec.key] * len(block.memory)
            )
            if self._offsets[-1] + projected_bytes > MAX_MEMORY_BYTES:
                raise SettingError(
                    "nodes",
                    f"the nodes' total memory exceeds {MAX_MEMORY_BYTES >> 30} GB; use fewer "
                    "nodes, or smaller tables and queues",
                )

    def allocate_blocks(self) -> None:
        memory = np.empty(self._offsets[-1] + CACHE_LINE_BYTES, np.uint8)
        memory = memory[-memory.ctypes.data % CACHE_LINE_BYTES :]
        self.blocks = [
            initial_block.copy(memory[offset : offset + len(initial_block.memory)])
            for initial_block, offset in zip(self._initial_blocks, self._offsets, strict=False)
        ]
        for address, block in enumerate(self.blocks):
            block.args[0].address = address

    def reset_node(self, address: int) -> None:
        """Restore the initial state of node `address`, as on reboot. Operation counts are kept."""
        block, io = self.blocks[address], self.blocks[address].args[0]
        flop_budget, boot_count = io.flop_budget, io.boots + 1
        block.memory[OP_COUNTERS_DTYPE.itemsize :] = self._initial_blocks[address].memory[
            OP_COUNTERS_DTYPE.itemsize :
        ]
        io.address, io.flop_budget, io.boots = address, flop_budget, boot_count

    def read_op_counters(self) -> np.ndarray:
        return np.concatenate(
            [block.memory[: OP_COUNTERS_DTYPE.itemsize] for block in self.blocks]
        ).view(OP_COUNTERS_DTYPE)


def _build_node(plan: Plan, address: int) -> tuple[Program, Block]:
    node_spec = plan.deployment.node_specs[address]
    options = Options(
        number_format=node_spec.cpu.number_format, interpreted=node_spec.cpu.interpreted
    )
    with convert_compile_errors():
        image = build_image(plan, address)
        cached = _image_cache.get(address)
        if cached is not None and cached[:2] == (options, image):
            return cached[2:]
        program = translate_program(image.step, (image.io, image.state), options)
    try:
        block = program.create_block(image.io, image.state)
    except PackError as error:
        raise SettingError(
            node_spec.key,
            f"the initial state of {node_spec.id} cannot be stored in {options.number_format}: "
            f"{error}",
        ) from None
    if address < MAX_CACHED_NODES and node_spec.key not in plan.custom_firmware:
        _image_cache[address] = (options, image, program, block)
    return program, block


@contextmanager
def convert_compile_errors() -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise InputError(str(error)) from None
