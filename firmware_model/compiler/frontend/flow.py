"""Checks a function for excessive nesting, reads before assignment and missing returns."""

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.errors import CompileError

# The definitely assigned variables at a program point, or None if the point is unreachable.
AssignedNames = frozenset[str] | None

# These keep the lowered code within the limits of Python's parser and stack. An elif adds a level.
_MAX_BLOCK_DEPTH, _MAX_LOOP_DEPTH, _MAX_EXPRESSION_DEPTH = 80, 16, 60
NESTING_ERROR = "this code is nested too deeply; move part of it to a variable or a function"


def check_depth(
    block: list[tree.Stmt], file: str, block_depth: int = 0, loop_depth: int = 0
) -> None:
    for statement in block:
        level_nodes = list(tree.get_expressions(statement))
        for _ in range(_MAX_EXPRESSION_DEPTH):
            if not (level_nodes := [operand for node in level_nodes for operand in node.args]):
                break
        if level_nodes or block_depth > _MAX_BLOCK_DEPTH or loop_depth > _MAX_LOOP_DEPTH:
            raise CompileError(NESTING_ERROR, file, statement.line)
        for child_block in tree.get_child_blocks(statement):
            check_depth(
                child_block,
                file,
                block_depth + 1,
                loop_depth + (not isinstance(statement, tree.If)),
            )


def check_flow(function: tree.Function, last_line: int) -> None:
    assigned_at_exit = _FlowAnalysis(function.file).analyze_block(
        function.body, frozenset(function.parameters)
    )
    if assigned_at_exit is not None and function.result != dt.VOID:
        raise CompileError(
            f"{function.python_function.__name__} can end without returning a value; add a return",
            function.file,
            last_line,
        )


def _merge_paths(*paths: AssignedNames) -> AssignedNames:
    reachable = [assigned for assigned in paths if assigned is not None]
    return frozenset.intersection(*reachable) if reachable else None


def _has_first_iteration(loop: tree.For) -> bool:
    bounds = [int(arg.value) for arg in tree.get_expressions(loop) if isinstance(arg, tree.Const)]
    return len(bounds) == 3 and bool(range(*bounds))


class _FlowAnalysis:
    def __init__(self, file: str) -> None:
        self.file = file
        self.breaks: list[AssignedNames] = []
        self.continues: list[AssignedNames] = []

    def analyze_block(self, statements: list[tree.Stmt], assigned: AssignedNames) -> AssignedNames:
        """Return the names assigned after `statements`, and delete the unreachable statements."""
        for index, statement in enumerate(statements):
            if assigned is None:
                del statements[index:]
                break
            assigned = self._analyze_statement(statement, assigned)
        return assigned

    def _analyze_statement(self, statement: tree.Stmt, assigned: frozenset[str]) -> AssignedNames:
        if isinstance(statement, tree.Assign) and isinstance(statement.target, tree.Local):
            self._check_reads(statement.value, assigned, statement.line)
            return assigned | {statement.target.name}
        for expression in tree.get_expressions(statement):
            self._check_reads(expression, assigned, statement.line)
        match statement:
            case tree.If():
                return _merge_paths(
                    *(
                        self.analyze_block(branch, assigned)
                        for branch in tree.get_child_blocks(statement)
                    )
                )
            case tree.While(condition=condition):
                _, breaks = self._analyze_loop(statement.body, assigned)
                is_infinite = isinstance(condition, tree.Const) and condition.value
                return breaks if is_infinite else assigned
            case tree.For():
                after_iteration, breaks = self._analyze_loop(
                    statement.body, assigned | {statement.variable.name}
                )
                return (
                    _merge_paths(after_iteration, breaks)
                    if _has_first_iteration(statement)
                    else assigned
                )
            case tree.Break():
                self.breaks.append(assigned)
            case tree.Continue():
                self.continues.append(assigned)
            case tree.Return() | tree.Fail():
                pass
            case _:
                return assigned
        return None

    def _analyze_loop(
        self, body: list[tree.Stmt], assigned: AssignedNames
    ) -> tuple[AssignedNames, AssignedNames]:
        """Return the names assigned after a full iteration of `body`, and after a break."""
        body_analysis = _FlowAnalysis(self.file)
        assigned_at_exit = body_analysis.analyze_block(body, assigned)
        return _merge_paths(assigned_at_exit, *body_analysis.continues), _merge_paths(
            *body_analysis.breaks
        )

    def _check_reads(self, expression: tree.Expr, assigned: frozenset[str], line: int) -> None:
        if isinstance(expression, tree.Local):
            name = expression.name
            if name not in assigned and not name.startswith(tree.TEMPORARY_PREFIX):
                reason = f"{name} may be unassigned here; assign it on every path"
                raise CompileError(reason, self.file, line)
        for operand in expression.args:
            self._check_reads(operand, assigned, line)
