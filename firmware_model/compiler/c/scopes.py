"""Finds the narrowest C block for each Python local, which has function scope."""

from collections.abc import Iterable

from firmware_model.compiler import tree


def _get_read_names(statement: tree.Stmt) -> set[str]:
    """Return the locals read directly by `statement`, except those that a `Bind` declares."""
    target = statement.target if isinstance(statement, tree.Assign) else None
    nodes = [
        node
        for expression in tree.get_expressions(statement)
        for node in tree.walk_expression(expression)
    ]
    bound_names = {node.name for node in nodes if isinstance(node, tree.Bind)}
    return {
        local.name for local in nodes if isinstance(local, tree.Local) and local is not target
    } - bound_names


def get_assigned_name(statement: tree.Stmt) -> str | None:
    if isinstance(statement, tree.For):
        return statement.variable.name
    if isinstance(statement, tree.Assign) and isinstance(statement.target, tree.Local):
        return statement.target.name
    return None


class ScopeAnalysis:
    def __init__(self, function: tree.Function) -> None:
        self.read_names: set[str] = set()
        self._direct_names: dict[tree.Stmt, set[str]] = {}
        self._nested_names: dict[tree.Stmt, set[str]] = {}
        self._non_counter_names = set(function.parameters)
        referenced_names = self._collect_names(function.body, frozenset())
        # A counter is assigned only by `for` and read only inside it, so each loop declares its
        # own.
        self.counters = referenced_names - self._non_counter_names
        self.locals = (
            (referenced_names & self.read_names) - self.counters - set(function.parameters)
        )

    def assign_declarations(
        self, block: list[tree.Stmt], names: Iterable[str]
    ) -> tuple[dict[tree.Stmt, list[str]], set[str]]:
        """Return the `names` to declare at each statement, and those deferred to inner blocks."""
        declarations: dict[tree.Stmt, list[str]] = {}
        deferred_names = set()
        for name in sorted(names):
            referencing = [
                statement for statement in block if name in self._nested_names[statement]
            ]
            if len(referencing) == 1 and name not in self._direct_names[referencing[0]]:
                deferred_names.add(name)
            elif referencing:
                declarations.setdefault(referencing[0], []).append(name)
        return declarations, deferred_names

    def _collect_names(self, block: list[tree.Stmt], active_counters: frozenset[str]) -> set[str]:
        referenced_names: set[str] = set()
        for statement in block:
            read_names, name = _get_read_names(statement), get_assigned_name(statement)
            self.read_names |= read_names
            self._non_counter_names |= read_names - active_counters
            if name and (name in active_counters or not isinstance(statement, tree.For)):
                self._non_counter_names.add(name)
            direct_names = self._direct_names[statement] = (
                read_names | {name} if name else read_names
            )
            inner_counters = active_counters | {name} if name else active_counters
            child_names = (
                self._collect_names(child_block, inner_counters)
                for child_block in tree.get_child_blocks(statement)
            )
            self._nested_names[statement] = direct_names.union(*child_names)
            referenced_names |= self._nested_names[statement]
        return referenced_names
