"""The text summary of `nodesim check`, and its warnings."""

import math
from collections.abc import Iterator
from typing import Any

from nodesim.analysis.summary import flatten_summary
from nodesim.report.formatting import format_id_list, format_metric, render_lines

LINE_TEMPLATES = {
    "Airtime": ("{airtimes}",),
    "Frame fit": (
        "at most {fit.max_frame_bytes}",
        "{fit.ranges_per_report} ranges a report",
        "{fit.neighbours_per_broadcast} neighbours a broadcast"
        " (the busiest node has {fit.most_neighbours_listed} to list)",
    ),
    "Round": (
        "{round.mac} at {round.rate_hz}",
        "slots take {round.used_ms} and the period is {round.period_ms}",
        "guard {round.guard_us}",
    ),
    "Channel": ("load {round.ranging_load} from ranging frames, if all nodes share it",),
    "Ranging": (
        "{ranging.protocol}",
        "reply {ranging.reply_us} (shortest safe {ranging.shortest_reply_us})",
        "expected error {ranging.predicted_rmse_m}",
    ),
    "Network": (
        "at the start {network.fewest_neighbours} to {network.most_neighbours} neighbours",
        "{network.links!r} ranging links",
        "{connected}",
        "up to {network.max_hops} hop(s) from {network.root}",
    ),
    "Geometry": (
        "each tag hears at least {geometry.fewest_anchors} anchors",
        "{geometry.covered_share} of the floor hears the {geometry.anchors_needed} needed",
        "{rigidity}",
    ),
}
RIGIDITY_DESCRIPTIONS = {
    "unique": "globally rigid: the links allow one shape only",
    "rigid": "rigid, but not globally: part of the map can fold over",
    "flexible": "not rigid: the links do not hold the nodes in place",
}


def format_prediction(prediction: dict[str, Any]) -> str:
    metrics = flatten_summary(prediction)
    component_count = metrics.get("network.parts")
    metrics["connected"] = component_count and (
        "connected" if component_count == 1 else f"{component_count} separate parts"
    )
    metrics["rigidity"] = RIGIDITY_DESCRIPTIONS.get(metrics.get("geometry.rigidity", ""))
    metrics["airtimes"] = ", ".join(
        f"{name} {frame['size_bytes']} B {format_metric('airtime_us', frame['airtime_us'])}"
        for name, frame in prediction["frames"].items()
    )
    heading = "{name}: valid. {node_count:,} nodes in {dimensions}-D, estimator {estimator}"
    lines = [
        heading.format(**prediction) + (f" on {prediction['host']}" if prediction["host"] else "")
    ]
    lines += [
        f"  {label:<10} {line}" for label, line in render_lines(LINE_TEMPLATES, metrics).items()
    ]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in prediction["warnings"])])


def iter_warnings(prediction: dict[str, Any]) -> Iterator[str]:
    metrics = {
        name: value for name, value in flatten_summary(prediction).items() if value is not None
    }

    def format_value(name: str) -> str:
        return format_metric(name, metrics[name])

    if metrics.get("round.periods", 1) > 1:
        yield (
            f"the slots do not fit in {format_value('round.period_ms')}, so a round spans "
            f"{format_value('round.periods')} periods and links are ranged at "
            f"{format_value('round.rate_hz')}."
        )
    if metrics.get("round.asked_load", 0) > 1 and metrics["round.collision_free"]:
        yield (
            f"ranging every link in every period needs {format_value('round.asked_load')} of the "
            "channel."
        )
    if metrics.get("ranging.reply_us", math.inf) < metrics.get("ranging.shortest_reply_us", 0):
        yield (
            f"a reply after {format_value('ranging.reply_us')} may be late, and is then not sent. "
            f"Raise ranging.reply_delay_us to {format_value('ranging.shortest_reply_us')}."
        )
    if metrics.get("fit.most_neighbours_listed", 0) > metrics.get(
        "fit.neighbours_per_broadcast", 0
    ):
        yield "not all neighbours fit in one broadcast: they take turns, and links slow down."
    if metrics.get("network.cut_off"):
        unreachable = format_id_list(metrics["network.cut_off"])
        yield f"at the start {unreachable} cannot reach {format_value('network.root')}."
    if metrics.get("geometry.short_of_anchors"):
        yield (
            f"at the start {format_id_list(metrics['geometry.short_of_anchors'])} cannot hear the "
            f"{format_value('geometry.anchors_needed')} anchors that one fix needs."
        )
    if metrics.get("geometry.anchors_flat"):
        yield (
            "the anchors lie in one line or plane, so each fix has a mirror image. "
            "Move one, or set localization.side or localization.height_m."
        )
    if metrics.get("geometry.rigidity", "unique") != "unique":
        yield "at the start the links allow more than one map. Add nodes or raise radio.range_m."
