"""Finds the operands that must be hoisted, because C leaves evaluation order unspecified."""

from collections.abc import Sequence
from dataclasses import dataclass

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree


@dataclass(frozen=True)
class MemoryEffect:
    reads: bool = False  # reads memory; calls cannot modify locals
    writes: bool = False

    def __or__(self, other: MemoryEffect) -> MemoryEffect:
        return MemoryEffect(self.reads or other.reads, self.writes or other.writes)

    def has_conflict(self, other: MemoryEffect) -> bool:
        return (self.writes and (other.reads or other.writes)) or (self.reads and other.writes)


class EffectAnalysis:
    def __init__(self) -> None:
        self._cache: dict[tree.Expr | tree.Function, MemoryEffect] = {}

    def get_effect(self, *nodes: tree.Expr) -> MemoryEffect:
        combined = MemoryEffect()
        for node in nodes:
            if node not in self._cache:
                self._cache[node] = self._get_node_effect(node) | self.get_effect(*node.args)
            combined |= self._cache[node]
        return combined

    def is_order_dependent(self, node: tree.Expr, later_nodes: Sequence[tree.Expr]) -> bool:
        return self.get_effect(node).has_conflict(self.get_effect(*later_nodes))

    def _get_node_effect(self, node: tree.Expr) -> MemoryEffect:
        if isinstance(node, tree.Call):
            return self._get_function_effect(node.function)
        if isinstance(node, tree.Member | tree.Item | tree.PreviousValue):
            # The addresses of structs and arrays are constant.
            return MemoryEffect(reads=isinstance(node.type, dt.Integer | dt.Real))
        return MemoryEffect(writes=isinstance(node, tree.Operation) and node.name == "move")

    def _get_function_effect(self, function: tree.Function) -> MemoryEffect:
        if function not in self._cache:
            combined = MemoryEffect()
            for statement in tree.walk_statements(function.body):
                combined |= self.get_effect(*tree.get_expressions(statement))
                if isinstance(statement, tree.Assign):
                    combined |= MemoryEffect(writes=not isinstance(statement.target, tree.Local))
            self._cache[function] = combined
        return self._cache[function]
