"""Links the IR of a unit's functions, optimises it once, and emits an object file."""

from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from firmware_model.compiler.native.jobs import UnitJob, get_host_cpu


def create_target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = get_host_cpu()
    target = llvm.Target.from_triple(triple)
    # The JIT maps each section separately, possibly more than 2 GiB apart, where the small code
    # model's 32-bit relocations overflow and abort the process. These are numba's settings.
    relocation_model = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(
        name, features, reloc=relocation_model, codemodel="jitdefault", jit=True
    )


def build_optimised_module(job: UnitJob, function_irs: Iterable[str], machine: Any) -> Any:
    module = llvm.parse_assembly(job.support_ir)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for text in function_irs:
        function_module = llvm.parse_assembly(text)
        function_module.triple, function_module.data_layout = module.triple, module.data_layout
        module.link_in(function_module)
    for function in module.functions:
        if not function.is_declaration and function.name != job.exported_symbol:
            function.linkage = "internal"
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    return module


def link_unit(job: UnitJob, function_irs: Iterable[str]) -> bytes:
    machine = create_target_machine()
    return bytes(machine.emit_object(build_optimised_module(job, function_irs, machine)))
