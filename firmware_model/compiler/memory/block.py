"""A pointer-free memory block: a header, a program's arguments, then their dynamic arrays."""

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.errors import PackError
from firmware_model.compiler.memory.header import HEADER
from firmware_model.compiler.memory.packing import BlockBuilder, BoundDeriver, get_packer
from firmware_model.compiler.memory.views import ArrayView, Owners, StructView, get_reader


class Layout:
    """The offsets of a program's arguments within each of its blocks."""

    def __init__(self, arguments: dict[str, dt.Struct]) -> None:
        block_struct = dt.compute_struct_layout(Block, {"": HEADER, **arguments})
        self.arguments = list(block_struct.fields.values())[1:]
        self.fixed_size = block_struct.size

    def pack_arguments(self, instances: Sequence[object], derive_bound: BoundDeriver) -> Block:
        image = BlockBuilder(self.fixed_size, derive_bound)
        for argument, instance in zip(self.arguments, instances, strict=True):
            try:
                get_packer(argument.type)(image, argument.offset, instance)
            except PackError as error:
                error.path = argument.name + error.path
                raise
        return Block(self, np.frombuffer(image.data, np.uint8).copy(), image.tables)


class Block:
    def __init__(self, layout: Layout, memory: np.ndarray, tables: Owners | None = None) -> None:
        """Wrap `memory` without copying it. `tables` maps offsets to external arrays."""
        self.layout = layout
        self.memory = memory
        self.address: int = memory.ctypes.data
        self._owners: Owners = {
            self.address + location: array for location, array in (tables or {}).items()
        }
        self._owners[self.address] = memory

    @cached_property
    def args(self) -> tuple[Any, ...]:
        return tuple(
            get_reader(argument.type)(self.address + argument.offset, self._owners)
            for argument in self.layout.arguments
        )

    @cached_property
    def header(self) -> Any:
        return get_reader(HEADER)(self.address, self._owners)

    @property
    def state(self) -> np.ndarray:
        """The bytes after the header, which are a node's entire memory in exported C."""
        return self.memory[HEADER.size :]

    @property
    def op_counters(self) -> Any:
        return self.header.op_counters

    def get_address(self, view_or_index: StructView | ArrayView | int) -> int:
        """Return the address of a view, or of the argument with the given index."""
        if isinstance(view_or_index, int):
            return self.address + self.layout.arguments[view_or_index].offset
        return operator.index(view_or_index)

    def copy(self, destination: np.ndarray | None = None) -> Block:
        """Copy the block to new memory, or to `destination`: 8-byte-aligned uint8 of equal size."""
        memory = np.empty_like(self.memory) if destination is None else destination
        memory[:] = self.memory
        tables = {location - self.address: array for location, array in self._owners.items()}
        return Block(self.layout, memory, tables)
