"""Why a run has no usable fix: the first stage of the pipeline that produced nothing."""

from collections import Counter

from nodesim.analysis.run import Run


def explain_no_fix(run: Run, statuses: Counter[str]) -> str:
    header, trace = run.header, run.trace
    if statuses.total():
        counts = " + ".join(f"{count:,} {name}" for name, count in statuses.most_common() if count)
        return f"no estimate was usable ({counts}): too few recent ranges determine a position"
    if header.kind == "emulation" and run.duration_s < 2 * header.round_s:
        return (
            f"one round takes {header.round_s:,.4g} s, and the run ended after "
            f"{run.duration_s:,.4g} s, before a round was solved; raise duration_s"
            + (", or use fewer nodes or a faster protocol" * (header.round_s > header.period_s))
        )
    if not trace.count_rows("ranges"):
        return "no range was measured; check radio.range_m, and the lost and unsent frames"
    if header.kind == "emulation" and header.host is not None:
        host_id = run.ids[header.host]
        if not trace.count_rows("deliveries"):
            return f"no range reached the host {host_id}; check that it is on and has a route"
    cause = "ranges were measured, but the estimator finished no estimate"
    if header.kind == "replay":
        return cause
    return f"{cause}; check cpu.flop_budget and cpu.mcu, or raise duration_s"
