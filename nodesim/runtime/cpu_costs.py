"""The cost table of a processor, and the error for an exceeded FLOP budget."""

from nodesim.errors import GateError
from nodesim.runtime.cpu_accounting import CpuAccount, CpuCosts, OverrunPolicy
from nodesim.scenario.schema.cpu import Cpu
from nodesim.world.processors import STEP_ENTRY_CYCLES, Processor


def create_cpu_costs(cpu: Cpu) -> CpuCosts:
    processor = Processor.from_settings(cpu)
    return CpuCosts(
        op_ps=list(processor.op_ps),
        flop_weights=list(processor.flop_weights),
        entry_ps=processor.cycles_to_ps(STEP_ENTRY_CYCLES),
        flop_budget=processor.flop_budget,
        overrun=OverrunPolicy[cpu.overrun.upper()],
        preemptive=cpu.scheduling == "preemptive",
    )


def create_overrun_error(location: str, account: CpuAccount, costs: CpuCosts) -> GateError:
    return GateError(
        f"{location} has used {account.executed_flops:,} FLOPs in one period, and its budget is "
        f'{costs.flop_budget:,}. cpu.overrun is "fail"; raise cpu.flop_budget, or choose "defer" '
        'or "drop".'
    )
