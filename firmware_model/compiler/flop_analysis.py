"""Derives FLOP bounds from the instrumented tree, by abstract interpretation.

The analysis sums the `Count` nodes that the compiled code executes, along the most expensive path.
It tracks integer locals and array lengths as intervals, to bound loops and to exclude branches.
Fields have their declared values; everything else in memory is unknown.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import intervals, tree
from firmware_model.compiler.errors import CompileError
from firmware_model.compiler.intervals import FALSE, TRUE, UNKNOWN, Interval, join_intervals
from firmware_model.lang.flop_bounds import BoundDeclaration, FieldKey, FieldValue, FlopBound
from firmware_model.lang.op_counters import REAL_OP_CLASS_COUNT, Op

MAX_UNROLLED_ITERATIONS = 64
_RESULT = "return"  # the key of a function's result, among its locals


@dataclass(slots=True)
class _Path:
    """The FLOPs spent so far in a function, and the intervals of its locals."""

    fixed: float = 0
    per_item: float = 0
    values: dict[str, Interval] = field(default_factory=dict)

    def copy(self) -> _Path:
        return _Path(self.fixed, self.per_item, self.values.copy())


# The paths that have left the current block, by the type of their jump statement.
type _Exits = defaultdict[type[tree.Stmt], list[_Path]]
type _FieldReads = dict[FieldKey, FieldValue | None]


def _merge_pair(a: _Path, b: _Path) -> _Path:
    values = {
        name: value if value == b.values[name] else join_intervals(value, b.values[name])
        for name, value in a.values.items()
        if name in b.values
    }
    return _Path(max(a.fixed, b.fixed), max(a.per_item, b.per_item), values)


def _merge_paths(*paths: _Path | None) -> _Path | None:
    """Return a path that covers all of `paths`. None stands for an unreachable path."""
    reachable = [path for path in paths if path]
    return reduce(_merge_pair, reachable) if reachable else None


class FlopAnalysis:
    """Derives the bounds of one program, and caches the results for each declaration and call."""

    def __init__(self, functions: Sequence[tree.Function]) -> None:
        self._functions = functions
        self._bounds: dict[BoundDeclaration, FlopBound] = {}
        self._calls: defaultdict[object, list[tuple[_FieldReads, _Path]]] = defaultdict(list)
        self._flop_flags: dict[tree.Function | tree.Stmt | tree.Expr, bool] = {}
        self._function = functions[-1]  # being analysed
        self._weights: tuple[int, ...] = ()
        self._assumptions: dict[FieldKey, FieldValue] = {}
        self._reads: _FieldReads = {}  # the assumptions that the current call depends on

    def derive_bound(self, declaration: BoundDeclaration) -> FlopBound:
        if declaration not in self._bounds:
            self._weights = declaration.weights
            worst = _Path()
            for case in declaration.cases:
                self._assumptions = dict(case)
                for function in self._functions:
                    if function.python_function is declaration.function:
                        arguments = (UNKNOWN,) * len(function.parameters)
                        worst = _merge_pair(worst, self._analyse_call(function, arguments))
            self._bounds[declaration] = FlopBound(math.ceil(worst.fixed), math.ceil(worst.per_item))
        return self._bounds[declaration]

    def _analyse_call(self, function: tree.Function, arguments: tuple[Interval, ...]) -> _Path:
        results = self._calls[function, arguments, self._weights]
        for reads, result in results:
            if all(self._assumptions.get(key) == value for key, value in reads.items()):
                self._reads |= reads
                return result
        caller_reads, self._reads = self._reads, {}
        exits: _Exits = defaultdict(list)
        entry = _Path(values=dict(zip(function.parameters, arguments, strict=True)))
        caller, self._function = self._function, function
        end = self._analyse_block(function.body, entry, exits)
        self._function = caller
        result = _merge_paths(end, *exits[tree.Return]) or _Path()
        results.append((self._reads, result))
        self._reads = caller_reads | self._reads
        return result

    def _analyse_block(self, block: list[tree.Stmt], path: _Path, exits: _Exits) -> _Path | None:
        """Return the path at the end of `block`, or None if it cannot be reached."""
        function = self._function
        for statement in block:
            try:
                next_path = self._analyse_statement(statement, path, exits)
            except CompileError as error:
                if not function.is_runtime:
                    error.set_location(function.file, statement.line)
                raise
            if next_path is None:
                return None
            path = next_path
        return path

    def _analyse_statement(self, statement: tree.Stmt, path: _Path, exits: _Exits) -> _Path | None:
        match statement:
            case tree.Count(multiplier=None):
                path.fixed += self._weigh_ops(statement.op_counts)
            case tree.Count(multiplier=tree.Expr() as multiplier):
                flops = _Path(self._weigh_ops(statement.op_counts))
                _add_repeated(path, flops, self._evaluate(multiplier, path))
            case tree.Assign(target=tree.Local(name=name)):
                path.values[name] = self._evaluate(statement.value, path)
            case tree.If():
                condition = self._evaluate(statement.condition, path)
                if condition in (TRUE, FALSE):
                    block = statement.body if condition == TRUE else statement.else_body
                    return self._analyse_block(block, path, exits)
                return _merge_paths(
                    self._analyse_block(statement.body, path.copy(), exits),
                    self._analyse_block(statement.else_body, path, exits),
                )
            case tree.For():
                return self._analyse_for(statement, path, exits)
            case tree.While():
                return self._summarise_loop(statement, UNKNOWN, {}, path, exits)
            case tree.Return() | tree.Break() | tree.Continue():
                for expression in tree.get_expressions(statement):
                    path.values[_RESULT] = self._evaluate(expression, path)
                exits[type(statement)].append(path)
                return None
            case _ if self._has_flops(statement):
                for expression in tree.get_expressions(statement):
                    self._evaluate(expression, path)
        return path

    def _analyse_for(self, loop: tree.For, path: _Path, exits: _Exits) -> _Path | None:
        start, stop, step = (self._evaluate(item, path) for item in tree.get_expressions(loop))
        if step.low > 0:
            distance, stride = intervals.subtract_intervals(stop, start), step.low
        elif step.maximum < 0:
            distance, stride = intervals.subtract_intervals(start, stop), -step.high
        else:
            distance, stride = UNKNOWN, 1
        count = Interval(0, max(distance.high / stride, 0), distance.slope)
        if count.high < math.inf:
            count = count._replace(high=math.ceil(count.high))
        if not (count.maximum <= MAX_UNROLLED_ITERATIONS and _has_dependent_control(loop)):
            counter = {loop.variable.name: join_intervals(start, stop)}
            return self._summarise_loop(loop, count, counter, path, exits)

        completed: list[_Path] = []
        for _ in range(int(count.high)):
            if not (distance.is_exact and step.is_exact):
                completed.append(path.copy())
            path.values[loop.variable.name] = start
            start = intervals.add_intervals(start, step)
            jumps: _Exits = defaultdict(list)
            end = _merge_paths(self._analyse_block(loop.body, path, jumps), *jumps[tree.Continue])
            completed += jumps[tree.Break]
            exits[tree.Return] += jumps[tree.Return]
            if end is None:
                return _merge_paths(*completed)
            path = end
        return _merge_paths(path, *completed)

    def _summarise_loop(
        self,
        loop: tree.For | tree.While,
        count: Interval,
        counter: dict[str, Interval],
        path: _Path,
        exits: _Exits,
    ) -> _Path:
        """Analyse one arbitrary iteration of `loop`, and add its FLOPs `count` times."""
        for name in (*counter, *_find_assigned_locals(loop.body)):
            path.values.pop(name, None)
        if not self._has_flops(loop):
            if tree.Return in tree.find_exit_jumps(loop.body):
                exits[tree.Return].append(path.copy())
            return path
        if count.maximum == 0:
            return path
        start = _Path(values=path.values | counter)
        if isinstance(loop, tree.While):
            self._evaluate(loop.condition, start)
        jumps: _Exits = defaultdict(list)
        jumps[tree.Break].append(start.copy())
        end = self._analyse_block(loop.body, start, jumps)
        iteration = _merge_paths(end, *jumps[tree.Continue]) or _Path()
        _add_repeated(path, iteration, count)
        # At most one iteration jumps out of the loop, instead of completing.
        for last in jumps[tree.Return]:
            exits[tree.Return].append(_add_excess(path.copy(), last, iteration))
        return _add_excess(path, reduce(_merge_pair, jumps[tree.Break]), iteration)

    def _evaluate(self, expression: tree.Expr, path: _Path) -> Interval:
        """Add the FLOPs of `expression` to `path`, and return its value or, of an array, length."""
        is_tracked = isinstance(expression.type, dt.Integer | dt.Array)
        if not is_tracked and not self._has_flops(expression):
            return UNKNOWN
        match expression:
            case tree.Local():
                return path.values.get(expression.name, UNKNOWN)
            case tree.Const():
                return Interval(expression.value, expression.value)
            case tree.Logical() | tree.Conditional():
                return self._evaluate_branches(expression, path)
        operands = [self._evaluate(operand, path) for operand in expression.args]
        match expression:
            case tree.Member() if is_tracked:
                return self._read_field(expression)
            case tree.Item(storage_type=dt.Array(length=int(length))):
                return Interval(length, length)
            case tree.Operation(name="span"):
                return operands[2]
            case tree.Operation(type=dt.Integer() as result_type):
                return intervals.apply_operation(expression.name, result_type, operands)
            case tree.Counted():
                path.fixed += self._weigh_ops(expression.op_counts)
                return operands[0]
            case tree.Bind():
                path.values[expression.name] = operands[0]
                return operands[0]
            case tree.Call(function=callee) if not callee.is_runtime or self._has_flops(callee):
                result = self._analyse_call(callee, tuple(operands))
                path.fixed += result.fixed
                path.per_item += result.per_item
                return result.values.get(_RESULT, UNKNOWN) if is_tracked else UNKNOWN
        return UNKNOWN

    def _evaluate_branches(
        self, expression: tree.Logical | tree.Conditional, path: _Path
    ) -> Interval:
        condition = self._evaluate(expression.args[0], path)
        branches = expression.args[1:]
        if isinstance(expression, tree.Logical):
            shortcut = tree.Const(dt.BOOL, int(expression.name == "or"))
            branches = (shortcut, *branches) if shortcut.value else (*branches, shortcut)
        if condition in (TRUE, FALSE):
            return self._evaluate(branches[condition == FALSE], path)
        other = _Path(path.fixed, path.per_item, path.values)
        values = self._evaluate(branches[0], path), self._evaluate(branches[1], other)
        path.fixed, path.per_item = max(path.fixed, other.fixed), max(path.per_item, other.per_item)
        return join_intervals(*values)

    def _read_field(self, member: tree.Member) -> Interval:
        owner, storage_type = member.args[0].type, member.field.type
        assert isinstance(owner, dt.Struct)
        if isinstance(storage_type, dt.Array) and storage_type.length:
            return Interval(storage_type.length, storage_type.length)
        key = (owner.cls, member.field.name)
        value = self._reads[key] = self._assumptions.get(key)
        match value:
            case None:
                return UNKNOWN
            case int():
                return Interval(value, value)
            case range():
                return Interval(min(value[0], value[-1]), max(value[0], value[-1]))
        return Interval(0, 0, slope=1)

    def _weigh_ops(self, op_counts: Counter[Op]) -> int:
        weights = self._weights
        return sum(weights[op] * count for op, count in op_counts.items() if op < len(weights))

    def _has_flops(self, node: tree.Function | tree.Stmt | tree.Expr) -> bool:
        """Return whether `node`, its children or its callees count an operation on reals."""
        if (has_flops := self._flop_flags.get(node)) is None:
            is_counter = isinstance(node, tree.Count | tree.Counted)
            has_flops = self._flop_flags[node] = (
                is_counter and min(node.op_counts) < REAL_OP_CLASS_COUNT  # type: ignore[union-attr]
            ) or any(map(self._has_flops, _get_children(node)))
        return has_flops


def _add_repeated(path: _Path, iteration: _Path, count: Interval) -> None:
    if not (iteration.fixed or iteration.per_item):
        return
    if count.high == math.inf:
        raise CompileError(
            "cannot derive a FLOP bound: the iteration count is unknown; use a for loop whose "
            "limits depend only on constants and on fields declared with assume_fields()"
        )
    if count.slope and iteration.per_item:
        raise CompileError(
            "cannot derive a FLOP bound: the cost of this loop is quadratic in ITEM_COUNT; declare "
            "one of the fields that limit it as a range"
        )
    path.fixed += max(count.high, 0) * iteration.fixed
    path.per_item += max(count.high, 0) * iteration.per_item + count.slope * iteration.fixed


def _add_excess(path: _Path, last: _Path, iteration: _Path) -> _Path:
    """Add the FLOPs by which a loop's `last` iteration exceeds a complete `iteration`."""
    path.fixed += max(last.fixed - iteration.fixed, 0)
    path.per_item += max(last.per_item - iteration.per_item, 0)
    return path


def _get_children(
    node: tree.Function | tree.Stmt | tree.Expr,
) -> Iterable[tree.Function | tree.Stmt | tree.Expr]:
    if isinstance(node, tree.Expr):
        return (node.function, *node.args) if isinstance(node, tree.Call) else node.args
    if isinstance(node, tree.Function):
        return node.body
    blocks = tree.get_child_blocks(node)
    return (*(statement for block in blocks for statement in block), *tree.get_expressions(node))


def _find_assigned_locals(block: list[tree.Stmt]) -> Iterable[str]:
    for statement in tree.walk_statements(block):
        match statement:
            case (
                tree.Assign(target=tree.Local(name=name)) | tree.For(variable=tree.Local(name=name))
            ):
                yield name


def _has_dependent_control(loop: tree.For) -> bool:
    """Return whether a branch or an inner loop depends on the counter, so that unrolling helps."""

    def reads_counter(expression: tree.Expr) -> bool:
        if isinstance(expression, tree.Local):
            return expression.name == loop.variable.name
        return not isinstance(expression, tree.Item) and any(map(reads_counter, expression.args))

    return any(
        reads_counter(expression)
        for statement in tree.walk_statements(loop.body)
        if isinstance(statement, tree.If | tree.For)
        for expression in tree.get_expressions(statement)
    )
