"""A profile as tables and plots, for the terminal, for CSV files and for a page."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

lazy import polars as pl

from nodesim.analysis.summary import Summary, flatten_summary
from nodesim.report.builds import SCHEDULING_NOTE
from nodesim.report.formatting import format_metric, format_number
from nodesim.trace.run_directory import REPORT_FILE, serialize_summary
lazy from nodesim.output import OutputDirectory
lazy from nodesim.report.figure import Figure, create_line_figure
lazy from nodesim.report.page import Page
lazy from nodesim.report.tables import write_csv

PROFILE_FILES = PROFILE_FILE, NODES_FILE, FUNCTIONS_FILE, BUDGETS_FILE, _ = (
    *("profile.json", "nodes.csv", "functions.csv", "budgets.csv", REPORT_FILE),
)
ESTIMATE_NOTE = "Operations are counted exactly. Cycles, time and energy are estimates."
MAX_TERMINAL_ROWS = 8
_VARIANT_KEYS = ("mcu", "clock_mhz", "number_format")


@dataclass(frozen=True)
class ReportTable:
    title: str
    headings: list[str]
    rows: list[list[str]]


def format_variant_label(variant: Summary) -> str:
    return f"{variant['mcu']}@{variant['clock_mhz']:g} {variant['number_format']}"


def iter_terminal_tables(summary: Summary) -> Iterator[ReportTable]:
    """Yield the tables for the terminal.

    Functions are listed for the first processor only; the files have all.
    """
    yield _build_processor_table(summary)
    functions = _build_function_table(summary["runs"][0])
    yield ReportTable(functions.title, functions.headings, functions.rows[:MAX_TERMINAL_ROWS])
    for run in {
        run["number_format"]: run for run in summary["runs"] if run["saturations"]
    }.values():
        saturations = _build_saturation_table(run)
        yield ReportTable(
            saturations.title, saturations.headings, saturations.rows[:MAX_TERMINAL_ROWS]
        )
    if search := summary["trade_off"]:
        yield (
            _build_requirement_table(search)
            if search["requirements"]
            else _build_budget_table(search)
        )


def format_conclusion(search: Summary) -> str:
    if not (cheapest := search["cheapest"]):
        text = f"no processor meets {', '.join(search['requirements'])}"
        if any(curve["points"][-1]["late_frames"] for curve in search["curves"]):
            text += (
                ". A poll that arrives during a slice waits for it: if replies are late, raise "
                "ranging.reply_delay_us by the worst-case step time"
            )
        return text
    text = (
        f"Cheapest: {format_variant_label(cheapest)}, with {_format_budget(cheapest['smallest'])}."
    )
    if options := " ".join(f"--set {setting}" for setting in cheapest["settings"]):
        text += f" To build or run it, add: {options}"
    return text


def _format_budget(point: Summary) -> str:
    budget = point["flop_budget"]
    return f"{budget:,} FLOPs per period" if budget else "no budget"


def _get_busiest_node(run: Summary) -> Summary:
    nodes: list[Summary] = run["nodes"]
    return next(node for node in nodes if node["id"] == run["busiest_node"])


def _build_processor_table(summary: Summary) -> ReportTable:
    rows = []
    for run in summary["runs"]:
        node, position = _get_busiest_node(run), run["position"]
        max_ram_node = max(
            run["nodes"], key=lambda entry: entry["ram_bytes"] / entry["ram_limit_bytes"]
        )
        differences = run["against_f64"] or {}
        difference_m = next(
            (entry["rms_m"] for entry in differences.values() if entry["compared"]), None
        )
        cells = {
            "processor": format_variant_label(run),
            "RMSE": format_metric("m", position["rmse_m"]),
            "from f64": format_metric("m", difference_m),
            "fixes": format_metric("availability", position["availability"]),
            "rate": format_metric("hz", run["rate_hz"]),
            "load": format_metric("cpu_load", node["cpu_load"]),
            "worst step": format_metric("us", node["worst_step_us"]),
            "power": format_metric("mw", node["cpu_power_mw"]),
            "RAM kB": _format_ram(max_ram_node),
            "late": f"{run['late_replies']:,}",
            "overruns": f"{run['budget']['overruns']:,}",
            "saturations": f"{run['budget']['saturations']:,}",
        }
        rows.append(list(cells.values()))
    return ReportTable(
        "Load, step time and processor power are the busiest node's", list(cells), rows
    )


def _format_ram(node: Summary) -> str:
    used_bytes, limit_bytes = node["ram_bytes"], node["ram_limit_bytes"]
    return (
        f"{format_number(used_bytes / 1024)} {'of' if used_bytes <= limit_bytes else 'OVER'} "
        f"{format_number(limit_bytes / 1024)}"
    )


def _format_statistics(metrics: dict[str, float]) -> str:
    return " / ".join(map(format_number, metrics.values()))


def _build_function_table(run: Summary) -> ReportTable:
    node = _get_busiest_node(run)
    total_cycles = sum(row["total_cycles"] for row in node["steps"])
    rows = [
        [
            row["name"],
            f"{row['file']}:{row['line']}",
            format_metric("time_share", row["total_cycles"] / total_cycles),
            f"{row['calls']:,}",
            _format_statistics(row["flops"]),
            _format_statistics(row["cycles"]),
        ]
        for row in node["functions"]
    ]
    title = f"{node['id']} on {format_variant_label(run)}: self cost per step, as mean / 99% / max"
    return ReportTable(title, ["function", "source", "time", "calls", "FLOPs", "cycles"], rows)


def _build_step_table(run: Summary) -> ReportTable:
    node = _get_busiest_node(run)
    rows = [
        [
            row["name"],
            f"{row['steps']:,}",
            *(_format_statistics(row[key]) for key in ("flops", "time_us")),
        ]
        for row in node["steps"]
    ]
    title = f"{node['id']}: total cost per step, as mean / 99% / max"
    return ReportTable(title, ["event", "steps", "FLOPs", "time in µs"], rows)


def _build_saturation_table(run: Summary) -> ReportTable:
    rows = []
    for row in run["saturations"]:
        limits = row["lowest"], row["highest"]
        range_text = (
            "unbounded" if None in limits else " to ".join(f"{value:.4g}" for value in limits)
        )
        hint = "a guard, as for x / 0" if None in limits else "a larger unit"
        if row["holding_format"]:
            hint = f"{row['holding_format']}, as Frac({row['holding_format'][1:]})"
        rows.append(
            [f"{row['file']}:{row['line']}", row["format"], f"{row['times']:,}", range_text, hint]
        )
    title = f"Saturations in {run['number_format']}, in a sample of the saturating steps"
    return ReportTable(title, ["line", "format", "count", "value range", "suggested fix"], rows)


def _build_requirement_table(search: Summary) -> ReportTable:
    rows = []
    for curve in search["curves"]:
        point = curve["smallest"] or min(
            reversed(curve["points"]), key=lambda candidate: len(candidate["misses"])
        )
        verdict = "; ".join(point["misses"]) or f"meets it with {_format_budget(point)}"
        metrics = (
            format_metric("m", point["rmse_m"]),
            format_metric("cpu_load", point["max_cpu_load"]),
        )
        rows.append([format_variant_label(curve), *metrics, verdict])
    title = f"On each of {search['seeds']} seed(s): {', '.join(search['requirements'])}"
    return ReportTable(title, ["processor", "RMSE", "load", "verdict"], rows)


def _build_budget_table(search: Summary) -> ReportTable:
    rows = [
        [
            format_variant_label(curve),
            _format_budget(point),
            format_metric("m", point["rmse_m"]),
            format_metric("availability", point["availability"]),
            format_metric("cpu_load", point["max_cpu_load"]),
        ]
        for curve in search["curves"]
        for point in curve["points"]
    ]
    title = (
        f"Error against budget; the bound for one round is {format_metric('m', search['bound_m'])}"
    )
    return ReportTable(title, ["processor", "budget", "RMSE", "fixes", "load"], rows)


def _build_csv_records(summary: Summary) -> dict[str, list[dict[str, Any]]]:
    """Return the rows of each CSV file, by file name."""
    records: dict[str, list[dict[str, Any]]] = {
        NODES_FILE: [],
        FUNCTIONS_FILE: [],
        BUDGETS_FILE: [],
    }
    for node in (node for run in summary["runs"] for node in run["nodes"]):
        node_fields = {
            key: value for key, value in node.items() if key not in ("steps", "functions")
        }
        records[NODES_FILE].append(flatten_summary(node_fields))
        key_fields = {key: node[key] for key in (*_VARIANT_KEYS, "id")}
        records[FUNCTIONS_FILE] += [key_fields | flatten_summary(row) for row in node["functions"]]
    for curve in summary["trade_off"]["curves"] if summary["trade_off"] else ():
        for point in curve["points"]:
            row = {
                "processor": format_variant_label(curve),
                **point,
                "misses": "; ".join(point["misses"]),
            }
            records[BUDGETS_FILE].append(row)
    return records


def write_profile(summary: Summary, output: OutputDirectory) -> None:
    output.write(PROFILE_FILE, serialize_summary(summary))
    records = _build_csv_records(summary)
    for name, rows in records.items():
        if rows:
            frame = pl.DataFrame(rows, infer_schema_length=None)
            with output.open(name) as stream:
                write_csv(frame.with_columns(pl.col("^operations\\..*$").fill_null(0)), stream)

    page = Page(f"Profile of {summary['name']}", f"{ESTIMATE_NOTE} {SCHEDULING_NOTE}")

    def add_table(table: ReportTable) -> None:
        page.add_note(table.title)
        page.add_table(table.headings, table.rows)

    add_table(_build_processor_table(summary))
    if search := summary["trade_off"]:
        page.add_heading("Error against budget")
        if search["requirements"]:
            page.add_paragraph(format_conclusion(search))
            add_table(_build_requirement_table(search))
        page.add_figures(_plot_budget_curves(search, records[BUDGETS_FILE]))
    for run in summary["runs"]:
        with page.add_collapsed_section(format_variant_label(run)):
            add_table(_build_step_table(run))
            if run["saturations"]:
                add_table(_build_saturation_table(run))
            add_table(_build_function_table(run))
    output.write(REPORT_FILE, page.render_html())


def _plot_budget_curves(search: Summary, points: list[dict[str, Any]]) -> Iterator[Figure]:
    limited_points = [point for point in points if point["flop_budget"]]
    if not limited_points:
        return
    budgets = [point["flop_budget"] for point in limited_points]
    errors_m = [entry["rmse_m"] for entry in points if not entry["flop_budget"] and entry["rmse_m"]]
    levels = {"unlimited": min(errors_m, default=None), "bound": search["bound_m"]}
    lines = [
        {"processor": name, "flop_budget": budget, "rmse_m": level_m}
        for name, level_m in levels.items()
        for budget in (min(budgets), max(budgets))
        if level_m
    ]
    yield create_line_figure(
        "Error against FLOP budget",
        pl.DataFrame(limited_points + lines, infer_schema_length=None),
        "flop_budget",
        "rmse_m",
        series="processor",
        interval=("best_rmse_m", "worst_rmse_m"),
        log_x=True,
        log_y=True,
        caption="Bars span the seeds. The bound is the Cramér-Rao bound for one round of ranges.",
    )
    data = pl.DataFrame(limited_points, infer_schema_length=None)
    for title, column in (("Fixes delivered", "availability"), ("Load", "max_cpu_load")):
        yield create_line_figure(title, data, "flop_budget", column, series="processor", log_x=True)
