"""A run's text summary, for the terminal and the top of its report."""

from nodesim.analysis.streaming import compute_zero_rate_bound
from nodesim.analysis.summary import Summary, flatten_summary
from nodesim.report.formatting import format_id_list, format_metric, render_lines

MAX_EVENTS_SHOWN = 8
EVENT_VERBS = {"fail": "failed", "reboot": "rebooted", "join": "joined"}
LINE_TEMPLATES = {
    "Rate": ("{update_rate}", "{rate_shortfall}", "{unlocated}"),
    "No fix": ("{position.no_fix_reason}",),
    "Position": (
        "RMSE {position.rmse_m}",
        "bound for one round {position.bound_m}",
        "classical MDS {position.rmse_classical_mds_m}",
        "median {position.median_m}",
        "95% within {position.p95_m}",
        "aligned at each step ({position.rmse_fixed_frame_m} in one fixed frame)",
    ),
    "Fixes": (
        "{position.availability} available{per_round}",
        "{position.missing!r} of {position.expected} missing",
        "{statuses}",
        "latency {position.latency_median_ms}",
    ),
    "Events": ("{event_list}",),
    "Attackers": (
        "{attackers}",
        "named in {detection.true_positive_rate} of assessments of attacked links",
        "false alarms {false_alarms}",
        "suspected: {named}",
        "no frame touched by {ineffective_attacks}",
    ),
    "Alarms": (
        "{security.flagged_rate} of {security.attacked_fixes} attacked fixes flagged",
        "worst one not flagged {security.largest_undetected_m} off",
        "{security.false_flag_rate} of clean fixes flagged",
        "{security.forged_frames!r} forged frames dropped",
        "{security.forged_records!r} forged records dropped",
        "{security.replayed_frames!r} replays dropped",
    ),
    "Ranges": (
        "{ranging.ranges!r} on {ranging.links} link(s)",
        "bias {ranging.bias_m}",
        "spread {ranging.spread_m}",
        "{attacked}",
    ),
    "Updates": (
        "rounds at {rate}",
        "median link {ranging.link_rate_median_hz}",
        "worst link {ranging.link_rate_worst_hz}",
    ),
    "Frames": (
        "{frames.sent} sent",
        "{frames.received} received",
        "lost: {losses}",
        "not sent: {refusals}",
        "channel load {frames.channel_load}",
    ),
    "Network": (
        "up to {network.max_hops} hop(s)",
        "{network.delivered_share} of ranges delivered",
        "latency {network.latency_median_ms} (95%: {network.latency_p95_ms})",
        "mean age {network.age_mean_ms}",
        "records dropped: {dropped_records}",
    ),
    "Budget": (
        "peak {budget.max_flops_per_period!r} FLOPs a period on {budget.busiest_node}",
        "{budget.max_use} of budget",
        "{budget.overruns} overruns",
        "{budget.saturations} saturations",
    ),
    "Energy": (
        "mean {energy.mean_power_mw}",
        "highest node {energy.max_power_mw}",
        "first battery depleted in {energy.battery_life_h}",
    ),
}
UNCOUNTED_TEMPLATES = (
    "not counted: the estimator is a Python function, so cpu.flop_budget does not apply to it",
    "and it takes no CPU time or energy",
    "{budget.overruns!r} overruns in firmware",
    "{budget.saturations!r} saturations in firmware",
)


def format_headline(summary: Summary) -> str:
    verb = "replayed" if summary["kind"] == "replay" else "emulated"
    text = f"{summary['node_count']} nodes, estimator {summary['estimator']}"
    if not _is_counted(summary):
        text += " (uncounted)"
    if fallback_share := summary["position"]["fallback_share"]:
        text += (
            f" (its fallback, stress, solved {format_metric('_share', fallback_share)} of the maps)"
        )
    text += f", {format_metric('time_s', summary['sim_time_s'])} {verb}"
    if not summary["complete"]:
        return f"{text}; the trace is TRUNCATED, and these metrics cover its complete chunks only"
    seed = f", seed {summary['seed']}" if summary["kind"] == "emulation" else ""
    return f"{text} in {format_metric('time_s', summary['cpu_time_s'])}{seed}"


def format_summary_lines(summary: Summary) -> dict[str, str]:
    templates = LINE_TEMPLATES | ({} if _is_counted(summary) else {"Budget": UNCOUNTED_TEMPLATES})
    return render_lines(templates, flatten_summary(summary) | _format_derived_fields(summary))


def _is_counted(summary: Summary) -> bool:
    return bool(summary.get("estimator_counted", True))  # a stored summary may lack the field


def _format_derived_fields(summary: Summary) -> dict[str, str | None]:
    detection, frames = summary["detection"], summary["frames"]
    false_alarms = format_metric("_rate", detection["false_positive_rate"])
    if detection["false_positive_rate"] == 0:
        trial_count = detection["honest_assessments"]
        false_alarms = (
            f"0 in {trial_count:,} (below "
            f"{format_metric('_rate', compute_zero_rate_bound(trial_count))})"
        )
    attackers, flagged = format_id_list(detection["attackers"]), format_id_list(detection["named"])
    return _describe_rates(summary) | {
        "event_list": _describe_events(summary["events"]),
        "ineffective_attacks": format_id_list(
            [f"attacks.{n}" for n in detection["ineffective_attacks"]]
        ),
        "dropped_records": _format_counts(summary["network"]["dropped"]),
        "statuses": _format_counts(summary["position"]["by_status"]),
        "attackers": attackers,
        "attacked": "attacks included" if attackers and summary["ranging"]["ranges"] else None,
        "named": None if flagged == attackers else flagged,
        "false_alarms": None if detection["false_positive_rate"] is None else false_alarms,
        "rate": format_metric("_hz", summary["ranging"]["rate_hz"])
        if summary["ranging"]["ranges"]
        else None,
        "losses": _format_counts(frames["lost"] or {}),
        "refusals": _format_counts(frames["refused"] or {}),
    }


def _describe_rates(summary: Summary) -> dict[str, str | None]:
    position, round_s = summary["position"], summary["ranging"]["round_s"]
    achieved_hz, requested_hz = position["update_rate_hz"], position["requested_rate_hz"]
    phrases: dict[str, str | None] = {"per_round": ""}
    if achieved_hz is None:
        return phrases
    phrases["update_rate"] = f"{format_metric('_hz', achieved_hz)} of fixes per node"
    if requested_hz is not None:
        phrases["update_rate"] = (
            f"{phrases['update_rate']}, of {format_metric('_hz', requested_hz)} requested"
        )
        if round_s * requested_hz > 1.5:  # a round is a whole number of periods
            phrases["rate_shortfall"] = f"as one round takes {format_metric('_s', round_s)}"
            phrases["per_round"] = f" in rounds of {format_metric('_s', round_s)}"
    if achieved_hz and position["unlocated_node_count"]:
        phrases["unlocated"] = f"{position['unlocated_node_count']:,} node(s) never had a fix"
    return phrases


def _describe_events(events: Summary) -> str | None:
    phrases = [_describe_event(event) for event in events["list"][:MAX_EVENTS_SHOWN]]
    if events["count"] > len(phrases):
        phrases.append(f"{events['count'] - len(phrases):,} more")
    return "; ".join(phrases) or None


def _describe_event(event: Summary) -> str:
    text = (
        f"{format_id_list(event['nodes'])} {EVENT_VERBS[event['kind']]} at "
        f"{format_metric('_s', event['at_s'])}"
    )
    if event["outage_s"] is None:
        return text
    if not event["affected_node_count"]:
        return f"{text}: no outage on the running nodes"
    text += f": outage of {format_metric('_s', event['outage_s'])}"
    text += f" on {event['affected_node_count']:,} node(s), "
    if event["recovery_s"] is None:
        return f"{text}no recovery"
    return f"{text}recovered after {format_metric('_s', event['recovery_s'])}"


def _format_counts(counts: dict[str, int]) -> str | None:
    parts = (f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)
    return " + ".join(parts) or None
