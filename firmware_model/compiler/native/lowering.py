"""Runs numba's type inference and lowering on one lowered function, producing LLVM IR.

Only those stages of numba's pipeline run. Its rewrites do not apply to lowered code, and its
wrappers, optimisation and linking would be discarded, since a whole unit is optimised at once.
"""

from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import (
    bytecode,
    compiler,
    funcdesc,
    interpreter,
    lowering,
    postproc,
    targetconfig,
    typed_passes,
    types,
)
from numba.core.registry import cpu_target
from numba.extending import models, register_model

from firmware_model.compiler.native.jobs import BODY_SUFFIX, FunctionJob

_NUMBA_SCALARS = {
    "i32": types.int32,
    "i64": types.int64,
    "float": types.float32,
    "double": types.float64,
}


class _TextualType(ir.Type):  # type: ignore[misc]
    """An LLVM type specified by its textual form."""

    def __init__(self, text: str) -> None:
        self.text = text

    def _to_string(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _TextualType) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


class _OpaqueType(types.Type):
    """A pointer, span or result tuple: a value that lowered code passes but never inspects."""


@register_model(_OpaqueType)
class _OpaqueModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, opaque_type: _OpaqueType) -> None:
        super().__init__(manager, opaque_type, _TextualType(opaque_type.name.replace("ptr", "i8*")))


class _BytecodeReader(interpreter.Interpreter):  # type: ignore[misc]
    def _remove_unused_temporaries(self) -> None:
        """Do nothing: numba's version also removes the value of a `:=`, which is still live."""


def _build_numba_ir(function: Any) -> Any:
    identity = bytecode.FunctionIdentity.from_function(function)
    result = _BytecodeReader(identity).interpret(bytecode.ByteCode(identity))
    postproc.PostProcessor(result).run()
    return result


@cache
def _to_numba_type(llvm_type: str) -> Any:
    return _NUMBA_SCALARS.get(llvm_type) or _OpaqueType(llvm_type)


@cache
def _declare_external(symbol: str, result: str, parameters: tuple[str, ...]) -> Any:
    return types.ExternalFunction(symbol, _to_numba_type(result)(*map(_to_numba_type, parameters)))


@cache
def _get_contexts() -> tuple[Any, Any]:
    cpu_target.target_context.refresh()
    return cpu_target.typing_context, cpu_target.target_context.subtarget(enable_nrt=False)


def lower_to_llvm_ir(job: FunctionJob) -> str:
    namespace = {
        symbol: _declare_external(symbol, *signature) for symbol, signature in job.externals.items()
    }
    namespace["__name__"] = __name__
    exec(job.text, namespace)
    typing_context, target_context = _get_contexts()
    with targetconfig.ConfigStack().enter(compiler.Flags()):
        function = _build_numba_ir(namespace[job.symbol])
        variables = {name: _to_numba_type(llvm_type) for name, llvm_type in job.llvm_types.items()}
        arguments = tuple(variables[name] for name in function.arg_names)
        typemap, result, calltypes, _ = typed_passes.type_inference_stage(
            typing_context,
            target_context,
            function,
            arguments,
            _to_numba_type(job.result),
            variables,
        )
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            function,
            typemap,
            result,
            calltypes,
            mangler=lambda *_, **__: job.symbol + BODY_SUFFIX,
            inline=False,
            noalias=False,
            abi_tags=(),
        )
        library = target_context.codegen().create_library(job.symbol)
        lowerer = lowering.Lower(target_context, library, descriptor, function)
        with target_context.push_code_library(library):
            lowerer.lower_normal_function(descriptor)
    return str(lowerer.module)
