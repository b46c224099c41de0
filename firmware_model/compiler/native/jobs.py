"""Compilation jobs. A job's key is a hash of every input that affects its result."""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

ENTRY_SYMBOL = "__entry"
FUNCTION_COUNTS_SYMBOL = "__function_counts"
BODY_SUFFIX = ".body"  # suffix of the symbol that numba emits for a function

Signature = tuple[str, tuple[str, ...]]  # LLVM types of the result and the parameters


def _compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]


@cache
def _get_version_digest(package: str, stage_file: str) -> str:
    """Return a digest of the version of `package` and of `stage_file`, without importing either."""
    spec = find_spec(package)
    assert spec is not None
    assert spec.origin is not None
    files = (Path(spec.origin).with_name("_version.py"), Path(__file__).with_name(stage_file))
    return _compute_digest(*(file.read_bytes() for file in files))


@cache
def get_host_cpu() -> tuple[str, str, str]:
    """Return the host CPU's target triple, name and features."""
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


@dataclass(frozen=True)
class FunctionJob:
    """A job that produces the LLVM IR of one function."""

    name: str
    symbol: str
    text: str
    result: str
    llvm_types: dict[str, str]  # by variable name
    externals: dict[str, Signature]

    @cached_property
    def key(self) -> str:
        version = _get_version_digest("numba", "lowering.py")
        return _compute_digest(version, self.text, self.result, self.llvm_types, self.externals)


@dataclass(frozen=True)
class UnitJob:
    """A job that produces the object file of one unit."""

    name: str
    exported_symbol: str
    functions: tuple[FunctionJob, ...]
    support_ir: str  # the primitives, and a C-callable wrapper for each function

    @cached_property
    def key(self) -> str:
        version = _get_version_digest("llvmlite", "linking.py")
        keys = [function.key for function in self.functions]
        return _compute_digest(version, get_host_cpu(), self.exported_symbol, self.support_ir, keys)
