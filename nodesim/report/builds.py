"""The text summary of a node's C export."""

from nodesim.analysis.summary import Summary

SCHEDULING_NOTE = 'Every node ran with cpu.scheduling = "loop": exported C has no pre-emption.'


def format_build_summary(summary: Summary) -> list[str]:
    lines = [
        f"{summary['node']}: {summary['number_format']} for {summary['mcu']}, "
        f"{summary['state_bytes']:,} bytes of state, {summary['steps']:,} steps as test vectors",
        SCHEDULING_NOTE,
    ]
    if keys := summary["omitted_attacks"]:
        lines.append(f"Omitted {', '.join(keys)}: an insider's firmware would suppress its alarms.")
    if symbols := summary["board_functions"]:
        lines.append(f"The C does not link until the board defines {' and '.join(symbols)}.")
    if verification := summary["verify"]:
        limit_bytes = summary["ram_limit_bytes"]
        comparison = "within" if verification["ram_bytes"] <= limit_bytes else "MORE THAN"
        lines += [
            f"  Verified      {verification['steps']:,} steps, {verification['mismatches']:,} "
            "mismatches",
            f"  Flash         {verification['flash_bytes']:,} bytes at -Os, with the initial state",
            f"  RAM           {verification['ram_bytes']:,} bytes, "
            f"{verification['stack_bytes']:,} of them stack: {comparison} the part's "
            f"{limit_bytes:,}",
            f"  Instructions  {verification['instructions'] // verification['steps']:,} per step "
            f"on average, {verification['max_step_instructions']:,} at most; the cost model gives "
            f"{verification['predicted_instructions'] // verification['steps']:,} on average",
        ]
    return lines
