"""Translates assignments and infers the types of local variables."""

import ast
from dataclasses import replace

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.annotations import resolve_storage_type
from firmware_model.compiler.errors import CompileError
from firmware_model.compiler.frontend.expressions import ExpressionTranslator, get_operator_name
from firmware_model.compiler.frontend.number_formats import PENDING
from firmware_model.compiler.frontend.operators import format_type
from firmware_model.compiler.tree import Assign, Expr, Local, Stmt
from firmware_model.lang.op_counters import Op


class WidenedError(Exception):
    """A local needs a wider type than was first inferred, so translation must restart."""

    def __init__(self, name: str, wider_type: dt.Type) -> None:
        self.name = name
        self.wider_type = wider_type


class AssignmentTranslator:
    def __init__(self, expressions: ExpressionTranslator, declared_names: set[str]) -> None:
        self.expressions = expressions
        self.operators = expressions.operators
        self.scope = expressions.scope
        self.declared_names = declared_names  # locals with an explicit type annotation

    def translate_assignment(self, target: ast.expr, source: ast.expr) -> list[Stmt]:
        if not isinstance(target, ast.Tuple):
            return [self.translate_store(target, self.expressions.translate_value(source))]
        statements: list[Stmt] = []
        if isinstance(source, ast.Tuple):
            values = [self.expressions.translate_value(element) for element in source.elts]
            if not _is_order_independent(target, source):
                values = [self.store_temporary(value, statements) for value in values]
        else:
            results = self.store_temporary(self.expressions.translate_value(source), statements)
            if not isinstance(results.type, dt.ResultTuple):
                raise CompileError(
                    f"cannot unpack a value of type {format_type(results.type)}; index it instead"
                )
            values = [
                tree.Operation(item, "result", args=(results, tree.Const(dt.INT, index)))
                for index, item in enumerate(results.type.items)
            ]
        if len(values) != len(target.elts):
            raise CompileError(
                f"cannot unpack {len(values)} values into {len(target.elts)} targets"
            )
        return statements + list(map(self.translate_store, target.elts, values, strict=True))

    def translate_chained_assignment(self, targets: list[ast.expr], source: ast.expr) -> list[Stmt]:
        statements: list[Stmt] = []
        value = self.store_temporary(self.expressions.translate_value(source), statements)
        return statements + [self.translate_store(target, value) for target in targets]

    def translate_declaration(self, node: ast.AnnAssign) -> list[Stmt]:
        if not isinstance(node.target, ast.Name):
            raise CompileError("only a local can be annotated here; annotate a field in its class")
        name = node.target.id
        annotation = self.scope.resolve_nonlocal(node.annotation)
        declared_type = dt.get_value_type(resolve_storage_type(annotation, self.scope.real))
        if isinstance(declared_type, dt.Integer | dt.Real):
            if self.scope.variables.setdefault(name, declared_type) != declared_type:
                raise CompileError(
                    f"{name} is already declared with another type; choose a new name"
                )
            self.declared_names.add(name)
        return self.translate_assignment(node.target, node.value) if node.value else []

    def translate_augmented_assignment(self, node: ast.AugAssign) -> list[Stmt]:
        name = get_operator_name(node.op)
        target = self.expressions.translate_value(node.target)
        operand = self.expressions.translate_value(node.value)
        if isinstance(target, Local):
            return [
                self.set_local(target.name, self.operators.apply_operator(name, target, operand))
            ]
        previous = tree.PreviousValue(target.type, cost=(Op.MEMORY,))
        value = self.operators.apply_operator(name, previous, operand)
        return [replace(self._store_in_memory(target, value), is_update=True)]

    def translate_store(self, target: ast.expr, value: Expr) -> Stmt:
        if isinstance(target, ast.Name):
            return self.set_local(target.id, value)
        return self._store_in_memory(self.expressions.translate_value(target), value)

    def set_local(self, name: str, value: Expr) -> Assign:
        if name.startswith(tree.TEMPORARY_PREFIX):
            raise CompileError(
                f"names that start with __ are reserved for the compiler; rename {name}"
            )
        if value.type == dt.VOID:
            raise CompileError(
                f"cannot assign to {name}: the function returns None; call it as a statement"
            )
        if name == "_":  # never read, so each use may have its own type
            value = self.operators.resolve_pending(value)
            return Assign(self.scope.line, self.scope.create_temporary(value.type, "unused"), value)
        if name not in self.declared_names:
            self._infer_local_type(name, value)
        local = Local(self.scope.variables[name], name)
        return Assign(self.scope.line, local, self.operators.coerce_value(value, local.type))

    def store_temporary(self, value: Expr, statements: list[Stmt]) -> Expr:
        """Evaluate `value` into a temporary, for use after other assignments."""
        if isinstance(value, tree.Const):
            return value
        value = self.operators.resolve_pending(value)
        temporary = self.scope.create_temporary(value.type)
        statements.append(Assign(self.scope.line, temporary, value))
        return temporary

    def _infer_local_type(self, name: str, value: Expr) -> None:
        """Infer the narrowest type for local `name` that can represent every assigned value."""
        required_type = (
            self.operators.real_lowering.infer_format(value)
            if value.type == PENDING
            else value.type
        )
        current_type = self.scope.variables.setdefault(name, required_type)
        if current_type == required_type:
            return
        if not (
            isinstance(current_type, dt.Integer | dt.Real)
            and isinstance(required_type, dt.Integer | dt.Real)
        ):
            raise CompileError(
                f"{name} has type {current_type.name} and cannot be assigned "
                f"{required_type.name}; use another name"
            )
        if isinstance(current_type, dt.Integer) and isinstance(required_type, dt.Real):
            raise WidenedError(name, self.scope.real)
        if _get_range_rank(required_type) > _get_range_rank(current_type) and isinstance(
            required_type, type(current_type)
        ):
            raise WidenedError(name, required_type)

    def _store_in_memory(self, target: Expr, value: Expr) -> Assign:
        if not isinstance(target, tree.Member | tree.Item):
            raise CompileError(
                "only locals, fields and items can be assigned; store this value in the state"
            )
        storage_type = target.field.type if isinstance(target, tree.Member) else target.storage_type
        if isinstance(storage_type, dt.Struct | dt.Array):
            raise CompileError(
                f"cannot assign an entire {storage_type.name}; assign its fields or items, or use "
                "copy()"
            )
        if storage_type == dt.BYTE and value.type == dt.LONG:
            value = self.operators.to_integer(value, dt.INT)
        return Assign(self.scope.line, target, self.operators.coerce_value(value, target.type))


def _get_range_rank(number_type: dt.Integer | dt.Real) -> int:
    return (
        number_type.max_value
        if isinstance(number_type, dt.Integer)
        else -(number_type.fraction_bits or 0)
    )


def _is_order_independent(targets: ast.Tuple, sources: ast.Tuple) -> bool:
    """Return whether assigning `sources` to `targets` sequentially equals a parallel assignment."""
    read_names = {node.id for node in ast.walk(sources) if isinstance(node, ast.Name)}
    return all(
        isinstance(target, ast.Name) and target.id not in read_names for target in targets.elts
    )
